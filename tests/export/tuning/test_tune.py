"""`gcbm tune` from end to end, and a tuned bundle in every place that takes a bundle."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow.parquet
import pytest
from PIL import Image

import gcbm_serve
from export.checks.fidelity import random_overrides
from export.targets.tensorrt.build import build
from export.tuning import reduction, search
from export.tuning.profiler import Profiler
from gcbm_serve import ArtifactError, ModelMismatchError, Predictor, SettingsError
from gcbm_serve.backends.cascade import sureness
from gcbm_serve.backends.onnx_runtime import run_graph
from gcbm_serve.backends.self_test import differences
from gcbm_serve.bundle.artifacts import RUN
from gcbm_serve.bundle.engines import BuildOptions
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.records.contract import Outputs
from tests.nvidia.conftest import fake_gpu, fake_trt  # noqa: F401
from tests.nvidia.real import require
from training.runs.held_out import training_images
from training.runs.run import open_run


def by_arithmetic(_, *stages):
    """A tiny model's real time is all overhead, and no test may depend on a clock."""
    return [stage.size**2 * (0.6 if stage.precision == "int8" else 1) / 1e6 for stage in stages]


@pytest.fixture(scope="module")
def run(signs, tiny_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuning")
    table = shutil.copytree(signs.parent, folder / "data") / signs.name
    return gcbm_serve.train(
        table, folder / "run", encoder=tiny_encoder, epochs=40, layer={"hidden_size": 32}, calibration_folds=0
    )


@pytest.fixture(scope="module")
def tuned(run):
    """An int8 cascade, whether or not it passes. The test images are away while it is made."""
    hidden = [run.parent / "data" / path for path in open_run(run).splits()["test"]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Profiler, "seconds", by_arithmetic)
        patch.setattr(Profiler, "int8_holds", lambda _: True)
        patch.setattr(reduction, "_LARGER_SIZES", ())
        patch.setattr(
            search.Search, "best", property(lambda s: max(s.tuning.tried, key=lambda p: bool(p.cascade)))
        )
        for file in hidden:
            file.rename(file.with_suffix(".away"))
        bundle = gcbm_serve.tune(run, run.parent / "tuned", max_drop=0, crop=False, reduced_jpeg=True)
    for file in hidden:
        file.with_suffix(".away").rename(file)
    return bundle


@pytest.fixture(scope="module")
def model(tuned):
    return Predictor.load(tuned)


@pytest.fixture(scope="module")
def pixels(model, sign_images):
    return np.stack([model.manifest.preprocessing(image) for image in sign_images])


def alone(graph, pixels):
    return Outputs.of(
        run_graph(onnxruntime.InferenceSession(graph), {"pixels": pixels, "trust": np.float32([1])})
    )


def test_the_manifest_records_the_search(model, run, tuned, gcbm):
    tuning, original = model.manifest.tuning, open_run(run).index
    assert (tuning.judged_on, tuning.images, tuning.fresh_images) == ("agreement", 136, 24)
    assert (tuning.chosen.first.size, tuning.chosen.main.size, model.manifest.precision) == (16, 32, "int8")
    assert tuning.chosen.cost == pytest.approx(0.15 + 0.6 * tuning.chosen.cascade.sent_on)
    assert tuning.chosen.slowest == pytest.approx(0.75)
    assert tuning.original_model_id == original.model_id != model.model_id
    assert model.manifest.metrics == {}
    assert model.manifest.calibration.temperature != original.calibration.temperature
    assert f"Tuned: {tuning.chosen}" in gcbm("inspect", tuned).out
    assert str(tuning.chosen) in (tuned / "README.md").read_text()


def test_only_unsure_images_go_on_and_each_graph_works_alone(model, tuned, pixels):
    first, main = alone(tuned / "first_stage/model.onnx", pixels), alone(tuned / "model.onnx", pixels)
    unsure = sureness(first) < model.manifest.cascade.threshold
    assert 0.1 < unsure.mean() < 0.9
    found = model.run(pixels)
    for ours, early, late in zip(*(each.named().values() for each in (found, first, main)), strict=True):
        np.testing.assert_allclose(ours[unsure], late[unsure], atol=1e-4)
        np.testing.assert_allclose(ours[~unsure], early[~unsure], atol=1e-4)
    assert np.corrcoef(first.state.ravel(), main.state.ravel())[0, 1] > 0.5  # The adapter is in the graph.


def test_an_override_never_changes_the_stage(model, pixels, sign_images):
    plain, override = (
        model.run(pixels),
        random_overrides(model.manifest, 200, np.random.default_rng(0)),
    )
    found, expected = model.run(pixels, override), model.explainer.head(plain.state, override)
    assert max(differences(found, expected, model.manifest).values()) == 0
    for image in sign_images[::25]:
        change = {"shape": "square"}
        assert model.intervene(model.predict(image), change) == model.predict(image, change)


def test_the_originals_states_are_refused(model, predictor, sign_images):
    with pytest.raises(ModelMismatchError):
        model.intervene(predictor.predict(sign_images[0]), {})


def test_batch_jobs_and_evaluation_take_it(model, tuned, sign_images, tmp_path):
    gcbm_serve.score(tuned, sign_images[0].parent, tmp_path / "scores.parquet")
    rows = pyarrow.parquet.read_table(tmp_path / "scores.parquet")
    expected = [prediction.confidence for prediction in model.predict_batch(sign_images)]
    np.testing.assert_allclose(rows["confidence"], expected, atol=1e-4)
    assert gcbm_serve.evaluate(tuned)["images"] == 40


def test_each_stage_gets_an_engine(tuned, tmp_path, pixels, fake_trt):  # noqa: F811
    bundle = shutil.copytree(tuned, tmp_path / "bundle")
    build(bundle, BuildOptions())
    on_gpu, on_cpu = (Predictor.load(bundle, name).run(pixels) for name in ("tensorrt", "cpu"))
    assert np.median(np.abs(on_gpu.concept_probs - on_cpu.concept_probs)) < 0.01
    shutil.rmtree(bundle / "first_stage/engines")
    with pytest.raises(gcbm_serve.BackendError, match=f"gcbm build-engine {bundle}$"):
        Predictor.load(bundle, "tensorrt")


def test_tensorrt_itself_builds_both_stages(tuned, tmp_path):
    require("tensorrt_rtx")
    bundle = shutil.copytree(tuned, tmp_path / "bundle")
    build(bundle, BuildOptions(max_batch=2))
    assert len(list(bundle.rglob("model.engine"))) == 2


def test_a_missing_first_stage_is_named(tuned, tmp_path):
    bundle = shutil.copytree(tuned, tmp_path / "bundle", ignore=shutil.ignore_patterns("first_stage"))
    with pytest.raises(ArtifactError, match=r"first_stage/model\.onnx is missing"):
        Predictor.load(bundle)


def test_reduced_decoding_touches_only_large_jpegs(model, sign_images):
    reduced = model.manifest.preprocessing
    whole = reduced.model_copy(update={"reduced_jpeg": False})
    assert "reduced_jpeg" not in whole.model_dump()  # Or every earlier model's id would change.
    assert Preprocessing.model_validate_json(reduced.model_dump_json()).reduced_jpeg

    def saved(size, kind):
        image, turned = Image.open(sign_images[0]).resize(size), Image.Exif()
        turned[0x0112] = 6
        image.save(file := io.BytesIO(), kind, exif=turned)
        return file.getvalue()

    for file in (saved((140, 100), "JPEG"), saved((800, 600), "PNG")):
        assert (reduced(file) == whole(file)).all()
    large = saved((800, 600), "JPEG")
    assert 0 < np.abs(reduced(large).astype(int) - whole(large)).mean() < 2


def test_without_time_it_writes_the_plain_export(run, gcbm, tmp_path):
    printed = gcbm("tune", run, "--out", tmp_path / "plain", "--minutes", 0, "--max-images", 40).out
    assert "No faster plan passed" in printed
    assert "34 images can't rule out a drop of less than 8.8 points" in printed
    manifest, index = Predictor.load(tmp_path / "plain").manifest, open_run(run).index
    assert (manifest.model_id, manifest.metrics, manifest.calibration) == (
        index.model_id,
        index.metrics,
        index.calibration,
    )
    assert sorted(manifest.files) == ["head.onnx", "model.onnx"]


def test_a_spatial_model_without_its_data_is_judged_on_agreement(
    signs, sign_images, tiny_encoder, tmp_path, gcbm, monkeypatch
):
    settings = {"model": "vip", "grid": 2, "epochs": 10, "layer": {"embedding_size": 8}}
    run = gcbm_serve.train(signs, tmp_path / "run", encoder=tiny_encoder, **settings)
    RUN.write_index(run, open_run(run).index.model_copy(update={"data": None}))
    assert "doesn't come with its images" in gcbm("tune", run, "--out", tmp_path / "bundle", code=2).err

    monkeypatch.setattr(Profiler, "seconds", by_arithmetic)
    flags = ["--images", sign_images[0].parent, "--max-drop", 100, "--no-int8", "--no-crop"]
    output = gcbm("tune", run, "--out", tmp_path / "bundle", *flags)
    assert "Same class" in output.out
    assert "At 8 px, the encoder's map is smaller" in output.err
    assert "Chose 32 to 16 px, fp32: 4.0 times as fast" in output.out
    assert not (tmp_path / "bundle/first_stage").exists()
    assert Predictor.load(tmp_path / "bundle").predict(sign_images[0]).novelty > 0


@pytest.mark.parametrize(
    "settings",
    [
        {"max_drop": -1},
        {"max_drop": float("nan")},
        {"max_concept_drop": "one"},
        {"minutes": -1},
        {"max_latency": -1},
        {"max_images": 3},
    ],
)
def test_a_bad_setting_is_named(settings, run, tmp_path):
    with pytest.raises(SettingsError, match=next(iter(settings))):
        gcbm_serve.tune(run, tmp_path / "bundle", **settings)


def test_tuning_has_the_runs_corrections(run, tmp_path):
    data, earlier = run.parent / "data", open_run(run)
    relabelled = earlier.splits()["val"][0]
    Image.open(data / relabelled).rotate(5).save(tmp_path / "new.png")
    classes = dict(line.split(",")[:2] for line in earlier.index.data.source.read_text().splitlines())
    other = next(name for name in earlier.index.classes if name != classes[relabelled])
    (tmp_path / "fixes.csv").write_text(f"path,label\n{relabelled},{other}\nnew.png,{other}\n")
    settings = {"add": tmp_path / "fixes.csv", "splits_from": run, "epochs": 1}
    later = open_run(gcbm_serve.train(earlier.index.data.source, tmp_path / "later", **settings))
    (tmp_path / "fixes.csv").unlink()
    dataset = training_images(later, later.index.data.source, None)
    labels = {
        file.name: dataset.classes[at] for file, at in zip(dataset.files(), dataset.labels, strict=True)
    }
    assert (len(dataset), labels["new.png"], labels[Path(relabelled).name]) == (201, other, other)


def test_mistakes_lose_nothing(run, tuned, gcbm, tmp_path):
    before = json.loads((tuned / "manifest.json").read_text())
    assert "--force" in gcbm("tune", run, "--out", tuned, code=2).err
    refused = gcbm("tune", run, "--out", tuned / "manifest.json/bundle", code=2).err
    assert ("Can't write" in refused, "Trying" in refused) == (True, False)
    assert "is a bundle" in gcbm("tune", tuned, "--out", tmp_path / "again", code=2).err
    assert str(tmp_path) in gcbm("tune", run, "--out", tuned, "--force", "--images", tmp_path, code=2).err
    assert json.loads((tuned / "manifest.json").read_text()) == before
