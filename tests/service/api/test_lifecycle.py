"""Starting, running and stopping the real server."""

import json
import shutil
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest

from gcbm_serve import SettingsError
from gcbm_serve.options.service import ServeOptions
from gcbm_serve.system.entry_points import PACKAGES_ROOT
from gcbm_serve.system.local_server import ServerError, local_server, serving
from gcbm_serve.system.processes import usable_cores
from gcbm_serve.system.storage import file_sha256
from service.api.startup import prepare_workers
from service.commands.serve import serve
from service.intake.settings import ServiceSettings


def failure(start):
    with pytest.raises(ServerError, match="ended with code 2") as raised, start:
        pass
    log = str(raised.value).splitlines()[1:]
    assert len(log) == 1, log
    return log[0]


def test_a_wrong_model_stops_bentoml_serve(tmp_path):
    env = {"GCBM_MODEL": "no/such/bundle", "BENTOML_HOME": str(tmp_path)}
    command = [sys.executable, "-m", "bentoml", "serve", "service:svc"]
    assert "Error: 'no/such/bundle' is not a bundle" in failure(serving(command, env=env, cwd=PACKAGES_ROOT))


def test_a_bundle_that_only_fails_to_load_stops_gcbm_serve(tiny_bundle, tmp_path):
    bundle = shutil.copytree(tiny_bundle, tmp_path / "bundle")
    (bundle / "model.onnx").write_text("not a graph")
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["files"]["model.onnx"] = file_sha256(bundle / "model.onnx")
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    assert failure(local_server(bundle)).startswith("Error: ONNX Runtime can't load")


def test_a_store_that_cant_be_used_stops_the_start(monkeypatch, tmp_path):
    monkeypatch.setenv("GCBM_FEEDBACK", str(tmp_path / "unmounted/a.sqlite"))
    with pytest.raises(SettingsError, match=r"^GCBM_FEEDBACK is wrong\. .*there is no folder"):
        prepare_workers()


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(SettingsError, match=f"port {port}: Address already in use"):
            serve(ServeOptions(port=port))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("GCBM_MAX_QUEUE", "0"), ("GCBM_WORKERS", "two"), ("GCBM_API_KEY", " "), ("GCBM_MODEL", "")),
        *(("GCBM_FEEDBACK", ""), ("GCBM_FEEDBACK", " False"), ("GCBM_FEEDBACK_IMAGES", "true")),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(SettingsError, match=name):
        ServiceSettings.from_environment()


def test_a_setting_loses_its_padding(monkeypatch):
    for name, value in {"API_KEY": "secret\n", "FEEDBACK": " a.sqlite", "FEEDBACK_IMAGES": "true "}.items():
        monkeypatch.setenv(f"GCBM_{name}", value)
    settings = ServiceSettings.from_environment()
    assert (settings.api_key, str(settings.feedback), settings.feedback_images) == (
        "secret",
        "a.sqlite",
        True,
    )


def test_help_needs_no_bentoml():
    script = "import sys; sys.modules['bentoml'] = None; from gcbm_serve.commands.main import main; main()"
    run = subprocess.run([sys.executable, "-c", script, "serve", "--help"], capture_output=True, check=True)
    assert b"--workers" in run.stdout


def test_the_server_is_on_loopback_and_holds_no_torch(server):
    supervisor = psutil.Process(server.pid)
    (worker,) = supervisor.children()
    for process in (supervisor, worker):
        assert {connection.laddr.ip for connection in process.net_connections()} == {"127.0.0.1"}
        assert not [mapping.path for mapping in process.memory_maps() if "torch" in mapping.path]
    assert any("onnxruntime" in mapping.path for mapping in worker.memory_maps())


def test_bentoml_serve_sends_no_usage_report(example_server):
    assert "Starting production HTTP BentoServer" in example_server.log()
    assert "Tracking Payload" not in example_server.log()


def test_without_a_model_the_example_is_served_and_named(example_server):
    assert httpx.get(f"{example_server.url}/model", timeout=120).json()["example"] == "birds"
    assert "GCBM_MODEL is not set, so the model is the packaged example 'birds'" in example_server.log()


def test_workers_share_the_cores(example_server):
    info = httpx.get(f"{example_server.url}/model", timeout=120).json()
    assert len(psutil.Process(example_server.pid).children()) == info["workers"] == 2
    assert info["threads"] == max(1, usable_cores(physical=True) // 2)


def test_each_worker_gets_its_share_of_the_usable_cores(monkeypatch):
    monkeypatch.setattr("service.intake.settings.usable_cores", lambda physical: 6)
    assert [ServiceSettings(workers=n).threads_per_worker for n in (1, 2, 4, 8)] == [6, 3, 1, 1]


def test_after_ctrl_c_a_request_in_flight_finishes(tiny_bundle, stops_gently):
    """A bento's test sends SIGTERM, and that of the feedback store SIGKILL."""
    with local_server(tiny_bundle) as server:
        stops_gently(server, signal.SIGINT)
