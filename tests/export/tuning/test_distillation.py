"""A student from end to end. It is a tiny ResNet with random weights, which learns the tiny encoder."""

import shutil

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

import gcbm_serve
from export.tuning import distillation, student, tune
from export.tuning.workbench import Workbench
from gcbm_serve import ExportError, Predictor
from tests.export.tuning.test_tune import by_arithmetic
from tests.nvidia.real import assert_builds
from tests.training.encoders.test_processors import saved
from training.demo.signs import draw_dataset
from training.fitting.checkpoint import Checkpoint
from training.measuring.search_set import gather_pool
from training.run import open_run


@pytest.fixture(scope="module")
def folder(signs, tiny_encoder, tmp_path_factory):
    """With a `run`, a `student`, and `more` images, among which are copies of the run's and a broken one."""
    folder = tmp_path_factory.mktemp("distilling")
    gcbm_serve.train(
        signs, folder / "run", encoder=tiny_encoder, epochs=40, layer={"hidden_size": 32}, calibration_folds=0
    )
    draw_dataset(folder / "more", per_class=14, seed=1)
    shutil.copytree(signs.parent / "images", folder / "more/copies")
    (folder / "more/broken.jpg").write_text("not an image")
    torch.manual_seed(0)
    config = hf.ResNetConfig(embedding_size=16, hidden_sizes=[32], depths=[1], layer_type="basic")
    saved(folder / "student", hf.ResNetModel(config), hf.ConvNextImageProcessor(size={"shortest_edge": 32}))
    return folder


def test_unlabelled_images_join_the_pool_but_no_copy_of_a_test_image(folder):
    pool = gather_pool(open_run(folder / "run"), None, None, None, 1000, folder / "more")
    assert (len(pool.dataset), pool.judged, pool.unseen, pool.by_labels) == (160 + 140, 300, 100, False)
    assert not [path for path in pool.dataset.paths if "copies" in path]
    assert (pool.dataset.splits[: len(pool.dataset.rows("val"))] == "val").all()


def test_a_student_resumes_is_judged_on_unseen_images_and_serves(
    folder, gcbm, sign_images, monkeypatch, capsys
):
    monkeypatch.setattr(Workbench, "seconds", by_arithmetic)
    monkeypatch.setattr(tune, "EXPLORERS", [distillation.try_student])
    monkeypatch.setattr(distillation, "_SIZE", 16)
    monkeypatch.setattr(distillation, "_LEAST_START", 0)
    monkeypatch.setattr(student, "_LEAST_STEPS", 300)
    monkeypatch.setattr("export.tuning.search.LEAST_NOVEL_KEPT", 0.5)
    flags = {
        "student": f"hf:{folder / 'student'}",
        "unlabelled": folder / "more",
        "int8": False,
        "max_drop": 60,
    }
    taught, save = [], Checkpoint.save

    def save_and_stop(checkpoint, snapshot):
        save(checkpoint, snapshot)
        raise KeyboardInterrupt

    def teach(encoder, model, lessons, *more):
        taught.append(len(lessons.images))
        student.teach(encoder, model, lessons, *more)

    monkeypatch.setattr(distillation, "teach", teach)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            gcbm_serve.tune(folder / "run", folder / "tuned", **flags)
    model = Predictor.load(gcbm_serve.tune(folder / "run", folder / "tuned", **flags))
    assert "Resuming after epoch 1" in capsys.readouterr().err
    assert not (folder / "tuned.checkpoint").exists()

    plan = model.manifest.tuning.chosen
    assert (plan.main.student, plan.cascade, plan.images, taught) == ("hf:student", None, 100, [200, 200])
    assert plan.novel_kept > 0.5
    run = open_run(folder / "run")
    pixels = np.stack([model.manifest.preprocessing(image) for image in sign_images])
    original = run.head.states(run.encoder()(torch.from_numpy(pixels)).numpy())
    assert np.corrcoef(model.run(pixels).state.ravel(), original.ravel())[0, 1] > 0.4
    assert model.predict(Image.new("RGB", (64, 64), "magenta")).review_reason == "novel"
    assert (
        "of 100 images. That shows a loss of accuracy of at most" in (folder / "tuned/README.md").read_text()
    )
    assert_builds(folder / "tuned")


def test_a_student_that_starts_far_behind_is_not_taught(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tune, "EXPLORERS", [distillation.try_student])
    monkeypatch.setattr(distillation, "_SIZE", 16)
    monkeypatch.setattr(distillation, "_LEAST_START", 0.99)
    monkeypatch.setattr(tune, "write_tuned", lambda *_: None)
    gcbm_serve.tune(folder / "run", tmp_path / "tuned", student=f"hf:{folder / 'student'}", int8=False)
    assert "Leaving the student out. Untaught, it finds" in capsys.readouterr().err
    assert not (tmp_path / "tuned.checkpoint").exists()


def test_a_frame_budget_that_nothing_meets_writes_nothing(folder, tmp_path):
    with pytest.raises(ExportError, match=r"stays within 0\.001 ms\. The nearest is 32 px, fp32"):
        gcbm_serve.tune(folder / "run", tmp_path / "tuned", max_latency=0.001, int8=False)
    assert not list(tmp_path.iterdir())
