"""The CUDA backend, on a real CPU session that fakes being on a GPU."""

import numpy as np
import onnxruntime
import pytest

from export.checks.fidelity import random_overrides
from gcbm_serve import BackendError, Predictor
from gcbm_serve.backends.self_test import differences
from tests.nvidia.fakes import CPU, CUDA


def test_bound_inputs_give_the_cpus_answers(predictor, pixels, tiny_bundle, fake_cuda, capsys):
    model = Predictor.load(tiny_bundle)
    assert (model.backend, capsys.readouterr().out) == ("cuda", "")
    for rows in (0, 1, 10):
        override = random_overrides(model.manifest, rows, np.random.default_rng(0)) if rows else None
        found, expected = (one.run(pixels[::2], override) for one in (model, predictor))
        assert max(differences(found, expected, model.manifest).values()) < 1e-5


def test_a_slide_to_the_cpu_is_caught(tiny_bundle, fake_cuda, capsys):
    fake_cuda.remove(CUDA)
    with pytest.raises(BackendError, match="can't start CUDA"):
        Predictor.load(tiny_bundle, "cuda")
    assert Predictor.load(tiny_bundle).backend == "cpu"
    assert "Not using the cuda backend" in capsys.readouterr().err


def test_the_cpu_build_says_what_to_install(tiny_bundle, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU])
    with pytest.raises(BackendError, match=r'pip install "\.\[gpu\]"'):
        Predictor.load(tiny_bundle, "cuda")
