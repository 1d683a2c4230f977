"""A few images in a wide frame, of which a small mark tells the class, from a table to an operating point."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import gcbm_serve
from gcbm_serve import DataError, Predictor, SettingsError
from gcbm_serve.backends.onnx_runtime import cpu_session
from training.data import DataSettings, draw_folds, load_dataset
from training.fitting.rarity import draw_epoch, logit_adjustments, preferences, repeat_factors
from training.runs.run import open_run

IMAGES = 120


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A third have a mark at the right edge. A tenth of the labels are wrong, so that there is doubt."""
    folder, rng = tmp_path_factory.mktemp("marks"), np.random.default_rng(0)
    rows = [["path", "label", "dark", "patient", "site", "box"]]
    for number in range(IMAGES):
        pixels, marked = rng.integers(110, 146, (32, 64, 3), np.uint8), number % 3 == 0
        pixels[4:28, 54:] //= 1 + 9 * marked
        Image.fromarray(pixels).save(folder / f"{number}.png")
        label = "flawed" if marked != (number % 10 == 1) else "sound"
        rows.append([f"{number}.png", label, marked, f"p{number // 2}", "ab"[number % 4 // 2], "48,0,64,32"])
    with (folder / "marks.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "marks.csv"


@pytest.fixture(scope="module")
def options(tiny_encoder):
    return {"encoder": tiny_encoder, "concept_columns": ["dark"], "group_by": "patient"}


@pytest.fixture(scope="module")
def run(table, options):
    return gcbm_serve.train(table, table.with_name("run"), **options)


@pytest.fixture(scope="module")
def bundle(run):
    return gcbm_serve.export(run, run.with_name("bundle"))


@pytest.fixture
def ruled(bundle):
    ruled = shutil.copytree(bundle, bundle.with_name("ruled"), dirs_exist_ok=True)
    gcbm_serve.calibrate(ruled, sensitivity={"flawed": 0.95}, target_accuracy=0.8)
    return ruled


def test_a_mark_at_the_edge_is_learned_with_default_settings(run):
    index = open_run(run).index
    assert index.metrics["concept_auc"] == 1
    assert index.settings.learn_from_validation
    assert (index.calibration.evidence.out_of_fold, index.calibration.evidence.images) == (
        True,
        IMAGES - index.split_sizes["test"],
    )
    assert "of 24 test images in 12 groups" in index.verdict[0]


def test_a_users_choices_go_over_those_for_little_data_and_only_they_are_inherited(
    table, options, run, tmp_path, capsys
):
    chosen = {"steps": 5, "feature_noise": 0.85, "learn_from_validation": False}
    settings = open_run(gcbm_serve.train(table, tmp_path / "own", **options, **chosen)).index.settings
    assert settings.model_dump(include=set(chosen)) == chosen
    gcbm_serve.train(table, tmp_path / "next", splits_from=run, epochs=1)
    assert f"Settings kept from {run}: encoder, data, model\n" in capsys.readouterr().err


def test_a_validation_split_that_the_data_names_is_never_learned_from(table, options, tmp_path):
    header, *rows = table.read_text().splitlines()
    lines = [f"{header},split", *(f"{row},{'val' if at < 20 else 'train'}" for at, row in enumerate(rows))]
    table.with_name("split.csv").write_text("\n".join(lines))
    index = open_run(
        gcbm_serve.train(table.with_name("split.csv"), tmp_path / "run", epochs=2, **options)
    ).index
    assert (index.settings.learn_from_validation, index.calibration.evidence.out_of_fold) == (False, True)


def test_its_own_data_calibrates_it_out_of_fold_again(ruled, table, tmp_path):
    copy = shutil.copytree(table.parent, tmp_path / "copy", ignore=shutil.ignore_patterns("run")) / table.name
    copy.write_text(table.read_text().replace(",p", ",q"))
    assert (
        gcbm_serve.calibrate(ruled, copy) == gcbm_serve.calibrate(ruled, table) == gcbm_serve.calibrate(ruled)
    )
    table.with_name("fewer.csv").write_text("\n".join(table.read_text().splitlines()[:51]))
    assert (
        gcbm_serve.calibrate(copy.with_name("ruled"), table)["images"]
        == gcbm_serve.calibrate(ruled)["images"]
    )
    assert gcbm_serve.calibrate(copy.with_name("ruled"), table.with_name("fewer.csv"))["images"] == 96


def test_cross_validation_has_every_field_and_every_image(run, tmp_path):
    metrics = gcbm_serve.evaluate(run, out=tmp_path, folds=3, by="site")
    folded = metrics.pop("cross_validation")
    assert folded.keys() == metrics.keys() - {"model"} | {"folds"}
    assert (folded["images"], np.sum(folded["confusion_matrix"])) == (IMAGES, IMAGES)
    assert folded["class_accuracy"] == pytest.approx(
        0.9, abs=0.03
    )  # A model that had seen them would do better.
    assert [(group["name"], group["images"]) for group in folded["by"]["groups"]] == [("a", 60), ("b", 60)]
    assert folded["baselines"]["majority_class"]["balanced_accuracy"] == 0.5
    assert folded["baselines"]["linear_probe"]["balanced_accuracy"] > 0.8
    assert folded["verdict"][0] in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("asked", "error", "cause"),
    [
        ({"folds": 1}, SettingsError, "from 2 up"),
        ({"folds": 70}, DataError, "too few"),
        ({"by": "sight"}, DataError, "sight"),
    ],
)
def test_what_cant_be_measured_is_named(run, asked, error, cause):
    with pytest.raises(error, match=cause):
        gcbm_serve.evaluate(run, **asked)


def test_folds_keep_groups_together_and_classes_even(table):
    dataset = load_dataset(table, DataSettings(concept_columns=["dark"], group_by="patient"), 0)
    folds = draw_folds(dataset, 4, seed=0)
    assert all(len(set(folds[dataset.groups == name])) == 1 for name in dataset.groups)
    assert np.ptp(np.bincount(folds, dataset.labels)) <= 3


def test_an_epoch_lifts_a_rare_class_and_leaves_even_data_alone(table):
    dataset = load_dataset(table, DataSettings(concept_columns=["dark"], ignore_columns="patient"), 0)
    assert (repeat_factors(dataset, 0.33) == 1).all()
    assert not logit_adjustments(dataset, 0.33).any()
    rare = replace(dataset, labels=(np.arange(IMAGES) < 2).astype(np.int64))
    epoch = draw_epoch(np.arange(IMAGES), repeat_factors(rare, 0.33), np.random.default_rng(0))
    assert np.bincount(rare.labels[epoch]) == pytest.approx([90, 30], abs=2)
    shown = np.bincount(rare.labels[epoch]) / np.bincount(rare.labels)
    assert np.diff(logit_adjustments(rare, 0.33)) == pytest.approx(np.diff(np.log(shown)), abs=0.1)


def test_a_long_tail_is_not_repeated_and_is_still_preferred(table):
    dataset = load_dataset(table, DataSettings(concept_columns=["dark"], ignore_columns="patient"), 0)
    short, long = (
        replace(
            dataset,
            classes=tuple(map(str, range(rare + 1))),
            labels=np.arange(rare, rare - IMAGES, -1).clip(0),
        )
        for rare in (20, 21)
    )
    assert (repeat_factors(short, 0.33)[:20] > 3).all()
    assert (repeat_factors(long, 0.33) == 1).all()
    assert not logit_adjustments(long, 0.33).any()
    assert len(preferences(long, 0.33, 20 * np.eye(22)[long.labels], long.labels)) == 21


def test_every_way_of_asking_follows_the_rule(ruled, bundle, table, tmp_path, gcbm):
    files = [table.with_name(f"{number}.png") for number in range(IMAGES)]
    plain, answers = (Predictor.load(each).predict_batch(files) for each in (bundle, ruled))
    assert [one.by_rule for one in answers] == [
        a.label != b.label for a, b in zip(plain, answers, strict=True)
    ]
    moved = [one for one in answers if one.by_rule]
    assert {(one.label, one.classes[0].name, one.needs_review, one.confidence < 0.5) for one in moved} == {
        ("flawed", "sound", True, True)
    }
    gcbm_serve.score(ruled, table, tmp_path / "scores.jsonl")
    rows = list(map(json.loads, (tmp_path / "scores.jsonl").read_text().splitlines()))
    assert [(row["label"], row["by_rule"]) for row in rows] == [(one.label, one.by_rule) for one in answers]
    session = cpu_session(gcbm_serve.export(ruled, portable=tmp_path / "portable.onnx"))
    labels, marks = session.run(["label", "needs_review"], {"image": np.stack(list(map(Image.open, files)))})
    assert list(zip(labels, marks, strict=True)) == [(one.label, one.needs_review) for one in answers]
    assert "leans towards this class" in gcbm("predict", ruled, files[answers.index(moved[0])]).out
    assert gcbm_serve.calibrate(ruled, sensitivity="flawed=0")["rule"] == []


def test_a_comparison_gates_on_a_sensitivity_and_names_a_collapse(ruled, bundle, gcbm):
    gcbm_serve.calibrate(ruled, sensitivity="flawed=0", target_accuracy=0.8)
    gcbm_serve.calibrate(ruled, sensitivity="sound=1")
    said = gcbm("compare", bundle, ruled, "--max-drop", 100, "--sensitivity", "flawed=0.7", code=1).out
    assert "flawed has collapsed" in said
    assert "below the 70.0% asked for" in said
    asked = {"flawed": 0.7, "sound": 0}  # The old model's own target would count too.
    assert gcbm_serve.compare(ruled, bundle, max_drop=100, sensitivity=asked)["passed"]


@pytest.mark.parametrize(
    ("given", "cause"), [("flawed", "CLASS=0.95"), ("flawd=0.9", "flawed"), ("flawed=95", "from 0 to 1")]
)
def test_a_bad_target_is_named(gcbm, bundle, given, cause):
    assert cause in gcbm("calibrate", bundle, "--sensitivity", given, code=2).err


def test_a_region_is_the_same_in_training_python_and_a_job(table, options, tmp_path):
    run = gcbm_serve.train(table, tmp_path / "run", roi=["box"], box_format="xyxy", epochs=20, **options)
    model = Predictor.load(gcbm_serve.export(run, tmp_path / "bundle"))
    image, features = table.with_name("0.png"), open_run(run).features
    dataset = load_dataset(table, open_run(run).index.settings.data, 0)
    trained = open_run(run).head.states(features(dataset.take(np.array([dataset.paths.index("0.png")]))))
    answer = model.predict(image, roi=[48, 0, 64, 32])
    np.testing.assert_allclose(model.explainer.state_of(answer.state), trained[0], atol=0.05)
    gcbm_serve.score(tmp_path / "bundle", table, tmp_path / "scores.jsonl", roi="box", box_format="xyxy")
    row = json.loads((tmp_path / "scores.jsonl").read_text().splitlines()[0])
    assert row["confidence"] == pytest.approx(answer.confidence, abs=1e-4)
