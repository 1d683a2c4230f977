import shutil
import sys

import numpy as np
import onnxruntime
import pytest

from gcbm_serve.backends.tensorrt_library import load_tensorrt
from tests.nvidia.fakes import CPU, CUDA, FakeCudart, FakeTensorRt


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
def fake_cuda(monkeypatch):
    """Returns the providers that a session claims to have started."""
    started, bind_output = [CUDA, CPU], onnxruntime.IOBinding.bind_output

    class FakeSession(onnxruntime.InferenceSession):
        def __init__(self, graph, options, providers):
            super().__init__(graph, options, providers=[CPU])

        def get_providers(self):
            return started

    monkeypatch.setattr(onnxruntime, "InferenceSession", FakeSession)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Loading CUDA"), raising=False)
    monkeypatch.setattr(onnxruntime.IOBinding, "bind_output", lambda self, name, _: bind_output(self, name))
    return started


@pytest.fixture
def bundle(tiny_bundle, tmp_path):
    """A copy that engines may be written to."""
    return shutil.copytree(tiny_bundle, tmp_path / "my bundle")


@pytest.fixture(scope="session")
def pixels(predictor, sign_images):
    return np.stack([predictor.manifest.preprocessing(image) for image in sign_images[::10]])
