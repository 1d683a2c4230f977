"""`calibrate` and `export --force` change a bundle whole or not at all, and keep its targets."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import gcbm_serve
from gcbm_serve.bundle.opening import open_bundle
from tests.interrupting import full_disks, left_by_kills
from training.calibration.fit import Goals
from training.runs.run import open_run


@pytest.fixture
def bundle(exported, tmp_path):
    """A copy, with its run beside it."""
    return shutil.copytree(exported("graph-cbm").parent, tmp_path / "model") / "bundle"


def contents(bundle):
    open_bundle(bundle)
    return {path.relative_to(bundle): path.read_bytes() for path in bundle.rglob("*") if path.is_file()}


def targets(bundle):
    calibration = open_bundle(bundle).manifest.calibration
    sensitivities = {leaning.name: leaning.target_sensitivity for leaning in calibration.rule}
    return calibration.threshold.target_accuracy, sensitivities


@pytest.mark.parametrize("command", ["calibrate", "export"])
def test_a_kill_at_any_write_leaves_the_old_bundle_or_the_new_one(command, bundle, tmp_path):
    run = {
        "calibrate": lambda: gcbm_serve.calibrate(bundle, sensitivity="stop=0.9"),
        "export": lambda: gcbm_serve.export(bundle.with_name("run"), bundle, force=True),
    }[command]
    old = contents(bundle)
    found = [contents(copy / "bundle") for copy in left_by_kills(run, bundle.parent, tmp_path / "kills")]
    assert found == [old] * found.count(old) + [contents(bundle)] * (len(found) - found.count(old))
    assert 8 < found.count(old) < len(found)


def test_a_full_disk_at_any_write_leaves_the_old_bundle_or_the_new_one(bundle, tmp_path):
    original, found = shutil.copytree(bundle, tmp_path / "original"), []
    for _ in full_disks(lambda: gcbm_serve.calibrate(bundle, sensitivity="stop=0.9")):
        found.append(contents(bundle))
        shutil.copytree(original, bundle, dirs_exist_ok=True)
    assert targets(bundle) == (0.99, {"stop": 0.9})
    assert found.count(contents(original)) + found.count(contents(bundle)) == len(found)
    assert found.count(contents(original)) > 8


def test_two_calibrations_at_once_both_take_effect(bundle):
    (bundle / "notes.txt").write_text("mine")
    goals = [{"sensitivity": "stop=0.9"}, {"target_accuracy": 0.8}]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda goal: gcbm_serve.calibrate(bundle, **goal), goals))
    assert targets(bundle) == (0.8, {"stop": 0.9})
    assert (bundle / "notes.txt").read_text() == "mine"


def test_exporting_again_keeps_the_targets_and_the_reviewers(gcbm, bundle, signs):
    gcbm_serve.calibrate(bundle, target_accuracy=0.8, sensitivity="stop=0.9", answers=signs)
    before = open_bundle(bundle).manifest
    assert (
        "a sensitivity of 0.9 for stop"
        in gcbm("export", bundle.with_name("run"), "--out", bundle, "--force").err
    )
    after = open_bundle(bundle).manifest
    assert (after.calibration, after.weighing, after.metrics) == (
        before.calibration,
        before.weighing,
        before.metrics,
    )
    assert after.reviewers == before.reviewers != {}


def test_training_again_keeps_the_targets(bundle, signs, tiny_encoder):
    run = bundle.with_name("run")
    gcbm_serve.calibrate(run, target_accuracy=0.8, sensitivity="stop=0.9")
    gcbm_serve.train(signs, run, encoder=tiny_encoder, epochs=2, calibration_folds=0, force=True)
    calibration = open_run(run).index.calibration
    assert Goals.of(calibration) == Goals(0.8, {"stop": 0.9})
