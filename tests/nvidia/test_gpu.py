"""Everything that needs a real GPU: `pytest -m gpu`. Asked for like that, a missing library fails."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import gcbm_serve
from export.checks.fidelity import random_overrides
from export.targets.tensorrt.build import build
from gcbm_serve import Predictor
from gcbm_serve.backends.self_test import differences
from gcbm_serve.bundle.engines import BuildOptions
from tests.nvidia.variants import variant_of
from training.settings.families import MODELS

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_model_trained_on_cuda_exports_and_learns(fine_tune, signs, tiny_encoder, tmp_path):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run = gcbm_serve.train(signs, tmp_path / "run", encoder=tiny_encoder, epochs=30, fine_tune=fine_tune)
    assert torch.cuda.max_memory_allocated() > before
    manifest = Predictor.load(gcbm_serve.export(run, tmp_path / "bundle"), "cpu").manifest
    assert manifest.metrics["class_accuracy"] > 1.5 / len(manifest.classes)


@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
@pytest.mark.parametrize("model", MODELS)
def test_every_model_answers_as_on_the_cpu(model, backend, exported, sign_images, tmp_path):
    bundle = shutil.copytree(exported(model), tmp_path / "bundle")
    if backend == "tensorrt":
        build(bundle, BuildOptions(max_batch=6))
    gpu, cpu = Predictor.load(bundle, backend), Predictor.load(bundle, "cpu")
    pixels, rng = (
        np.stack([cpu.manifest.preprocessing(i) for i in sign_images[::10]]),
        np.random.default_rng(0),
    )
    cases = [
        (rng.permutation(pixels)[:size], random_overrides(cpu.manifest, rows, rng) if rows else None)
        for size in (1, 6, 2, 5, 3, 4, 20)
        for rows in (0, 1, size)
    ]
    with ThreadPoolExecutor(4) as pool:
        for case, found in zip(cases, pool.map(lambda case: gpu.run(*case), cases), strict=True):
            assert max(differences(found, cpu.run(*case), cpu.manifest).values()) < 2e-3


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_variants_engine_passes_its_check(precision, exported, sign_images, tmp_path, gcbm):
    bundle = variant_of(exported("graph-cbm"), tmp_path / "bundle", precision, sign_images)
    assert (
        "against ONNX Runtime: on 28" in gcbm("build-engine", bundle, "--images", sign_images[0].parent).err
    )
    assert Predictor.load(bundle).backend == "tensorrt"
