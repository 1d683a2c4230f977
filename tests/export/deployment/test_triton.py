"""The model repository, against Triton's own schema and the graphs as ONNX Runtime reports them."""

import numpy as np
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as schema

import gcbm_serve
from gcbm_serve import Predictor
from gcbm_serve.backends.onnx_runtime import cpu_session

TYPES = {"tensor(uint8)": schema.TYPE_UINT8, "tensor(float)": schema.TYPE_FP32}


def declared(tensors):
    return {
        one.name: (one.data_type, list(one.reshape.shape if one.HasField("reshape") else one.dims))
        for one in tensors
    }


def reported(values):
    assert all(isinstance(value.shape[0], str) for value in values), "Triton batches along the first axis."
    return {value.name: (TYPES[value.type], value.shape[1:]) for value in values}


@pytest.mark.parametrize("name", ["tiny_bundle", "cascade_bundle"])
def test_each_config_describes_its_graph_which_answers_as_the_bundle(
    name, request, sign_images, tmp_path, gcbm
):
    bundle, sessions = request.getfixturevalue(name), {}
    assert "not been tried on a Triton server" in gcbm("export", bundle, "--triton", tmp_path).out
    for model in tmp_path.iterdir():
        config = text_format.Parse((model / "config.pbtxt").read_text(), schema.ModelConfig())
        session = sessions[model.name] = cpu_session(model / "1/model.onnx")
        assert (config.backend, config.max_batch_size > 1) == ("onnxruntime", True)
        assert config.HasField("dynamic_batching")
        assert declared(one for one in config.input if not one.optional) == reported(session.get_inputs())
        optional = declared(one for one in config.input if one.optional)
        assert optional == reported(session.get_overridable_initializers())
        assert list(optional) == ["concept_override"]
        assert declared(config.output) == reported(session.get_outputs())

    predictor = Predictor.load(bundle)
    pixels = np.stack([predictor.manifest.preprocessing(image) for image in sign_images[::13]])
    override = np.random.default_rng(0).choice(np.float32([-1, 0.2]), (len(pixels), len(predictor.concepts)))
    expected = predictor.run(pixels, override)
    for model, source in (("gcbm", {"pixels": pixels}), ("gcbm_head", {"state": expected.state})):
        (logits,) = sessions[model].run(["class_logits"], source | {"concept_override": override})
        np.testing.assert_allclose(logits, expected.class_logits, atol=1e-4)


def test_a_run_needs_no_bundle_of_its_own(tiny_run, tiny_encoder, tmp_path):
    gcbm_serve.export(
        tiny_run, triton=tmp_path / "models", portable=tmp_path / "p.onnx", encoder=tiny_encoder
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["models", "p.onnx"]


@pytest.mark.parametrize("theirs", ["resnet/1/model.onnx", "gcbm/2/model.onnx", "gcbm/1/model.plan", "notes"])
def test_force_replaces_our_repository_and_nothing_else(theirs, tiny_bundle, tmp_path, gcbm):
    gcbm("export", tiny_bundle, "--triton", tmp_path)
    assert "--force" in gcbm("export", tiny_bundle, "--triton", tmp_path, code=2).err
    gcbm("export", tiny_bundle, "--triton", tmp_path, "--force")
    (tmp_path / theirs).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / theirs).write_text("theirs")
    assert "Write to a new folder" in gcbm("export", tiny_bundle, "--triton", tmp_path, "--force", code=2).err
    assert (tmp_path / theirs).read_text() == "theirs"
