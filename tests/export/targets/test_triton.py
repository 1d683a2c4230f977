"""The model repository, against the rules of Triton's backend. tests/doors asks it through the ensemble."""

import numpy as np
import pytest

import gcbm_serve
from gcbm_serve import Predictor
from gcbm_serve.records.trust import trust_input
from tests.doors.triton import Repository


def test_both_models_batch_and_answer_as_the_bundle(exported, sign_images, tmp_path):
    predictor = Predictor.load(exported("graph-cbm"))
    repository = Repository(gcbm_serve.export(exported("graph-cbm"), triton=tmp_path))
    pixels = np.stack([predictor.manifest.preprocessing(image) for image in sign_images[::13]])
    override = np.random.default_rng(0).choice(np.float32([-1, 0.2]), (len(pixels), len(predictor.concepts)))
    expected = predictor.run(pixels, override, "auto")
    given = {"concept_override": override, "trust": trust_input("auto", len(pixels))}
    for model, source in (("gcbm", {"pixels": pixels}), ("gcbm_head", {"state": expected.state})):
        assert repository.configs[model].HasField("dynamic_batching")
        found = repository.infer(model, source | given)
        np.testing.assert_allclose(found["class_probs"], predictor.explainer.assess(expected)[0], atol=1e-4)


def test_a_gpu_computes_as_in_the_cuda_backend(tiny_bundle, tmp_path):
    config = Repository(gcbm_serve.export(tiny_bundle, triton=tmp_path)).configs["gcbm"]
    (cuda,) = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert (cuda.name, dict(cuda.parameters)) == ("cuda", {"use_tf32": "0"})
    assert config.parameters["cudnn_conv_algo_search"].string_value == "1"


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
    assert "Choose another folder" in gcbm("export", tiny_bundle, "--triton", tmp_path, "--force", code=2).err
    assert (tmp_path / theirs).read_text() == "theirs"
