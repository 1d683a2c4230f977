"""The installed package works, from a directory that has nothing to do with the checkout."""

import json
from pathlib import Path

import httpx
import pytest

from gcbm_serve.bundle.artifacts import packaged_runs
from gcbm_serve.system.local_server import serving
from tests.reviewing import reviewing

pytestmark = pytest.mark.release

ROOT = Path(__file__).parents[2]


@pytest.fixture
def namesakes():
    """The user's own modules, with the names of our packages."""
    Path("training").mkdir()
    for module in ("service.py", "export.py", "training/__init__.py"):
        Path(module).write_text("MINE = True")


def client_of(url):
    return httpx.Client(base_url=url, timeout=120, trust_env=False, follow_redirects=True)


def assert_serves_the_console(client, environment):
    console = environment.packages / "service/console"
    assert client.get("/ui").content == (console / "index.html").read_bytes()
    for file in set(console.rglob("*.*")) - set(console.glob("*.html")):
        assert client.get(f"/ui/{file.relative_to(console)}").content == file.read_bytes()


def test_nothing_comes_from_the_checkout(full):
    code = """
import json, sys
import export, gcbm_serve, service, training
print(json.dumps([sys.path, [package.__path__[0] for package in (export, gcbm_serve, service, training)]]))
"""
    search_path, packages = json.loads(full.python(code))
    assert {Path(package).parent for package in packages} == {full.packages}
    assert ROOT not in [Path(entry).resolve() for entry in search_path]


def test_the_cpu_extra_predicts_without_torch(bare, tiny_bundle, sign_images, predictor):
    installed = {path.name.partition("-")[0] for path in bare.packages.glob("*.dist-info")}
    assert installed & {"onnxruntime", "torch", "pyarrow", "bentoml", "ray"} == {"onnxruntime"}
    image = sign_images[1]
    answer = json.loads(bare.gcbm("predict", tiny_bundle, image, "--set", "shape=square", "--json"))
    assert answer["logit"] == pytest.approx(predictor.predict(image, {"shape": "square"}).logit, abs=1e-4)
    found = {one["subject"]: one["status"] for one in json.loads(bare.gcbm("doctor", tiny_bundle, "--json"))}
    assert [found[subject] for subject in ("train", "serve", "batch", "ray")] == ["absent"] * 4
    assert found["cpu backend"] == "ok"


@pytest.mark.usefixtures("namesakes")
def test_the_demo(full):
    assert "POST /intervene" in full.gcbm("demo")


def test_bentoml_serves_the_packaged_model_and_the_console(full, sign_images):
    command = [full.program("python"), "-m", "bentoml", "serve", "service:svc"]
    with serving(command) as server, client_of(server.url) as client:
        assert client.get("/model").json()["example"] == "birds"
        answer = client.post("/predict", files={"image": sign_images[1].read_bytes()})
        assert len(answer.json()["concepts"]) == 112
        assert_serves_the_console(client, full)
    for name in packaged_runs():
        assert str(full.packages) in full.gcbm("inspect", name)


@pytest.mark.usefixtures("namesakes")
def test_a_bento_gets_the_installed_code_and_none_of_the_users_files(full, tiny_bundle):
    assert full.gcbm("build-bento", tiny_bundle, "--backend", "cuda", "--version", "v1") == "gcbm-serve:v1\n"
    bento = Path("bentoml/bentos/gcbm-serve/v1")
    assert {path.name for path in (bento / "src").iterdir()} == {"gcbm_serve", "service", "bentofile.yaml"}
    for file in ("gcbm_serve/__init__.py", "service/api/app.py", "service/console/index.html"):
        assert (bento / "src" / file).read_bytes() == (full.packages / file).read_bytes()
    needed = (bento / "env/python/requirements.txt").read_text()
    assert all(name in needed for name in ("onnxruntime-gpu[cuda,cudnn]", "pillow", "pydicom"))
    assert '; sys_platform != "win32"' in needed  # Markers are left for the container to decide.
    assert "ARG GCBM_BACKEND=cuda" in (bento / "env/docker/Dockerfile").read_text()


@pytest.mark.usefixtures("namesakes")
def test_the_commands_work_beside_namesakes(full, signs, sign_images, tiny_encoder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ".")  # They now come before ours, as under `python -m gcbm_serve`.
    full.gcbm("train", signs, "--encoder", tiny_encoder, "--epochs", 10, "--out", "run")
    full.gcbm("export", "run", "--out", "bundle")
    full.gcbm("tune", "run", "--max-images", 40, "--minutes", 0.05, "--out", "tuned")
    full.gcbm("score", "bundle", sign_images[0].parent, "--out", "scores.csv")
    tag = full.gcbm("store", "tuned", "signs").strip()
    with serving([full.program("gcbm"), "serve", tag]) as server, client_of(server.url) as client:
        assert "label" in client.post("/predict", files={"image": sign_images[0].read_bytes()}).json()
    assert not Path("bentoml/prometheus_multiproc_dir").exists()  # Servers would share it.
    monkeypatch.setattr("sys.executable", full.program("python"))
    with reviewing("scores.csv", "--all") as (_, url), client_of(url.removesuffix("/ui")) as client:
        assert client.get("/model").json()["job"]["rows"] == len(sign_images)
        assert_serves_the_console(client, full)


@pytest.mark.usefixtures("namesakes")
def test_the_python_functions_work_beside_namesakes(full, signs, tiny_encoder):
    code = """
import sys
import export, service, training
import gcbm_serve

run = gcbm_serve.train(sys.argv[1], "run", config="blood-cells", encoder=sys.argv[2], epochs=10)
bundle = gcbm_serve.export(run, "bundle")
gcbm_serve.evaluate(run, out="report")
gcbm_serve.calibrate(bundle, sys.argv[1])
assert gcbm_serve.compare(run, run)["passed"]
assert gcbm_serve.score(bundle, sys.argv[1], "scores.parquet").passed

import export, service, training
assert export.MINE and service.MINE and training.MINE
"""
    full.python(code, signs, tiny_encoder)
    assert "image/svg+xml" in Path("report/report.html").read_text()
