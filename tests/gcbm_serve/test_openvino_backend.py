"""The openvino backend, against the cpu backend, on bundles of earlier releases."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from export.checks.fidelity import random_overrides
from gcbm_serve import BackendError, Predictor
from gcbm_serve.backends.openvino import OpenVinoBackend
from gcbm_serve.backends.self_test import differences
from gcbm_serve.bundle.opening import Bundle, open_bundle
from tests.nvidia.variants import variant_of


@pytest.mark.parametrize(
    ("kind", "precision", "tolerance"),
    [
        ("tiny_bundle", "fp32", 1e-4),
        ("frozen_bundle", "fp32", 1e-4),
        ("located", "fp32", 1e-4),
        ("tiny_bundle", "fp16", 0.02),
    ],
)
def test_it_gives_the_cpus_answers(kind, precision, tolerance, sign_images, tmp_path, request):
    bundle = request.getfixturevalue(kind)
    if precision != "fp32":
        bundle = variant_of(bundle, tmp_path / "Vögel 鳥", precision, sign_images)
    ours, cpu = (Predictor.load(bundle, name) for name in ("openvino", "cpu"))
    pixels = np.stack([cpu.manifest.preprocessing(image) for image in sign_images[::20]])[::2]
    for rows in (0, 1, 5):
        override = random_overrides(cpu.manifest, rows, np.random.default_rng(0)) if rows else None
        found, expected = (one.run(pixels, override) for one in (ours, cpu))
        assert found.named().keys() == expected.named().keys()
        assert max(differences(found, expected, cpu.manifest).values()) < tolerance


def test_threads_share_a_cascade(cascade_bundle, sign_images):
    model = Predictor.load(cascade_bundle, "openvino", threads=1)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(model.predict, sign_images[::4]))
    assert together == [model.predict(image) for image in sign_images[::4]]
    assert (model.backend, Predictor.load(cascade_bundle).backend) == ("openvino", "cpu")


def test_a_graph_that_it_cannot_load_is_named(tiny_bundle, tmp_path):
    (tmp_path / "head.onnx").write_bytes((tiny_bundle / "head.onnx").read_bytes())
    (tmp_path / "model.onnx").write_text("not a graph")
    with pytest.raises(BackendError, match=r"OpenVINO can't load .*model\.onnx"):
        OpenVinoBackend(Bundle(tmp_path, open_bundle(tiny_bundle).manifest))


def test_without_openvino_it_says_what_to_install(tiny_bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(BackendError, match=r'pip install "\.\[openvino\]"'):
        Predictor.load(tiny_bundle, "openvino")


def test_its_telemetry_is_never_imported(tiny_bundle, tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('reported')")  # It hides the real one.
    code = f"import gcbm_serve; print(gcbm_serve.Predictor.load({str(tiny_bundle)!r}, 'openvino').backend)"
    for program, said in ((code, "openvino"), ("import openvino", "reported")):
        done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
        assert (done.stdout + done.stderr).strip() == said


def test_a_signal_is_handled_after_models_have_come_and_gone(tiny_bundle):
    program = f"""
import gc, signal, gcbm_serve
models = [gcbm_serve.Predictor.load({str(tiny_bundle)!r}, "openvino") for _ in range(2)]
while models:
    del models[0]
    gc.collect()
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "handled\n"
