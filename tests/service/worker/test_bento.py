import os
import shutil
import subprocess
import sys

import httpx
import psutil

from gcbm_serve.entry_points import PACKAGES_ROOT
from gcbm_serve.system.local_server import serving
from service.settings import Settings
from service.worker.bento import container_image

BENTOML = [sys.executable, "-m", "bentoml"]


def test_a_bento_holds_its_bundle_needs_no_torch_and_serves(tiny_bundle, predictor, image, tmp_path):
    bundle = shutil.copytree(tiny_bundle, tmp_path / "chosen")
    env = {"BENTOML_HOME": str(tmp_path / "home")}
    build = subprocess.run(
        [*BENTOML, "build", "--version", "test"],
        cwd=PACKAGES_ROOT,
        env={**os.environ, **env, "GCBM_MODEL": str(bundle)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert build.returncode == 0, build.stderr
    shutil.rmtree(bundle)

    bento = tmp_path / "home/bentos/gcbm-serve/test"
    requirements = (bento / "env/python/requirements.txt").read_text()
    assert "onnxruntime" in requirements.split()
    assert "pillow" in requirements
    assert "torch" not in requirements
    assert {path.name for path in (bento / "src").iterdir()} == {"gcbm_serve", "service", "bentofile.yaml"}

    with serving([*BENTOML, "serve", "gcbm-serve:test"], env=env, cwd=tmp_path) as server:
        (worker,) = psutil.Process(server.pid).children()
        assert worker.cwd() == str(bento / "src")
        answer = httpx.post(f"{server.url}/predict", files={"image": image}, timeout=120).json()
        assert (answer["model_id"], answer["label"]) == (predictor.model_id, predictor.predict(image).label)
        assert httpx.get(f"{server.url}/ui/main.js", timeout=120).status_code == 200


def test_an_image_gets_one_onnx_runtime():
    assert container_image(Settings(backend="cuda")).python_requirements == "onnxruntime-gpu[cuda,cudnn]\n"
    assert container_image(Settings(backend="openvino")).python_requirements == "onnxruntime\nopenvino\n"
