"""Promise 2: what a release wrote opens, whole, in every later one. Never rewrite tests/formats."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import gcbm_serve
from gcbm_serve import Predictor
from gcbm_serve.artifacts import BUNDLE, RUN
from training.run import open_run

FORMATS = sorted((Path(__file__).parent.parent / "formats").iterdir())
FAMILIES = [run for folder in FORMATS for run in sorted((folder / "families").iterdir())]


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
    expected = json.loads((folder / "expected.json").read_text())
    for overrides, before in zip((None, expected["overrides"]), expected["predictions"], strict=True):
        state = before.pop("state")
        assert_holds(predictor.predict(folder / "sign.jpg", overrides).model_dump(), before)
        assert_holds(predictor.intervene(state, overrides).model_dump(), before)


def test_every_format_is_frozen():
    newest = max(RUN.format_version, BUNDLE.format_version)
    assert {int(folder.name) for folder in FORMATS} == set(range(1, newest + 1))


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_an_old_bundle_and_its_states_answer_as_before(folder):
    predictor = Predictor.load(folder / "bundle")
    assert_answers_as_before(predictor, folder)
    assert_holds(
        predictor.manifest.model_dump(mode="json"), json.loads((folder / "bundle/manifest.json").read_text())
    )


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_an_old_run_exports_to_the_same_answers_and_the_same_onnx_contract(folder, tiny_encoder, tmp_path):
    bundle = gcbm_serve.export(folder / "run", tmp_path / "bundle", encoder=tiny_encoder)
    assert_answers_as_before(Predictor.load(bundle), folder)
    for graph in ("model.onnx", "head.onnx"):
        old, new = (onnx.load(where / graph).graph for where in (folder / "bundle", bundle))
        assert list(new.input) == list(old.input)
        assert list(new.output)[: len(old.output)] == list(old.output)


@pytest.mark.parametrize("folder", FAMILIES, ids=lambda folder: f"{folder.parent.parent.name}-{folder.name}")
def test_an_old_run_of_each_family_answers_as_before(folder):
    run, expected = open_run(folder), np.load(folder / "expected.npz")
    features, override = (torch.from_numpy(expected[name]) for name in ("features", "override"))
    np.testing.assert_allclose(
        run.model(run.model.state(features), override)[0], expected["class_logits"], atol=1e-3
    )
    assert_holds(run.index.model_dump(mode="json"), json.loads((folder / "run.json").read_text()))
    assert {split: len(paths) for split, paths in run.splits().items()} == run.index.split_sizes
