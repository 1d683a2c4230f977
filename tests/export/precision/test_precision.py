import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper

import gcbm_serve
from export.bundle.writing import sample_images
from export.graph import tracing
from export.precision import variants
from export.precision.int8 import Range, _keeping_sums
from export.qualification.backends import try_backend
from gcbm_serve import Predictor
from tests.nvidia.real import assert_builds, require
from training.runs.run import open_run


@pytest.fixture
def export(gcbm, tiny_run, tiny_encoder, tmp_path):
    """`gcbm export` of the tiny run, whose own images are gone."""
    run = tmp_path / "run"
    shutil.copytree(tiny_run, run, ignore=shutil.ignore_patterns("ledger.json"))
    index = json.loads((run / "run.json").read_text())
    del index["files"]["splits.json"]  # Like a packaged model, it lists none.
    (run / "run.json").write_text(json.dumps(index | {"data": None}))
    return lambda *flags, code=0: (
        gcbm("export", run, "--encoder", tiny_encoder, "--out", tmp_path / "out", *flags, code=code).err
    )


def operators_run(graph, tmp_path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 3, str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return [node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node]


def assert_suits_tensorrt(graph):
    model = onnx.load(graph)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    zeros = [weights[node.input[2]] for node in model.graph.node if node.op_type.endswith("uantizeLinear")]
    assert zeros
    assert all(zero.dtype == np.int8 and not zero.any() for zero in zeros)


def test_fp16_spares_norms_softmax_and_the_head(export, predictor, tmp_path):
    assert "synthetic" in export("--precision", "fp16")
    manifest = Predictor.load(tmp_path / "out").manifest
    assert (manifest.precision, manifest.model_id) == ("fp16", predictor.model_id)
    assert manifest.fidelity["model.onnx"].synthetic
    assert 0 < manifest.fidelity["model.onnx"].concept_drift < 0.005

    graph = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "out/model.onnx"), strict_mode=True).graph
    halves = {v.name for v in graph.value_info if v.type.tensor_type.elem_type == TensorProto.FLOAT16}
    in_half = [halves.intersection(node.input) and node.op_type != "Cast" for node in graph.node]
    operators = {node.op_type for node, half in zip(graph.node, in_half, strict=True) if half}
    assert operators >= {"Conv", "MatMul"}
    assert not operators & {"LayerNormalization", "Softmax"}
    end = next(at for at, node in enumerate(graph.node) if "encoder/features" in node.output)
    assert not any(in_half[end:])
    assert "IsNaN" not in {node.op_type for node in graph.node}


@pytest.mark.parametrize(("lean", "products"), [(False, 6), (True, 1)])
def test_int8_has_a_form_for_cpus_and_one_for_tensorrt(
    lean, products, export, sign_images, tmp_path, monkeypatch
):
    """In a lean ViT's last block, here its only one, one product reads all tokens. The rest stay in fp32."""
    if not lean:
        monkeypatch.setattr(tracing, "lean", lambda encoder, grid: encoder)
    flags = ["--check-images", 60, "--min-agreement", 0.8]  # A random encoder leaves many near ties.
    export("--precision", "int8", "--images", sign_images[0].parent, *flags)
    manifest = Predictor.load(tmp_path / "out").manifest
    assert set(manifest.fidelity) == {"model.onnx", "model.tensorrt.onnx"}
    assert all(
        (f.images, f.synthetic) == (60, False) and f.concept_drift > 0 for f in manifest.fidelity.values()
    )
    assert operators_run(tmp_path / "out/model.onnx", tmp_path).count("MatMulIntegerToFloat") == products
    assert_suits_tensorrt(tmp_path / "out/model.tensorrt.onnx")
    assert assert_builds(tmp_path / "out")["graph_sha256"] == manifest.files["model.tensorrt.onnx"]
    assert try_backend("openvino", tmp_path / "out", sign_images[0].parent).status == "passed"


def test_int8_convolutions(signs, tmp_path):
    import torch
    from transformers import ResNetConfig, ResNetModel

    torch.manual_seed(0)
    config = ResNetConfig(embedding_size=16, hidden_sizes=[16, 32], depths=[1, 1], layer_type="basic")
    ResNetModel(config).save_pretrained(tmp_path / "resnet")
    processor = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 32}}
    (tmp_path / "resnet/preprocessor_config.json").write_text(json.dumps(processor))
    run = gcbm_serve.train(
        signs, tmp_path / "run", model="cbm", encoder=f"hf:{tmp_path / 'resnet'}", epochs=5
    )
    bundle = gcbm_serve.export(run, tmp_path / "bundle", precision="int8", min_agreement=0.5)
    assert operators_run(bundle / "model.onnx", tmp_path).count("QLinearConv") == 5

    run = open_run(run)
    check, calibration = sample_images(run, 256, None, calibrate=True)
    assert len(check.pixels) == run.index.split_sizes["val"]
    assert not {image.tobytes() for image in check.pixels} & {image.tobytes() for image in calibration}
    assert_suits_tensorrt(bundle / "model.tensorrt.onnx")
    assert_builds(bundle)


def test_a_variant_that_strays_is_refused(export, sign_images, tmp_path, monkeypatch):
    def too_narrow(model, pixels):
        return {
            name: Range(low / 20, high / 20) for name, (low, high) in measure_ranges(model, pixels).items()
        }

    measure_ranges = variants.measure_ranges
    monkeypatch.setattr(variants, "measure_ranges", too_narrow)
    message = export("--precision", "int8", "--images", sign_images[0].parent, code=1)
    assert all(fault in message for fault in ("top-1 agreement is", "concept drift is", "override drift is"))
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_mistakes_name_their_cause(export, tmp_path):
    assert "int8 is calibrated and checked on real images" in export("--precision", "int8", code=2)
    assert "holds no image" in export("--precision", "int8", "--images", tmp_path / "run", code=2)
    assert "'fp32', 'fp16' or 'int8'" in export("--precision", "fp8", code=2)
    assert "less than or equal to 1" in export("--precision", "fp16", "--min-agreement", 95, code=2)
    assert "Add --precision" in export("--min-agreement", 0.9, code=2)


@pytest.mark.usefixtures("real_data")  # Like the tests on real data, it fetches DINOv2.
def test_the_full_birds_model_builds(tmp_path):
    require("tensorrt_rtx")
    index = assert_builds(gcbm_serve.export("birds", tmp_path / "birds", precision="fp16", check_images=2))
    assert index["inputs"]["pixels"]["shape"] == [-1, 224, 224, 3]


def test_a_kernel_keeps_its_sum_when_it_is_rounded():
    """To the nearest, each of these would be rounded down, and a flat region's answer be short by 3.6."""
    kernels = np.arange(18, dtype=np.float32).reshape(2, 1, 3, 3) - 9 + 0.4
    rounded = _keeping_sums(kernels, 64)
    assert (rounded == rounded.round()).all()
    assert np.abs(rounded - kernels).max() < 1
    np.testing.assert_allclose((rounded - kernels).sum((2, 3)), 0.4, atol=1e-4)
