import os
import shutil
import signal
import subprocess
import sys

import httpx
import psutil
import pytest
from packaging.requirements import Requirement

from gcbm_serve import BackendError
from gcbm_serve.bundle.engines import ENGINE, BuildOptions, EngineIndex, Host
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.system.entry_points import PACKAGES_ROOT
from gcbm_serve.system.local_server import serving
from service.api.bento import ChosenBundle
from service.api.requirements import requirements

BENTOML = [sys.executable, "-m", "bentoml"]


def names(needed):
    return {Requirement(line).name for line in needed}


def add_engine(stage, library, version):
    host = Host(library=library, version=version, platform="Linux x86_64", gpu=None)
    index = EngineIndex(
        format_version=1, host=host, options=BuildOptions(), graph_sha256="", inputs={}, outputs={}, files={}
    )
    (folder := stage.graphs / "engines" / host.slug).mkdir(parents=True)
    ENGINE.write_index(folder, index)


def test_a_bento_holds_its_bundle_needs_no_torch_serves_and_stops(
    tiny_bundle, predictor, image, stops_gently, tmp_path
):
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
    needed = (bento / "env/python/requirements.txt").read_text().splitlines()
    assert len(needed) == len(set(needed))
    assert names(needed) & {"onnxruntime", "pillow", "pydicom", "torch"} == {
        "onnxruntime",
        "pillow",
        "pydicom",
    }
    assert {path.name for path in (bento / "src").iterdir()} == {"gcbm_serve", "service", "bentofile.yaml"}

    with serving([*BENTOML, "serve", "gcbm-serve:test"], env=env, cwd=tmp_path) as server:
        (worker,) = psutil.Process(server.pid).children()
        assert worker.cwd() == str(bento / "src")
        answer = httpx.post(f"{server.url}/predict", files={"image": image}, timeout=120).json()
        assert (answer["model_id"], answer["label"]) == (predictor.model_id, predictor.predict(image).label)
        assert httpx.get(f"{server.url}/ui/main.js", timeout=120).status_code == 200
        stops_gently(server, signal.SIGTERM)


def test_a_bento_never_falls_back_on_the_example(monkeypatch, capsys):
    monkeypatch.delenv("GCBM_MODEL", raising=False)
    with pytest.raises(SystemExit, match="2"):
        ChosenBundle().to_info()
    assert "A bento needs a model. Set GCBM_MODEL" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("backend", "runtimes"),
    [("auto", {"onnxruntime"}), ("cuda", {"onnxruntime-gpu"}), ("openvino", {"onnxruntime", "openvino"})],
)
def test_an_image_gets_one_onnx_runtime(tiny_bundle, backend, runtimes):
    needed = names(requirements(open_bundle(tiny_bundle), backend))
    assert needed & {"onnxruntime", "onnxruntime-gpu", "openvino", "tensorrt"} == runtimes


@pytest.mark.parametrize("library", ["tensorrt", "tensorrt_rtx"])
def test_an_image_gets_the_tensorrt_that_built_its_engines(cascade_bundle, library, tmp_path):
    bundle = open_bundle(shutil.copytree(cascade_bundle, tmp_path / "bundle"))
    for stage in bundle.stages():
        with pytest.raises(BackendError, match=r"needs an engine.*gcbm build-engine"):
            requirements(bundle, "tensorrt")
        add_engine(stage, library, "10.8.0.43")
    needed = requirements(bundle, "tensorrt")
    assert [line for line in needed if line.startswith("tensorrt")] == [
        f"{library.replace('_', '-')}==10.8.0.43"
    ]
    assert {"cuda-bindings", "onnxruntime"} <= names(needed)

    add_engine(bundle, library, "10.9.0.34")
    with pytest.raises(BackendError, match=r"one TensorRT.*10\.8\.0\.43.*10\.9\.0\.34"):
        requirements(bundle, "tensorrt")
