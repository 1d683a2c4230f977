"""What leaves Python or the network behind: the Node.js example, and the packed GPU check."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import gcbm_serve
from gcbm_serve import Predictor

pytestmark = pytest.mark.release

ROOT = Path(__file__).parents[2]


def output_of(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def awkward_copies(image):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.rotate(90, expand=True).save("turned.jpg", exif=exif)
    image.convert("L").save("grey.png")
    image.convert("P").save("palette.png")
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    image.save("transparent.png")
    return ["turned.jpg", "grey.png", "palette.png", "transparent.png"]


def test_node_answers_as_the_predictor(calibrated, sign_images):
    if not shutil.which("npm"):
        pytest.skip("It needs Node.js and npm.")
    shutil.copytree(ROOT / "examples/node", "node", ignore=shutil.ignore_patterns("node_modules"))
    output_of("npm", "install", "--no-audit", "--no-fund", "--no-update-notifier", cwd="node")
    graph = gcbm_serve.export(calibrated, portable="portable.onnx")
    photos = [*sign_images[:50], *awkward_copies(Image.open(sign_images[0]))]
    lines = output_of("node", "node/classify.mjs", graph, calibrated / "manifest.json", *photos).splitlines()
    for found, expected in zip(
        map(json.loads, lines), Predictor.load(calibrated).predict_batch(photos), strict=True
    ):
        assert (found["label"], found["needs_review"]) == (expected.label, expected.needs_review), found[
            "path"
        ]
        concepts = {concept.name: concept.probability for concept in expected.concepts}
        assert found["concepts"] == pytest.approx(concepts, abs=0.02), found["path"]
        assert np.isclose(found["novelty"], expected.novelty, atol=0.02)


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
    timed = [step["step"] for step in steps if step["status"] == "passed" and step["timing"]]
    assert timed == [
        *("frozen fp32: PyTorch", "frozen fp32: cpu", "frozen fp32: openvino"),
        *("frozen fp16: cpu", "frozen fp16: openvino", "frozen int8: cpu", "frozen int8: openvino"),
        *("fine-tuned fp32: PyTorch", "fine-tuned fp32: cpu", "fine-tuned fp32: openvino"),
    ]
