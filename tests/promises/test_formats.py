"""Promise 2: what a release wrote opens, whole, in every later one. Never rewrite tests/formats."""

import json
import re
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import onnx
import pytest
import torch

import gcbm_serve
from gcbm_serve import Predictor
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.engines import ENGINE, EngineIndex
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.commands.diagnosis import examine_bundle
from gcbm_serve.records.packed import Packed
from gcbm_serve.system.entry_points import PACKAGES_ROOT
from training.runs.run import open_run

FROZEN = Path(__file__).parent.parent / "formats"

IN_JSON = r'"format_version": *(\d+)'
STORED = {
    "gcbm_serve.bundle.artifacts:RUN": ("*/run/run.json", IN_JSON),
    "gcbm_serve.bundle.artifacts:BUNDLE": ("*/bundle/manifest.json", IN_JSON),
    "gcbm_serve.records.state:_VERSION": ("*/expected.json", r'"state": "v(\d+)\.'),
    "gcbm_serve.bundle.engines:ENGINE": ("engines/*/engine.json", IN_JSON),
    # The tests of their own packages open these.
    "gcbm_serve.batch.store.record:FORMAT_VERSION": ("jobs/**/job.json", IN_JSON),
    "service.feedback.formats:FORMAT_VERSION": ("feedback/*/store.sql", r"user_version *= *(\d+)"),
}
"""Where each format's version is set, its frozen samples, and how one of them gives its version."""

UNPROMISED = {"training.features.cache:_VERSION", "export.graph.composing:IR_VERSION"}
"""A cache fills itself again, and ONNX's format is not ours."""


def frozen(pattern):
    """Run a test on each folder that holds `pattern`'s last part."""
    folders = [path.parent for path in sorted(FROZEN.glob(pattern))]
    assert folders, pattern
    return pytest.mark.parametrize(
        "folder", folders, ids=lambda folder: folder.relative_to(FROZEN).as_posix()
    )


def assert_holds(found, expected):
    """`found` has all that `expected` has, and may have more fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == (pytest.approx(expected, abs=1e-3) if isinstance(expected, float) else expected)


def assert_answers_as_before(predictor, folder):
    """Before bundle 4, answers were weighed by another rule, and the pulls were the head's weights."""
    expected = json.loads((folder / "expected.json").read_text())
    has_the_rule = json.loads((folder / "bundle/manifest.json").read_text())["format_version"] >= 4
    for overrides, before in zip((None, expected["overrides"]), expected["predictions"], strict=True):
        state = before.pop("state")
        if not has_the_rule:
            before = apart_from_the_rule(before, is_corrected=bool(overrides))
        predicted, resumed = (
            predictor.predict(folder / "sign.jpg", overrides),
            predictor.intervene(state, overrides),
        )
        assert_holds(predicted.model_dump(), before)
        assert_holds(resumed.model_dump(), before)
        assert (resumed.label, resumed.logit) == (predicted.label, pytest.approx(predicted.logit, abs=1e-3))


def apart_from_the_rule(prediction, is_corrected):
    concepts = [
        {
            key: one[key]
            for key in ("name", "overridden", "probability")[: 3 - (is_corrected > one["overridden"])]
        }
        for one in prediction["concepts"]
    ]
    kept = {"model_id", "novelty"} if is_corrected else prediction.keys() - {"bias", "trust"}
    return {key: value for key, value in prediction.items() if key in kept} | {"concepts": concepts}


def assert_read_whole(index, file):
    """Only the format's number, the old rule's weighing, changed names and what was null may differ."""
    stored = {name: value for name, value in json.loads(file.read_text()).items() if value is not None}
    del stored["format_version"]
    if (
        "reviewers" not in stored
        and (weighing := stored.pop("weighing", None))
        and stored.get("weighs", True)
    ):
        shares = Packed.model_validate(weighing["shares"]).unpack().sum(1)  # Of a class's several profiles.
        np.testing.assert_allclose(index.weighing.shares.unpack(), shares, rtol=0.01)
        assert bool(index.reviewers) == bool(weighing.get("descriptions"))
    stored.pop("weighs", None)
    if "suited" in stored:
        stored["small_data_defaults"] = stored.pop("suited")
    (stored.get("preprocessing") or {}).pop("declared", None)  # Every model now reads images in that way.
    assert_holds(index.model_dump(mode="json"), stored)


def test_every_stored_format_is_known():
    definition = re.compile(r"^(\w+(?= = Kind\()|\w*VERSION(?=(?::.*)? = [\dl]))", re.MULTILINE)
    found = {
        f"{'.'.join(file.relative_to(PACKAGES_ROOT).with_suffix('').parts)}:{name}"
        for package in ("gcbm_serve", "training", "export", "service")
        for file in (PACKAGES_ROOT / package).rglob("*.py")
        for name in definition.findall(file.read_text(encoding="utf-8"))
    }
    assert found == STORED.keys() | UNPROMISED, "Freeze a sample of it, and name that in STORED."


@pytest.mark.parametrize("stored", STORED)
def test_every_version_is_frozen(stored):
    (samples, version), today = STORED[stored], resolve_name(stored)
    found = {
        int(re.search(version, sample.read_text(encoding="utf-8"))[1]) for sample in FROZEN.glob(samples)
    }
    assert found == set(range(1, getattr(today, "format_version", today) + 1))


def test_every_part_of_a_manifest_is_frozen():
    manifests = [json.loads(file.read_text()) for file in FROZEN.glob("**/manifest.json")]
    filled = {name for manifest in manifests for name, value in manifest.items() if value}
    assert {field.alias or name for name, field in Manifest.model_fields.items()} - filled == set()


@frozen("**/bundle")
def test_an_old_bundle_and_its_states_answer_as_before(folder):
    predictor = Predictor.load(folder / "bundle")
    assert_answers_as_before(predictor, folder)
    assert_read_whole(predictor.manifest, folder / "bundle/manifest.json")


@frozen("*/run")
def test_an_old_run_exports_to_the_same_answers_and_the_same_onnx_contract(folder, tiny_encoder, tmp_path):
    bundle = gcbm_serve.export(folder / "run", tmp_path / "bundle", encoder=tiny_encoder)
    assert_answers_as_before(Predictor.load(bundle), folder)
    for graph in ("model.onnx", "head.onnx"):
        old, new = (onnx.load(where / graph).graph for where in (folder / "bundle", bundle))
        assert list(new.input)[: len(old.input)] == list(old.input)
        assert {one.name for one in new.input[len(old.input) :]} <= {one.name for one in new.initializer}
        assert list(new.output)[: len(old.output)] == list(old.output)


@frozen("engines/*/engine.json")
def test_an_old_engine_is_described_as_before(folder):
    """The engine itself is NVIDIA's format, and runs only where it was built."""
    assert_read_whole(ENGINE.read_index(folder, EngineIndex), folder / "engine.json")


@frozen("*/families/*/run.json")
def test_an_old_run_of_each_family_answers_as_before(folder):
    run, expected = open_run(folder), np.load(folder / "expected.npz")
    class_logits, _ = run.model(run.model.state(torch.from_numpy(expected["features"])))
    uncorrected = (expected["override"] < 0).all(1) if "override" in expected else slice(None)
    np.testing.assert_allclose(class_logits[uncorrected], expected["class_logits"][uncorrected], atol=1e-3)
    assert_read_whole(run.index, folder / "run.json")
    assert {split: len(paths) for split, paths in run.splits().items()} == run.index.split_sizes


@frozen("**/manifest.json")
def test_an_old_manifest_is_read_whole(folder):
    """An int8 bundle's answers vary a little with the processor, so only its manifest is frozen."""
    assert_read_whole(BUNDLE.read_index(folder, Manifest), folder / "manifest.json")


@frozen("**/bundle/example")
def test_an_old_test_image_gives_what_its_bundle_expects(folder):
    findings = {finding.subject: finding for finding in examine_bundle(open_bundle(folder))}
    assert "preprocessing" not in findings
    assert findings["cpu backend"].status == "ok"
    assert "On the test image" in findings["cpu backend"].detail
