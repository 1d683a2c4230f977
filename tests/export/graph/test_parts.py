"""A bundle's graphs are composed anew from the bundle alone, whichever release wrote it."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

from export.bundle.equipping import equip
from export.checks.fidelity import random_overrides
from export.checks.images import synthetic_sample
from export.graph import tracing
from export.graph.model import model_graph
from export.graph.parts import ModelParts
from gcbm_serve.backends import open_backend
from gcbm_serve.backends.head import Head
from gcbm_serve.backends.onnx_runtime import cpu_session, run_graph
from gcbm_serve.bundle.opening import Bundle, open_bundle
from gcbm_serve.decision.rule import Rule
from gcbm_serve.records.trust import trust_input
from training.runs.run import open_run

FROZEN = Path(__file__).parents[2] / "formats"


def equipped(bundle, folder):
    shutil.copytree(bundle.folder, folder, copy_function=os.link)
    return Bundle(folder, bundle.manifest.model_copy(update=equip(Bundle(folder, bundle.manifest))))


@pytest.mark.parametrize("sample", ["1", "2", "located/1", "tuned/1"])
def test_it_reads_images_as_before_and_gets_the_rule_and_the_old_files_stay(sample, tmp_path):
    old = open_bundle(shutil.copytree(FROZEN / sample / "bundle", tmp_path / "old"))
    new, manifest = equipped(old, tmp_path / "new"), old.manifest
    assert open_bundle(old.folder) == old
    pixels = synthetic_sample(manifest.preprocessing, 3).pixels
    override = random_overrides(manifest, 3, np.random.default_rng(0))
    before, rule = open_backend("cpu", old).run(pixels), Rule(manifest, Head(old.folder / "head.onnx"))
    head = cpu_session(new.folder / "head.onnx")
    for given, trust in ((None, 1), (override, 1), (override, 0.7), (override, "auto")):
        found, expected = open_backend("cpu", new).run(pixels, given, trust), rule.apply(before, given, trust)
        for name, array in found.named().items():
            np.testing.assert_allclose(array, getattr(expected, name), atol=1e-4)
        fed = {
            "concept_override": given,
            "trust": trust_input(trust),
            "explained_class": np.float32([2, -1, 0]),
        }
        asked = run_graph(head, {"state": found.state, **fed})
        logits = found.class_logits[range(3), [2, expected.labels[1], 0]]
        np.testing.assert_allclose(asked["contributions"].sum(1) + asked["bias"], logits, atol=1e-4)


def test_composing_a_new_bundle_again_gives_the_same_files(exported, tmp_path):
    bundle = open_bundle(shutil.copytree(exported("graph-cbm"), tmp_path / "first"))
    assert equipped(bundle, tmp_path / "again").manifest.files == bundle.manifest.files


def test_a_static_graph_holds_nothing_that_tensorrt_lacks(exported):
    bundle = open_bundle(exported("graph-cbm"))
    head, encoders = ModelParts.read(bundle)
    usual, static = (model_graph(encoders["model.onnx"], head, bundle.manifest, on) for on in (False, True))
    assert "If" in {node.op_type for node in usual.all_nodes()}
    assert not {"If", "Compress"} & {node.op_type for node in static}
    assert ir.DataType.DOUBLE not in {value.dtype for node in static for value in node.outputs}


def test_masks_that_hide_nothing_are_taken_out(exported, monkeypatch):
    run = open_run(exported("graph-cbm").with_name("run"))
    monkeypatch.setattr(tracing, "lean", lambda encoder, grid: encoder)
    encoder = tracing.trace_encoder(run.encoder(), run)
    assert not {"IsNaN", "Where"} & {node.op_type for node in encoder}
    (softmax,) = (node for node in encoder if node.op_type == "Softmax")
    assert softmax.predecessors()[0].op_type == "MatMul"
