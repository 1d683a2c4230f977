"""The real servers that the tests share, and a made-up bundle with 400 concepts and awkward names."""

import json
import os
import shutil
import socket
import sys
import time
from contextlib import ExitStack
from http.client import HTTPResponse
from pathlib import Path

import httpx
import numpy as np
import onnx
import psutil
import pytest
from onnx import numpy_helper
from PIL import Image

import gcbm_serve
from gcbm_serve.bundle import opening as bundle
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.records.calibration import UNCALIBRATED
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.weighing import Weighing
from gcbm_serve.system.entry_points import PACKAGES_ROOT
from gcbm_serve.system.local_server import local_server, serving
from gcbm_serve.system.storage import file_sha256

MARKUP = '<img src=x onerror="window.injected=1">'
_KEY = "open-sesame"
_SIZE = 8

# From a state, the concepts; from those that are overridden, a push along the edges; then a linear head.
_HEAD = """
    zero = Constant <value = float {0}> ()
    one = Constant <value = int64[1] {1}> ()
    own = MatMul(state, concept_weights)
    alone = Sigmoid(own)
    free = Less(concept_override, zero)
    given = Where(free, alone, concept_override)
    change = Sub(given, alone)
    push = MatMul(change, edge_weights)
    pushed = Add(own, push)
    spread = Sigmoid(pushed)
    concept_probs = Where(free, spread, concept_override)
    class_logits = Gemm <transB = 1> (concept_probs, class_weights)
    winner = ArgMax <axis = 1, keepdims = 0> (class_logits)
    weights = Gather(class_weights, winner)
    contributions = Mul(concept_probs, weights)
    total = ReduceSum <keepdims = 0> (contributions, one)
    bias = Mul(total, zero)
"""
_ENCODER = """
    floats = Cast <to = 1> (pixels)
    flat = Flatten(floats)
    state = MatMul(flat, encoder_weights)
"""


def write_wide_bundle(folder: Path) -> Path:
    """Random weights behind the real contract, but that exclusive groups don't sum to 1."""
    random = np.random.default_rng(0)
    names = [MARKUP, "=1+1", 'a "b", c', "__proto__", "-minus::+x", "-minus::@y", "-minus::plain"]
    names += [f"part_{k // 12}::value_{k % 12}" for k in range(400 - len(names))]
    schema = ConceptSchema.from_names(names, exclusive=["-minus", "part_0"])
    classes = [f"{MARKUP} class", "=cmd()", *(f"class {c}" for c in range(198))]
    edges = random.normal(0, 3, (400, 400)) * (random.random((400, 400)) < 0.01) * (1 - np.eye(400))
    weights = {
        "encoder_weights": random.normal(0, 3e-4, (_SIZE * _SIZE * 3, 16)),
        "concept_weights": random.normal(0, 1, (16, 400)),
        "edge_weights": edges,
        "class_weights": random.normal(0, 0.3, (200, 400)),
        "concept_override": -np.ones((1, 400)),
    }
    override = "float[R,400] concept_override"
    outputs = (
        "float[B,200] class_logits, float[B,400] concept_probs, float[B,400] contributions, float[B] bias"
    )
    graphs = {
        "head.onnx": f"(float[B,16] state, {override}) => ({outputs}) {{{_HEAD}}}",
        "model.onnx": f"(uint8[B,{_SIZE},{_SIZE},3] pixels, {override}) => ({outputs}, float[B,16] state) "
        f"{{{_ENCODER}{_HEAD}}}",
    }
    for name, text in graphs.items():
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> wide {text}')
        used = {key: value.astype(np.float32) for key, value in weights.items() if key in text}
        model.graph.initializer.extend(numpy_helper.from_array(value, key) for key, value in used.items())
        onnx.save(model, folder / name)
    manifest = Manifest(
        **schema.model_dump(),
        format_version=BUNDLE.format_version,
        calibration=UNCALIBRATED,
        baseline=(),
        weighing=Weighing(to_concepts=1),
        reviewers={},
        trust=1,
        places=None,
        plain_files={},
        model_id="0123456789abcdef",
        model="graph-cbm",
        classes=classes,
        edges=[
            {"source": names[s], "target": names[t], "weight": edges[s, t], "layer": 0}
            for s, t in np.argwhere(edges)
        ],
        encoder={"name": "random", "revision": "0"},
        preprocessing={"size": _SIZE, "resize": _SIZE, "mean": [0, 0, 0], "std": [1, 1, 1]},
        state_size=16,
        provenance={"created": "2026-01-01T00:00:00Z", "versions": {}, "settings": {}},
        files={name: file_sha256(folder / name) for name in graphs},
    )
    BUNDLE.write_index(folder, manifest)
    return folder


@pytest.fixture(scope="session")
def wide_bundle(tmp_path_factory):
    return write_wide_bundle(tmp_path_factory.mktemp("wide"))


@pytest.fixture(scope="session")
def server(tiny_bundle, tmp_path_factory):
    """`gcbm serve` as it comes, from a folder where the user has modules with the names of ours."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "training").mkdir()
    for module in ("service.py", "export.py", "training/__init__.py"):
        (folder / module).write_text("raise SystemExit('The user\\'s own module was imported.')")
    shutil.copytree(tiny_bundle, folder / "my bundle")
    with local_server("my bundle", cwd=folder) as running:
        yield running


@pytest.fixture(scope="session")
def frozen_server(frozen_bundle):
    """For tests of a bundle that was never calibrated."""
    with local_server(frozen_bundle) as running:
        yield running


@pytest.fixture(scope="session")
def api_key():
    return _KEY


@pytest.fixture(scope="session")
def strict_store(tmp_path_factory):
    return tmp_path_factory.mktemp("strict") / "feedback.sqlite"


@pytest.fixture(scope="session")
def strict_server(wide_bundle, strict_store):
    """The wide bundle behind an API key and tight limits. It keeps corrections, but not their images."""
    limits = {"BODY_BYTES": 200_000, "JSON_BYTES": 20_000, "PIXELS": 100_000, "IMAGES": 3, "QUEUE": 4}
    env = {f"GCBM_MAX_{name}": str(value) for name, value in limits.items()}
    env |= {"GCBM_FEEDBACK": str(strict_store)}
    with local_server(wide_bundle, env=env | {"GCBM_API_KEY": _KEY, "GCBM_UPLOAD_SECONDS": "300"}) as running:
        yield running


@pytest.fixture(scope="session")
def photos(sign_images, tmp_path_factory):
    """Sixty signs, one of them also as a TIFF file, a blank frame and a broken file."""
    folder = tmp_path_factory.mktemp("photos")
    for image in sign_images[:60]:
        shutil.copy(image, folder)
    Image.open(sign_images[0]).save(folder / "scan.tif")
    Image.new("RGB", (40, 30), "magenta").save(folder / "blank.png")
    (folder / "broken.jpg").write_text("not an image")
    return folder


@pytest.fixture(scope="session")
def scored(calibrated, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scored") / "out"
    gcbm_serve.score(calibrated, photos, folder / "scores.csv", keep_state=True)
    return folder


@pytest.fixture
def scores(scored, tmp_path):
    """A job of its own for each test, whose output lies apart from its images."""
    return shutil.copytree(scored, tmp_path / "out") / "scores.csv"


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("keeping") / "kept #1?.sqlite"


@pytest.fixture(scope="session")
def keeping_server(calibrated, store):
    """It keeps corrections and their images in `store`, which it knows by a relative path."""
    env = {"GCBM_FEEDBACK": store.name, "GCBM_FEEDBACK_IMAGES": "true"}
    with local_server(calibrated, env=env, cwd=store.parent) as running:
        yield running


@pytest.fixture(scope="session")
def example_server(tiny_bundle, tmp_path_factory):
    """`bentoml serve service:svc` with two workers and no `GCBM_MODEL`.

    Exporting `birds` takes long, so its place in the cache holds the tiny bundle, made over into a
    successor: it has another id, and `red_border` has become `rim`.
    """

    def export(run, folder):
        shutil.copytree(tiny_bundle, folder)
        manifest = json.loads((folder / "manifest.json").read_text().replace('"red_border"', '"rim"'))
        (folder / "manifest.json").write_text(json.dumps(manifest | {"model_id": "beef"}))

    home = tmp_path_factory.mktemp("example")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GCBM_CACHE", str(home / "cache"))
        patch.setattr(bundle, "_export_apart", export)
        bundle.open_bundle("birds")
    env = {"GCBM_CACHE": str(home / "cache"), "BENTOML_HOME": str(home)}
    env |= {"GCBM_WORKERS": "2"}
    # As a user starts it: with no telemetry switch. Any report goes to the log, and not out.
    env |= {"__BENTOML_DEBUG_USAGE": "True"}
    command = ["env", "-u", "BENTOML_DO_NOT_TRACK", sys.executable, "-m", "bentoml", "serve", "service:svc"]
    with serving(command, env=env, cwd=PACKAGES_ROOT) as running:
        yield running


@pytest.fixture(scope="session", autouse=True)
def no_inherited_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ.keys() - {"GCBM_CACHE", "GCBM_TEST_DATA"}:
            if name.startswith("GCBM_"):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def client(server):
    with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as connected:
        yield connected


@pytest.fixture(scope="session")
def strict_client(strict_server):
    headers = {"Authorization": f"Bearer {_KEY}".encode()}
    with httpx.Client(base_url=strict_server.url, headers=headers, timeout=120, trust_env=False) as connected:
        yield connected


@pytest.fixture(scope="session")
def image(sign_images):
    return sign_images[0].read_bytes()


@pytest.fixture(scope="session")
def refusal():
    """Check that a response is an error of the documented form, and give its message."""

    def check(response, status, code):
        assert response.status_code == status, response.text
        assert response.json().keys() == {"error"}
        assert response.json()["error"]["code"] == code
        return response.json()["error"]["message"]

    return check


class HeldRequest:
    """A /predict whose body is held back, so that a test decides how long it is in flight."""

    def __init__(self, connection, image):
        request = httpx.Request("POST", "http://localhost/predict", files={"image": image})
        self._connection, self._body = connection, request.read()
        headers = {**request.headers, "expect": "100-continue", "authorization": f"Bearer {_KEY}"}
        lines = ["POST /predict HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        connection.sendall("\r\n".join(lines).encode())
        # The server asks for the body only once it has admitted the request.
        go_on = b"HTTP/1.1 100 Continue\r\n\r\n"
        assert connection.recv(len(go_on), socket.MSG_WAITALL) == go_on

    def finish(self):
        self._connection.sendall(self._body)
        return self.response()

    def response(self):
        answer = HTTPResponse(self._connection)
        answer.begin()
        return httpx.Response(answer.status, content=answer.read())

    def abandon(self):
        self._connection.close()


@pytest.fixture
def hold_request(image):
    with ExitStack() as stack:
        yield lambda server: HeldRequest(
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=120)), image
        )


@pytest.fixture
def stops_gently(hold_request):
    """Check that after a signal a request in flight finishes, and that then everything stops."""

    def check(server, stop):
        assert "Warmed up" in server.log()
        workers, request = psutil.Process(server.pid).children(), hold_request(server)
        with socket.create_connection(("127.0.0.1", server.port), timeout=120) as idle:
            idle.sendall(b"GET /livez HTTP/1.1\r\nHost: localhost\r\n\r\n")
            idle.recv(1)
            server.process.send_signal(stop)
            while idle.recv(4096):  # The worker closes idle connections as it begins to stop.
                pass
        time.sleep(0.5)
        assert request.finish().status_code == 200
        assert server.process.wait(120) == 0
        assert not any(worker.is_running() for worker in workers)
        assert "Traceback" not in server.log()

    return check


@pytest.fixture(scope="session")
def keeper(keeping_server):
    with httpx.Client(base_url=keeping_server.url, timeout=120, trust_env=False) as connected:
        yield connected


@pytest.fixture
def job(calibrated, sign_images, tmp_path):
    """Score a folder with these names, each the sign of that number. Give the job, and its table."""

    def score(**numbers):
        (tmp_path / "images").mkdir()
        for name, number in numbers.items():
            shutil.copy(sign_images[number], tmp_path / f"images/{name}.jpg")
        gcbm_serve.score(calibrated, tmp_path / "images", tmp_path / "scores.csv", keep_state=True)
        return tmp_path / "scores.csv", tmp_path / "scores.corrections.csv"

    return score
