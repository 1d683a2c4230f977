import csv
import json
import shutil

import pytest

import gcbm_serve
from gcbm_serve import Predictor
from training.demo.signs import label_of
from training.runs.run import open_run


@pytest.fixture(scope="module")
def old(tiny_bundle):
    return tiny_bundle


@pytest.fixture
def retrain(old, signs, tmp_path):
    def run(edit=lambda row: row, **flags):
        rows = [edited for row in csv.DictReader(signs.read_text().splitlines()) if (edited := edit(row))]
        with (tmp_path / "edited.csv").open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        flags = {"images": signs.parent, "splits_from": old.with_name("run")} | flags
        return gcbm_serve.train(tmp_path / "edited.csv", tmp_path / "new", **flags)

    return run


def test_a_bundle_equals_its_run(gcbm, old, signs):
    result = gcbm_serve.compare(old.with_name("run"), old, signs, max_drop=0)
    assert (result["passed"], result["images"], result["flipped"]) == (True, 40, [])
    assert not any(result["schema_changes"].values())
    metrics = open_run(old.with_name("run")).index.metrics
    fallible = result["metrics"].pop("fallible_accuracy")
    assert fallible["new"] == pytest.approx(fallible["old"])
    assert {name: change["new"] for name, change in result["metrics"].items()} == pytest.approx(
        {name: metrics[name] for name in ("class_accuracy", "concept_macro_f1")}
    )
    assert "Passed" in gcbm("compare", old, old).out


def test_a_worse_model_fails_the_gate(gcbm, old, retrain, signs, tmp_path):
    new = retrain(epochs=1, learning_rate=1e-9)
    said = gcbm("compare", old, new, signs, "--out", tmp_path / "result.json", code=1).out
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["failures"] == ["class_accuracy", "concept_macro_f1", "fallible_accuracy"]
    worst, changed = result["classes"][0], result["flipped"][0]
    assert worst["change"]["new"] < worst["change"]["old"]
    assert changed["old"] == changed["true"] == label_of(signs.parent / changed["path"])
    assert (
        changed["old"] == Predictor.load(old).predict(signs.parent / changed["path"]).label != changed["new"]
    )
    for name in (worst["name"], result["concepts"][0]["name"], changed["path"], "Failed"):
        assert name in said
    drop = max(100 * (change["old"] - change["new"]) for change in result["metrics"].values())
    assert gcbm_serve.compare(old, new, signs, max_drop=drop)["passed"]
    assert not gcbm_serve.compare(old, new, signs, max_drop=drop - 0.01)["passed"]


def test_models_with_other_classes_and_concepts(old, retrain, signs):
    def edit(row):
        row["round"] = row.pop("red_border")
        return None if row["label"] == "stop" else row

    new = retrain(edit, epochs=1)
    result = gcbm_serve.compare(old, new, signs)
    assert result["schema_changes"] == {
        "classes_added": [],
        "classes_removed": ["stop"],
        "concepts_added": ["round"],
        "concepts_removed": ["shape::octagon", "red_border"],
        "groups_changed": [],
    }
    assert {part["name"] for part in result["concepts"]} == {"shape", "colour", "symbol"}
    assert next(part for part in result["classes"] if part["name"] == "stop")["change"]["new"] == 0

    # A class that only the new model has counts for neither.
    back = gcbm_serve.compare(new, old, signs)["metrics"]["class_accuracy"]
    assert back["old"] == pytest.approx(open_run(new).index.metrics["class_accuracy"])


def test_neither_model_is_tested_on_what_it_saw(old, signs, tiny_encoder, tmp_path):
    other = gcbm_serve.train(signs, tmp_path / "other", encoder=tiny_encoder, epochs=1, seed=1)
    tests = [set(open_run(run).splits()["test"]) for run in (old.with_name("run"), other)]
    assert gcbm_serve.compare(old, other)["images"] == len(tests[0] & tests[1]) < 40


def test_mistakes(gcbm, old, signs, tmp_path):
    assert "--max-drop can't be 'nan'" in gcbm("compare", old, old, "--max-drop", "nan", code=2).err
    assert "is a folder" in gcbm("compare", old, old, "--out", tmp_path, code=2).err
    assert "not a bundle or a run" in gcbm("compare", old, tmp_path, signs, code=2).err
    assert "Give DATA" in gcbm("compare", old, "birds", code=2).err


def test_a_lost_sensitivity_target_is_held_against_the_new_model(old, tmp_path):
    ruled = shutil.copytree(old.with_name("run"), tmp_path / "ruled")
    missed = min(gcbm_serve.evaluate(old)["per_class"], key=lambda one: one["sensitivity"])["name"]
    gcbm_serve.calibrate(ruled, sensitivity={missed: 0.9})
    assert gcbm_serve.compare(ruled, old, max_drop=100)["missed_sensitivities"] == {missed: 0.9}
    assert gcbm_serve.compare(ruled, old, max_drop=100, sensitivity={missed: 0})["passed"]


def test_a_lost_concept_fails_the_gate_unless_it_is_allowed(gcbm, old, retrain, signs):
    new = retrain(lambda row: {name: cell for name, cell in row.items() if name != "red_border"}, epochs=1)
    assert "it has lost red_border" in gcbm("compare", old, new, signs, "--max-drop", 100, code=1).out
    assert gcbm_serve.compare(old, new, signs, max_drop=100, allow_removed=True)["passed"]


def test_a_model_that_surely_misses_its_own_target_fails(old, tmp_path):
    ruled = shutil.copytree(old.with_name("run"), tmp_path / "ruled")
    missed = min(gcbm_serve.evaluate(old)["per_class"], key=lambda one: one["sensitivity"])["name"]
    gcbm_serve.calibrate(ruled, sensitivity={missed: 0.9})
    index = json.loads((ruled / "run.json").read_text())
    index["triage"]["rule"][0]["offset"] = 0
    (ruled / "run.json").write_text(json.dumps(index))
    assert gcbm_serve.compare(old, ruled, max_drop=100)["missed_sensitivities"] == {missed: 0.9}
