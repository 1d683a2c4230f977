"""A student from end to end. It is a tiny ResNet with random weights, which learns the tiny encoder."""

import shutil

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

import gcbm_serve
from export.tuning import distillation, reduction, students, tune
from export.tuning.profiler import Profiler
from export.tuning.shrinking import Shrink
from gcbm_serve import ExportError, Predictor
from tests.export.tuning.test_tune import by_arithmetic
from tests.nvidia.real import assert_builds
from tests.training.encoders.test_processors import saved
from training.demo.signs import draw_dataset
from training.fitting.checkpoint import Checkpoint
from training.fitting.distillation import distil
from training.runs.run import open_run
from training.runs.search_set import fold_heads, gather_pool


@pytest.fixture(scope="module")
def folder(signs, tiny_encoder, tmp_path_factory):
    """With a `run`, a `student`, and `more` images, among which are copies of the run's and a broken one."""
    folder = tmp_path_factory.mktemp("distilling")
    options = {"epochs": 40, "learning_rate": 0.02, "layer": {"hidden_size": 32}, "calibration_folds": 0}
    gcbm_serve.train(signs, folder / "run", encoder=tiny_encoder, **options)
    draw_dataset(folder / "more", per_class=14, seed=1)
    shutil.copytree(signs.parent / "images", folder / "more/copies")
    (folder / "more/broken.jpg").write_text("not an image")
    torch.manual_seed(0)
    config = hf.ResNetConfig(embedding_size=16, hidden_sizes=[32], depths=[1], layer_type="basic")
    saved(folder / "student", hf.ResNetModel(config), hf.ConvNextImageProcessor(size={"shortest_edge": 32}))
    return folder


def test_unlabelled_images_join_the_pool_but_no_copy_of_a_test_image(folder):
    pool = gather_pool(open_run(folder / "run"), None, None, None, 1000, folder / "more")
    assert (len(pool.dataset), len(pool.fresh.dataset), pool.unseen, pool.by_labels) == (255, 45, 85, False)
    assert not [path for path in pool.dataset.paths if "copies" in path]
    assert (pool.dataset.splits[: len(pool.dataset.rows("val"))] == "val").all()


def test_no_group_is_on_two_sides_in_tuning(folder, signs, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("training.runs.search_set.ENOUGH_LABELLED", 100)
    header, *rows = signs.read_text().splitlines()
    (tmp_path / "t.csv").write_text(
        "\n".join([f"{header},tree", *(f"{row},t{n % 67}" for n, row in enumerate(rows))])
    )
    options = {"images": signs.parent, "encoder": tiny_encoder, "epochs": 1, "calibration_folds": 0}
    run = open_run(gcbm_serve.train(tmp_path / "t.csv", tmp_path / "run", group_by="tree", **options))
    pool = gather_pool(run, None, None, None, 1000)
    groups = pool.dataset.groups
    parts = [set(groups[rows]) for _, rows in fold_heads(run, pool, pool.judged)] + [
        set(pool.fresh.dataset.groups)
    ]
    assert len(parts) == 6
    assert sum(map(len, parts)) == len(set.union(*parts))
    assert not set(groups[: pool.unseen]) & set(groups[pool.unseen :])


@pytest.mark.parametrize("fine_tune", [False, True])
def test_an_encoder_that_learned_the_training_images_is_not_judged_on_them(folder, monkeypatch, fine_tune):
    monkeypatch.setattr("training.runs.search_set.ENOUGH_LABELLED", 100)
    run = open_run(folder / "run")
    monkeypatch.setitem(vars(run.index.settings), "fine_tune", fine_tune)
    pool = gather_pool(run, None, None, None, 1000)
    assert (pool.by_labels, pool.can_fold) == (True, not fine_tune)


def test_a_student_resumes_is_judged_on_unseen_images_and_serves(
    folder, gcbm, sign_images, monkeypatch, capsys
):
    monkeypatch.setattr(Profiler, "seconds", by_arithmetic)
    monkeypatch.setattr(tune, "EXPLORERS", [students.try_small_student])
    monkeypatch.setattr(students, "_SIZE", 16)
    monkeypatch.setattr(students, "_LEAST_START", 0)
    monkeypatch.setattr("training.fitting.distillation._LEAST_STEPS", 300)
    monkeypatch.setattr("export.tuning.search.LEAST_NOVEL_KEPT", 0.5)
    flags = {
        "student": f"hf:{folder / 'student'}",
        "unlabelled": folder / "more",
        "int8": False,
        "max_drop": 80,
    }
    taught, save = [], Checkpoint.save

    def save_and_stop(checkpoint, snapshot):
        save(checkpoint, snapshot)
        raise KeyboardInterrupt

    def teach(network, model, images, *more):
        taught.append(len(images.pixels))
        distil(network, model, images, *more)

    monkeypatch.setattr(distillation, "distil", teach)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            gcbm_serve.tune(folder / "run", folder / "tuned", **flags)
    model = Predictor.load(gcbm_serve.tune(folder / "run", folder / "tuned", **flags))
    assert "Resuming after epoch 1" in capsys.readouterr().err
    assert not (folder / "tuned.checkpoint").exists()

    plan = model.manifest.tuning.chosen
    assert (plan.main.student, plan.cascade, plan.images, taught) == ("hf:student", None, 85, [170, 170])
    assert plan.novel_kept > 0.5
    run = open_run(folder / "run")
    pixels = np.stack([model.manifest.preprocessing(image) for image in sign_images])
    original = run.head.states(run.encoder()(torch.from_numpy(pixels)).numpy())
    assert np.corrcoef(model.run(pixels).state.ravel(), original.ravel())[0, 1] > 0.4
    assert model.predict(Image.new("RGB", (64, 64), "magenta")).review_reason == "novel"
    assert (
        "of 85 images. That shows a loss of accuracy of at most" in (folder / "tuned/README.md").read_text()
    )
    assert_builds(folder / "tuned")


def test_the_encoder_itself_is_taught_at_a_size_that_fell_short(folder, sign_images, tmp_path, monkeypatch):
    def try_half_size(search):
        search.try_alone(reduction.Reduction(size=16, window=32, precision="fp32"))
        search._record(max_drop=100, max_concept_drop=100)

    def teach(network, model, images, *more):
        def error():
            return (model.state(network(images.pixels.float())) - images.states).square().mean()

        before = error()
        distil(network, model, images, *more)
        assert len(images.pixels) == 170
        assert before < images.states.var(0).mean()  # The adapter gives it a start.
        assert not torch.isclose(error(), before, rtol=0.01)
        networks.append(network)

    networks = []
    monkeypatch.setattr(distillation, "distil", teach)
    monkeypatch.setattr(Profiler, "seconds", by_arithmetic)
    monkeypatch.setattr(tune, "EXPLORERS", [try_half_size, students.try_own_student])
    monkeypatch.setattr("training.fitting.distillation._LEAST_STEPS", 20)
    monkeypatch.setattr("training.fitting.distillation._EPOCHS", 3)
    monkeypatch.setattr(students, "_OWN", students._OWN._replace(peak_rate=1e-3))  # It has nothing to forget.
    monkeypatch.setattr("export.tuning.search.LEAST_NOVEL_KEPT", 0)
    flags = {"unlabelled": folder / "more", "int8": False, "max_drop": 0}
    model = Predictor.load(gcbm_serve.tune(folder / "run", tmp_path / "tuned", **flags))

    _, untaught, taught = model.manifest.tuning.tried
    assert (untaught.passed, model.manifest.tuning.chosen) == (False, taught)
    assert (str(taught), taught.images) == ("student, 32 to 16 px, fp32", 85)
    assert "/" not in taught.main.student
    pixels = model.manifest.preprocessing(sign_images[0])[None]
    shrunk = Shrink(pixels.shape[1:], window=32, size=16, stride=1)(torch.tensor(pixels))
    expected = open_run(folder / "run").head.states(networks[0](shrunk).numpy())
    np.testing.assert_allclose(model.run(pixels).state, expected, atol=1e-3)
    assert [file.name for file in tmp_path.iterdir()] == ["tuned"]


def test_a_student_that_starts_far_behind_is_not_taught(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tune, "EXPLORERS", [students.try_small_student])
    monkeypatch.setattr(students, "_SIZE", 16)
    monkeypatch.setattr(students, "_LEAST_START", 0.99)
    monkeypatch.setattr(tune, "write_tuned", lambda *_: None)
    gcbm_serve.tune(
        folder / "run", tmp_path / "tuned", student=f"hf:{folder / 'student'}", int8=False, max_drop=10
    )
    assert "Leaving the student out. Untaught, it finds" in capsys.readouterr().err
    assert not (tmp_path / "tuned.checkpoint").exists()


def test_a_frame_budget_that_nothing_meets_writes_nothing(folder, tmp_path):
    with pytest.raises(ExportError, match=r"stays within 0\.001 ms\. The nearest is 32 px, fp32"):
        gcbm_serve.tune(folder / "run", tmp_path / "tuned", max_latency=0.001, int8=False)
    assert not list(tmp_path.iterdir())
