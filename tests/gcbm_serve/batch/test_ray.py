"""No process imports Ray but those of on_ray.py, which have a network of their own."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from gcbm_serve import BackendError, SettingsError
from gcbm_serve.batch.execution.capacity import Capacity, check_address, plan_pool
from tests.gcbm_serve.batch.jobs import rows_of

UNSHARE = ["unshare", "--map-root-user", "--net"]


@pytest.fixture
def offline(tmp_path):
    """Run on_ray.py in a new network namespace, with a home of its own."""
    isolated = shutil.which("unshare") and subprocess.run([*UNSHARE, "true"]).returncode == 0
    if not (isolated and find_spec("ray")):
        pytest.skip("It needs Ray, and `unshare -rn` to work.")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    plugin = tmp_path / "plugins/flat-1.dist-info"  # How every worker comes to know flat://.
    plugin.mkdir(parents=True)
    (plugin / "METADATA").write_text("Name: flat\nVersion: 1\n")
    (plugin / "entry_points.txt").write_text(
        "[fsspec.specs]\nflat = tests.gcbm_serve.batch.stores:DeadlyStore\n"
    )

    def run(*arguments, **variables):
        with TemporaryDirectory(prefix="ray") as short, Path("ray.log").open("w") as log:  # For its sockets.
            variables |= {"HOME": str(tmp_path), "RAY_TMPDIR": short, "RAY_USAGE_STATS_ENABLED": "0"}
            variables["RAY_worker_niceness"] = "0"  # Or other tests would starve its workers.
            variables["PYTHONPATH"] = os.pathsep.join([str(plugin.parent), str(Path(__file__).parents[3])])
            command = [*UNSHARE, sys.executable, Path(__file__).with_name("on_ray.py"), *arguments]
            process = subprocess.Popen(
                command, env=os.environ | variables, stdout=log, stderr=log, start_new_session=True
            )
            try:
                process.wait(timeout=400)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode == 0, Path("ray.log").read_text()

    return run


def readers(log):
    """Each process that read an image, with the GPU that Ray gave it."""
    return dict(line.split()[:2] for line in Path(log).read_text().splitlines())


def test_a_job_on_ray_loses_a_worker_resumes_and_gives_the_local_rows(
    offline, score, tiny_bundle, sign_images, flat
):
    flat.pipe(
        {f"bucket/{path.name}": path.read_bytes() for path in sign_images} | {"bucket/0007.jpg": b"bad"}
    )
    Path("fixes.csv").write_text("path,colour\n0003.jpg,blue\n0190.jpg,red\n")
    offline(
        tiny_bundle,
        "flat://bucket",
        DEADLY_KEY="bucket/0070.jpg",
        READERS_LOG=str(Path("readers.log").resolve()),
    )
    report = json.loads(Path("report.json").read_text())
    first, second = readers("first.log"), readers("readers.log")
    assert Path("killed").read_text() in first
    assert str(report["driver"]) not in first | second
    assert set(first.values()) == {"-"}
    assert "0" in second.values()
    assert report["scored"] == 200 - 5 * 32
    score("flat://bucket", "local.parquet", overrides="fixes.csv")
    assert rows_of("out.parquet") == rows_of("local.parquet")


@pytest.mark.parametrize(
    ("backend", "actors", "threads", "pool"),
    [
        ("auto", None, None, Capacity(actors=5, cores=8, gpus=1)),
        ("cuda", 2, 4, Capacity(actors=2, cores=4, gpus=1)),
        ("cpu", None, None, Capacity(actors=52, cores=1, gpus=0)),
        ("openvino", None, None, Capacity(actors=52, cores=1, gpus=0)),
        ("cpu", None, 8, Capacity(actors=6, cores=8, gpus=0)),
    ],
)
def test_the_pool_fits_the_cluster(backend, actors, threads, pool):
    nodes = [{}, {"CPU": 4.0}, {"CPU": 32.0, "GPU": 4.0}, {"CPU": 16.0, "GPU": 1.0}]
    assert plan_pool(nodes, backend, actors, threads) == pool


def test_a_cluster_without_room_is_refused_unless_it_may_grow():
    with pytest.raises(BackendError, match="--actors"):
        plan_pool([{}], "auto", None, None)
    assert plan_pool([{}], "cuda", 3, None) == Capacity(actors=3, cores=1, gpus=1)


def test_a_wrong_address_is_refused_at_once():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(BackendError, match="refused"):
            check_address(f"127.0.0.1:{unheard.getsockname()[1]}")
    for address, advice in [("ray://127.0.0.1:10001", "Ray Client"), ("6379", "HOST:PORT")]:
        with pytest.raises(SettingsError, match=advice):
            check_address(address)


def test_a_missing_ray_is_named(gcbm, tiny_bundle, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "'ray' extra" in gcbm("score", tiny_bundle, photos, "--out", "out", "--ray", "auto", code=2).err
