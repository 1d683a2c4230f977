import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import gcbm_serve
from training.demo.signs import draw_dataset
from training.encoders import load_encoder
from training.features.encoding import encode_files
from training.runs.run import open_run
from training.settings.configuration import choices, recipes, resolve_settings


@pytest.fixture
def corrections(tmp_path):
    return draw_dataset(tmp_path / "reviewed", per_class=1, seed=9)


def test_a_run_is_retrained_again_and_again(gcbm, tiny_bundle, signs, corrections, tmp_path):
    first = shutil.copytree(tiny_bundle.with_name("run"), tmp_path / "first")
    gcbm_serve.calibrate(first, target_accuracy=0.8)
    output = gcbm("train", signs, "--add", corrections, "--splits-from", first, "--out", tmp_path / "second")
    assert "Added 10 images" in output.err
    corrections.unlink()
    more = draw_dataset(tmp_path / "later", per_class=1, seed=10)
    gcbm_serve.train(signs, tmp_path / "third", add=more, splits_from=tmp_path / "second", seed=3, epochs=2)

    runs = [open_run(tmp_path / name) for name in ("first", "second", "third")]
    assert [run.index.split_sizes["train"] for run in runs] == [140, 150, 160]
    for run in runs[1:]:
        assert [run.splits()[s] for s in ("val", "test")] == [runs[0].splits()[s] for s in ("val", "test")]
        assert (run.index.settings.layer.hidden_size, run.index.encoder) == (64, runs[0].index.encoder)
        assert run.index.calibration.threshold.target_accuracy == 0.8
    assert [run.index.settings.epochs for run in runs] == [60, 60, 2]

    bundle = gcbm_serve.export(runs[2].folder, tmp_path / "bundle")
    assert str(tmp_path) not in (bundle / "manifest.json").read_text()
    assert json.loads(gcbm("compare", first, bundle, "--max-drop", 100, "--json").out)["images"] == 40
    with pytest.raises(gcbm_serve.DataError, match="calibrated on every one"):
        gcbm_serve.evaluate(bundle, more)
    with pytest.raises(gcbm_serve.DataError, match="calibrated on every one"):
        gcbm_serve.evaluate(bundle, more.parent.rename(tmp_path / "moved") / more.name)


def test_added_images_are_encoded_when_the_embeddings_lack_them(
    signs, sign_images, tiny_encoder, corrections, tmp_path
):
    features = encode_files(sign_images, load_encoder(tiny_encoder), grid=0)
    np.savez(tmp_path / "known.npz", paths=[f"images/{file.name}" for file in sign_images], features=features)
    options = {"encoder": tiny_encoder, "epochs": 1, "add": [corrections], "fit": "crop"}
    given = gcbm_serve.train(signs, tmp_path / "given", embeddings=tmp_path / "known.npz", **options)
    encoded = gcbm_serve.train(signs, tmp_path / "encoded", **options)
    assert (given / "weights.safetensors").read_bytes() == (encoded / "weights.safetensors").read_bytes()
    assert gcbm_serve.evaluate(given, folds=2)["cross_validation"]["images"] == len(sign_images) + 10


def test_a_run_from_before_balance_has_none_and_does_not_pass_that_on(frozen_run, signs):
    index = open_run(frozen_run).index
    assert index.settings.balance == 0
    assert resolve_settings(choices(index.settings, signs, index.small_data_defaults), signs).balance == 0.33


@pytest.mark.parametrize(
    "recipe", [None, *(name for name in recipes() if "pcbm" not in name and "lf" not in name)]
)
def test_a_runs_choices_give_its_settings_again(recipe, signs):
    settings = resolve_settings(recipe, signs, ignore_columns="note")
    assert resolve_settings(choices(settings, signs, {}), signs) == settings


def test_another_model_brings_its_own_defaults(signs):
    chosen = choices(resolve_settings(None, signs, model="vip", seed=4), signs, {})
    assert resolve_settings(chosen, signs, model="cbm") == resolve_settings(None, signs, model="cbm", seed=4)


def test_python_checks_data_as_the_command_does(gcbm, signs, tiny_bundle, corrections, tmp_path):
    gcbm_serve.train(signs, tmp_path / "run", add=corrections, check=True)
    assert not (tmp_path / "run").exists()
    for flag, value, message in [
        ("add", tmp_path / "none.csv", "Can't read"),
        ("splits_from", tiny_bundle, "needs the run"),
        ("splits_from", "birds", "doesn't list its images"),
    ]:
        with pytest.raises(gcbm_serve.GcbmError, match=message) as raised:
            gcbm_serve.train(signs, tmp_path / "run", check=True, **{flag: value})
        said = gcbm("train", signs, "--check", f"--{flag.replace('_', '-')}", value, code=2).err
        assert said.endswith(f"Error: {raised.value}\n")


def test_the_manuals_example(tiny_bundle, signs, corrections, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(signs.parent, tmp_path / "work"))
    Path(signs.name).rename("labels.csv")
    Path("corrections.csv").write_text(f"path,label\n{corrections.parent}/images/0000.jpg,stop\n")
    shutil.copytree(tiny_bundle.with_name("run"), "runs/v1")
    page = (Path(__file__).parents[3] / "docs/review.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert (names["result"]["images"], open_run("runs/v2").index.split_sizes["train"]) == (40, 141)
