import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import gcbm_serve
from export.bundle import writing as bundle_module
from export.graph.model import rule_of
from gcbm_serve import Predictor


@pytest.fixture(scope="module")
def bundle(exported):
    return exported("graph-cbm")


@pytest.fixture(scope="module")
def pixels(bundle, sign_images):
    return np.stack([Predictor.load(bundle).manifest.preprocessing(image) for image in sign_images[:3]])


def test_plain_onnx_runtime_can_intervene(bundle, pixels):
    model, head = (onnxruntime.InferenceSession(bundle / name) for name in ("model.onnx", "head.onnx"))
    outputs = ["class_logits", "concept_probs", "contributions", "bias"]
    weighed = ["trust_used", "answer_doubt", "class_logits_if_trusted"]
    assert [output.name for output in model.get_outputs()] == [*outputs, "state", *weighed]
    assert [output.name for output in head.get_outputs()] == [*outputs, *weighed]

    plain = model.run(None, {"pixels": pixels})
    for rows in (1, 3):
        override = np.full((rows, 13), -1, np.float32)
        for ours, omitted in zip(
            model.run(None, {"pixels": pixels, "concept_override": override}), plain, strict=True
        ):
            np.testing.assert_array_equal(ours, omitted)
        override[:, 0] = 0.25
        answers = model.run(None, {"pixels": pixels, "concept_override": override})
        state = answers.pop(4)
        np.testing.assert_array_equal(state, plain[4])
        np.testing.assert_allclose(answers[1][:, :4].sum(1), 1, atol=1e-6)
        for ours, again in zip(
            answers, head.run(None, {"state": state, "concept_override": override}), strict=True
        ):
            np.testing.assert_allclose(ours, again, atol=1e-5)
    np.testing.assert_allclose(plain[0].sum(1), 0, atol=1e-4)


def test_more_override_rows_than_images_is_an_error(bundle, pixels):
    model = onnxruntime.InferenceSession(bundle / "model.onnx")
    with pytest.raises(Exception, match="Reshape"):
        model.run(None, {"pixels": pixels[:1], "concept_override": np.zeros((3, 13), np.float32)})


def test_a_bundle_is_portable(bundle, tiny_encoder):
    assert sorted(path.name for path in bundle.iterdir()) == [
        "README.md",
        "example",
        "head.onnx",
        "ledger.json",
        "manifest.json",
        "model.onnx",
    ]
    for path in bundle.rglob("*.*"):
        for local in (sys.prefix, bundle.parent.parent, Path(gcbm_serve.__file__).parent.parent):
            assert str(local).encode() not in path.read_bytes(), path
    model = onnx.load(bundle / "model.onnx")
    assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (10, [("", 20)])
    assert [
        node.op_type for node in model.graph.node if "pixels" in node.input and node.op_type != "Shape"
    ] == ["Cast"]
    assert "Resize" not in {node.op_type for node in model.graph.node}


def test_without_its_images_a_run_is_checked_on_synthetic_ones(
    gcbm, frozen_run, tiny_encoder, frozen_predictor, tmp_path
):
    assert (
        "synthetic" in gcbm("export", frozen_run, "--out", tmp_path / "bundle", "--encoder", tiny_encoder).err
    )
    manifest = json.loads((tmp_path / "bundle/manifest.json").read_text())
    assert manifest["provenance"]["parity"]["synthetic"]
    assert manifest["model_id"] == frozen_predictor.model_id
    assert "--force" in gcbm("export", frozen_run, "--out", tmp_path / "bundle", code=2).err


@pytest.mark.parametrize("fault", ["head", "rule"])
def test_no_bundle_is_written_if_the_graphs_disagree_with_pytorch(fault, bundle, tmp_path, monkeypatch):
    def trace_another_head(run):
        run.model.head.bias[0] += 1
        traced = trace_head(run)
        run.model.head.bias[0] -= 1
        return traced

    def another_rule(head, model):
        """The fault shows only under overrides."""
        return rule_of(head, model.model_copy(update={"weighing": model.weighing.model_copy(update=changed)}))

    trace_head, changed = bundle_module.trace_head, {"to_class": 50}
    if fault == "head":
        monkeypatch.setattr(bundle_module, "trace_head", trace_another_head)
    else:
        monkeypatch.setattr("export.graph.model.rule_of", another_rule)
    with pytest.raises(gcbm_serve.ExportError, match="differs from PyTorch"):
        gcbm_serve.export(bundle.with_name("run"), tmp_path / "bundle")
    assert list(tmp_path.iterdir()) == []
