"""What leaves the network behind: the packed GPU check."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.release

ROOT = Path(__file__).parents[2]


def output_of(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_packed_gpu_check_passes_on_the_cpu(tiny_encoder):
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    output_of(
        sys.executable,
        ROOT / "scripts/pack_gpu_check.py",
        "--python",
        python,
        "--machine",
        os.uname().machine,
    )
    wheels = {name.partition("-")[0] for name in zipfile.ZipFile("gpu-check.pyz").namelist()}
    assert {"gcbm_serve", "pydantic", "onnxscript", "scikit_learn"} <= wheels
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
    table = output_of(sys.executable, "gpu-check.pyz", "--encoder", tiny_encoder, env=offline)
    assert "Nothing ran on a GPU" in table
    steps = json.loads(Path("qualification.json").read_text())["steps"]
    assert [step["status"] for step in steps if step["step"].endswith("doors")] == ["passed"] * 4
    timed = [step["step"] for step in steps if step["status"] == "passed" and step["timing"]]
    assert timed == [
        *("frozen fp32: PyTorch", "frozen fp32: cpu", "frozen fp32: openvino"),
        *("frozen fp16: cpu", "frozen fp16: openvino", "frozen int8: cpu", "frozen int8: openvino"),
        *("fine-tuned fp32: PyTorch", "fine-tuned fp32: cpu", "fine-tuned fp32: openvino"),
    ]
