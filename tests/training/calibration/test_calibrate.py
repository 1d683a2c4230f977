import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

import gcbm_serve
from gcbm_serve import Predictor
from gcbm_serve.records.novelty import Novelty
from training.calibration.novelty import blank_frames
from training.demo.signs import draw_dataset
from training.runs import held_out
from training.runs.opened import open_model
from training.runs.run import open_run
from training.settings.families import FAMILIES


def stored(folder):
    return json.loads(next(folder.glob("[rm]*.json")).read_text())


@pytest.fixture
def bundle(tiny_bundle, tmp_path):
    """A copy, with its run beside it."""
    return shutil.copytree(tiny_bundle.parent, tmp_path / "model") / "bundle"


@pytest.fixture
def lone_bundle(tiny_bundle, tmp_path):
    return shutil.copytree(tiny_bundle, tmp_path / "far/away")


def with_splits(signs, table, split_of):
    header, *rows = csv.reader(signs.read_text().splitlines())
    with table.open("w", newline="") as file:
        lines = [[signs.parent / row[0], *row[1:], split_of(row[0])] for row in rows]
        csv.writer(file).writerows([[*header, "split"], *lines])
    return table


def test_predictions_bear_out_what_calibrate_and_evaluate_report(bundle, signs):
    run = open_run(bundle.with_name("run"))
    assert Predictor.load(bundle).manifest.calibration == run.index.calibration
    calibrated, report = gcbm_serve.calibrate(bundle, target_accuracy=0.2), gcbm_serve.evaluate(bundle)
    labels = {row["path"]: row["label"] for row in csv.DictReader(signs.read_text().splitlines())}
    paths = run.splits()["test"]
    predictions = Predictor.load(bundle).predict_batch([signs.parent / path for path in paths])
    right = [
        p.label == labels[path] for p, path in zip(predictions, paths, strict=True) if not p.needs_review
    ]
    assert calibrated["coverage"] == report["coverage"] == len(right) / len(paths) > 0
    assert calibrated["accuracy"] == report["unmarked_accuracy"] == pytest.approx(np.mean(right))
    confidence = sum(bin["confidence"] * bin["images"] for bin in report["calibration"]) / len(paths)
    assert confidence == pytest.approx(np.mean([p.confidence for p in predictions]), abs=1e-4)


def test_a_lone_bundle_needs_no_data_and_only_its_record_changes(gcbm, lone_bundle, bundle, signs):
    (lone_bundle / "manifest.json").write_text(json.dumps(before := stored(lone_bundle) | {"later": [1]}))
    files = {path: path.read_bytes() for path in lone_bundle.glob("*.onnx")}
    result = json.loads(gcbm("calibrate", lone_bundle, "--target-accuracy", 0.3, "--json").out)
    after = stored(lone_bundle)
    assert after.pop("triage")["threshold"] != before.pop("triage")["threshold"]
    assert after.pop("results")["figures"]["coverage"] != before.pop("results")["figures"]["coverage"]
    assert (after.pop("metrics"), after) == (pytest.approx(before.pop("metrics")), before)
    assert {path: path.read_bytes() for path in files} == files

    measured = gcbm_serve.calibrate(bundle, signs, target_accuracy=0.3)
    assert (measured["images"], measured["coverage"]) == (20, result["coverage"])
    assert result["coverage"] > 0
    assert measured["temperature"] == pytest.approx(result["temperature"], rel=0.01)
    assert "accuracy of 30%" in gcbm("calibrate", lone_bundle).out
    assert "every answer needs review" in gcbm("calibrate", lone_bundle, "--target-accuracy", 0.9999).out


def test_neither_training_nor_test_images_are_calibrated_on(bundle, signs, tmp_path, capsys):
    copy = shutil.copytree(signs.parent, tmp_path / "copy") / signs.name
    (copy.parent / "images").rename(copy.parent / "renamed")
    copy.write_text(copy.read_text().replace("images/", "renamed/"))
    assert gcbm_serve.calibrate(bundle, copy)["images"] == 20
    header, *rows = copy.read_text().splitlines()
    new = draw_dataset(tmp_path / "new", per_class=3, seed=8).read_text().splitlines()[1:]
    copy.write_text("\n".join([header, *rows, *(f"../new/{row}" for row in new)]))
    assert gcbm_serve.calibrate(bundle, copy)["images"] == 50
    assert "Left out 180 of 230" in capsys.readouterr().err
    copy.write_text("\n".join([header, rows[0]]))
    with pytest.raises(gcbm_serve.DataError, match="neither trained nor tested on"):
        gcbm_serve.calibrate(bundle, copy)


def test_a_new_site_is_no_longer_novel_and_the_old_figures_are_not_given_for_it(lone_bundle, tmp_path):
    table = draw_dataset(tmp_path / "site", per_class=9, seed=7)
    for file in (files := sorted(table.parent.glob("images/*"))):
        ImageOps.colorize(Image.open(file).convert("L"), "magenta", "lime").save(file)
    table.write_text("\n".join(table.read_text().splitlines()[:61]))

    def novel():
        return np.mean([one.novelty > 1 for one in Predictor.load(lone_bundle).predict_batch(files[60:])])

    assert novel() > 0.5
    said = gcbm_serve.calibrate(lone_bundle, table, target_accuracy=0.2)
    assert novel() < 0.15
    assert (said["accuracy"], said["test_images"]) == (None, 0)
    card = (lone_bundle / "README.md").read_text()
    assert ("say nothing of that data" in card, "| `coverage` | 0" in card) == (True, False)


def test_a_bundle_without_a_ledger_says_what_it_cant_know(lone_bundle, bundle, signs, tmp_path, capsys):
    (lone_bundle / "ledger.json").unlink()
    assert gcbm_serve.calibrate(lone_bundle, signs)["images"] == 200
    assert "too sure of itself" in capsys.readouterr().err
    tests = open_run(bundle.with_name("run")).splits()["test"]
    table = with_splits(signs, tmp_path / "two.csv", lambda path: "test" if path in tests else "train")
    assert gcbm_serve.calibrate(lone_bundle, table)["images"] == 20
    assert "one is drawn" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["bundle", "run"])
def test_an_old_model_is_equipped_and_keeps_its_identity(
    kind, gcbm, frozen_bundle, tiny_encoder, frozen_predictor, tmp_path
):
    folder = shutil.copytree(frozen_bundle.with_name(kind), tmp_path / "old")
    assert "not calibrated" in gcbm("inspect", folder).out
    table = draw_dataset(tmp_path / "new", per_class=6, seed=7)
    assert (
        "coverage is"
        in gcbm("calibrate", folder, table, "--target-accuracy", 0.5, "--encoder", tiny_encoder).out
    )
    if kind == "run":
        assert open_run(folder).index.calibration.novelty.blank
        return
    before = frozen_predictor.predict(frozen_bundle.with_name("sign.jpg"))
    after = Predictor.load(folder).intervene(before.state, None)
    assert (after.label, after.model_id, after.state) == (before.label, before.model_id, before.state)
    assert after.logit == pytest.approx(before.logit, abs=1e-5)
    assert after.confidence != pytest.approx(before.confidence, abs=1e-3)
    assert (before.novelty, after.novelty < 1) == (None, True)
    assert Predictor.load(folder).predict(np.zeros((40, 40, 3), np.uint8)).review_reason == "novel"


def test_mistakes_change_nothing(gcbm, lone_bundle, frozen_bundle, tmp_path):
    before = stored(lone_bundle)
    for target in (99, 0, "nan"):
        refused = gcbm("calibrate", lone_bundle, "--target-accuracy", target, code=2)
        assert f"--target-accuracy can't be '{target}'" in refused.err
    assert "Can't read" in gcbm("calibrate", lone_bundle, tmp_path / "none.csv", code=2).err
    assert stored(lone_bundle) == before
    assert "gcbm export birds" in gcbm("calibrate", "birds", code=2).err
    assert "Give DATA" in gcbm("calibrate", shutil.copytree(frozen_bundle, tmp_path / "a/old"), code=2).err


@pytest.mark.parametrize("model", FAMILIES)
def test_every_family_is_calibrated_as_it_is_trained(
    model, signs, tiny_encoder, tiny_clip, phrases, tmp_path
):
    options = {"encoder": tiny_encoder}
    if FAMILIES[model].label_free:
        options = {"encoder": tiny_clip, "concepts": phrases, "layer": {"least_similarity": -1}}
    run = open_model(gcbm_serve.train(signs, tmp_path / "run", model=model, epochs=1, **options))
    novelty = Novelty(run.description.calibration.novelty)
    assert (novelty(run.states(held_out.testing_images(run.read(), run))) > 1).sum() <= 2
    black_and_white = run.states_of_pixels(blank_frames(32)[[0, 7]])
    assert novelty(black_and_white).min() > 1
