import shutil
import sys

import numpy as np
import pytest

from gcbm_serve.backends.tensorrt_library import load_tensorrt
from tests.nvidia.fakes import FakeCudart, FakeTensorRt


@pytest.fixture
def fake_gpu(monkeypatch):
    gpu = FakeCudart()
    monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", gpu)
    yield gpu
    gpu.failing.clear()


@pytest.fixture
def fake_trt(monkeypatch, fake_gpu, tmp_path):
    trt = FakeTensorRt(fake_gpu)
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    monkeypatch.setenv("GCBM_CACHE", str(tmp_path / "cache"))
    load_tensorrt.cache_clear()
    yield trt
    load_tensorrt.cache_clear()


@pytest.fixture
def bundle(tiny_bundle, tmp_path):
    """A copy that engines may be written to."""
    return shutil.copytree(tiny_bundle, tmp_path / "my bundle")


@pytest.fixture(scope="session")
def pixels(predictor, sign_images):
    return np.stack([predictor.manifest.preprocessing(image) for image in sign_images[::10]])
