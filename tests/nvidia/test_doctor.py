import json
import sys

import pytest

from gcbm_serve.commands import diagnosis


def findings(gcbm, *args, code=0):
    return {
        f["subject"]: (f["status"], f["detail"])
        for f in json.loads(gcbm("doctor", *args, "--json", code=code).out)
    }


def test_what_is_merely_absent_is_no_fault(gcbm, tiny_bundle):
    found = findings(gcbm, tiny_bundle)
    assert [found[subject][0] for subject in ("ONNX Runtime", "train", "cpu backend")] == ["ok"] * 3
    assert found["tensorrt backend"][0] == "absent"
    assert "gcbm build-engine" in found["tensorrt backend"][1]


def test_both_onnx_runtimes_at_once(gcbm, tmp_path, monkeypatch):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
        (tmp_path / f"{name}-1.0.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    report = gcbm("doctor", code=1).out
    assert "both installed" in report
    assert 'pip uninstall -y onnxruntime onnxruntime-gpu && pip install ".[gpu]"' in report


def test_an_onnx_runtime_whose_files_are_gone(gcbm, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    status, detail = findings(gcbm, code=1)["ONNX Runtime"]
    assert (status, "pip uninstall" in detail) == ("broken", True)


@pytest.mark.parametrize(("version", "code", "words"), [("10.3.0", 0, "10.3.0"), ("8.6.2", 1, "too old")])
def test_a_fake_gpu_and_its_tensorrt(version, code, words, gcbm, fake_trt):
    fake_trt.__version__ = version
    found = findings(gcbm, code=code)
    assert found["GPU"] == ("ok", "Fake GPU (compute capability 8.7)")
    assert words in found["TensorRT"][1]


@pytest.mark.parametrize(
    ("driver", "cuda", "status"),
    [("570.86", "13.0", "broken"), ("570.86", "12.8", "ok"), ("580.65", "13.0", "ok")],
)
def test_a_fake_driver_against_the_wheels(driver, cuda, status, gcbm, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {driver}\n")
    (tmp_path / "nvidia-smi").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(diagnosis, "_CUDA_PACKAGES", ["wheel-for-cuda"])
    (tmp_path / "wheel_for_cuda-1.dist-info").mkdir()
    (tmp_path / "wheel_for_cuda-1.dist-info/METADATA").write_text(f"Name: wheel-for-cuda\nVersion: {cuda}\n")
    monkeypatch.syspath_prepend(tmp_path)
    found, detail = findings(gcbm, code=int(status == "broken"))["NVIDIA driver"]
    assert (found, "580" in detail) == (status, True)
