"""Whatever changes a model, its card says what `gcbm evaluate` measures."""

import csv
import re
import shutil

import pytest

import gcbm_serve
from gcbm_serve import Predictor
from training.demo.signs import draw_dataset


def assert_agrees(model, data=None):
    card, metrics = (model / "README.md").read_text(), gcbm_serve.evaluate(model, data)
    printed = {
        name: [*map(float, numbers)]
        for name, *numbers in re.findall(
            r"^\| `(\w+)` \| (\S+) \| (\S+) to (\S+) \| (\d+) \|$", card, re.MULTILINE
        )
    }
    assert printed == {
        name: pytest.approx([*one.values()], abs=2e-3) for name, one in metrics["figures"].items()
    }
    assert printed["class_accuracy"][0] == pytest.approx(metrics["class_accuracy"], abs=1e-4)
    for one in metrics["per_class"]:
        assert f"| {one['name']} | {one['images']} | {one['sensitivity']:.1%} (" in card
    return card


@pytest.mark.parametrize("kind", ["run", "bundle"])
def test_a_target_renews_the_figures_and_keeps_what_the_maker_wrote(kind, tiny_bundle, signs, tmp_path):
    folder = shutil.copytree(tiny_bundle.with_name(kind), tmp_path / "alone")
    (folder / "README.md").write_text(before := assert_agrees(folder, signs) + "\n## Notes\n\nOurs, \\1.\n")
    said = gcbm_serve.calibrate(folder, sensitivity="stop=0.99", target_accuracy=0.3)
    after = assert_agrees(folder, signs)
    assert "find 99.0% of stop" in after
    assert after.partition("## Terms")[2] == before.partition("## Terms")[2]
    assert f"| stop | 4 | {said['rule'][0]['sensitivity']:.1%}" in after
    assert "| Testing, and nothing else | 40 | 40 |" in after


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_lower_precision_has_its_own_thresholds_and_figures(precision, tiny_run, predictor, tmp_path):
    bundle = gcbm_serve.export(tiny_run, tmp_path / "bundle", precision=precision, min_agreement=0)
    assert f"| Precision | {precision} |" in assert_agrees(bundle)
    own, original = Predictor.load(bundle).manifest, predictor.manifest
    assert own.temperature != original.temperature
    assert own.metrics["calibration_error"] != original.metrics["calibration_error"]


def test_a_tuned_bundle_has_its_own_figures(cascade_bundle):
    assert "## Tuning" in assert_agrees(cascade_bundle)


def test_a_variant_without_its_data_has_no_figures(frozen_run, tiny_encoder, tmp_path):
    bundle = gcbm_serve.export(frozen_run, tmp_path / "bundle", precision="fp16", encoder=tiny_encoder)
    card = (bundle / "README.md").read_text()
    assert ("has not been measured" in card, "`class_accuracy`" in card) == (True, False)


def test_the_card_gives_the_subgroups_that_it_is_asked_for(tiny_encoder, tmp_path):
    table = draw_dataset(tmp_path / "data", per_class=10)
    header, *rows = csv.reader(table.read_text().splitlines())
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([[*header, "site"], *([*row, "n|s"[n % 3]] for n, row in enumerate(rows))])
    options = {"encoder": tiny_encoder, "ignore_columns": "site", "epochs": 3, "calibration_folds": 0}
    with pytest.raises(gcbm_serve.DataError, match="no column 'sight'"):
        gcbm_serve.train(table, tmp_path / "run", card={"subgroups": ["sight"]}, **options)
    run = gcbm_serve.train(table, tmp_path / "run", card={"subgroups": ["site"]}, **options)
    gcbm_serve.calibrate(run, sensitivity="stop=0.9")
    for one in gcbm_serve.evaluate(run, by="site")["by"]["groups"]:
        name = one["name"].replace("|", r"\|")
        assert (
            f"| {name} | {one['images']} | {one['class_accuracy']:.1%} (" in (run / "README.md").read_text()
        )
