"""`POST /feedback` on the real servers."""

import hashlib
import itertools
import json
import socket
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import datetime, timedelta, timezone

import bentoml
import httpx
import psutil
import pytest

from gcbm_serve import Predictor
from gcbm_serve.system.local_server import local_server, serving
from service.feedback.store import FeedbackStore


@pytest.fixture(scope="module")
def state(predictor, image):
    return predictor.predict(image).state


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def stored(store, image_sha256):
    with closing(sqlite3.connect(store)) as database:
        database.row_factory = sqlite3.Row
        return database.execute("SELECT * FROM corrections WHERE image_sha256 = ?", [image_sha256]).fetchall()


def test_gcbm_serve_keeps_corrections_and_images_by_default_and_says_where(tiny_bundle, image, tmp_path):
    with serving([sys.executable, "-m", "gcbm_serve", "serve", tiny_bundle], cwd=tmp_path) as server:
        httpx.post(f"{server.url}/feedback", files={"image": image}, data={"label": "stop"}, trust_env=False)
        assert f"Corrections and their images are kept in {tmp_path / 'feedback.sqlite'}" in server.log()
    assert dict(FeedbackStore(tmp_path / "feedback.sqlite").images([sha256(image)])) == {
        sha256(image): (".jpg", image)
    }


@pytest.mark.parametrize(
    "entry",
    [
        {"topic": "(class)", "value": "stpo"},
        {"topic": "(class)", "value": 0.5},
        {"topic": "(class)", "value": True},
        {"topic": "shape", "value": "star"},
        {"topic": "(point) shape", "value": {"x": 0.5}},
        {"topic": "(trust)", "value": 2},
        {"topic": "shape", "kind": "undo", "value": {"a": 1}},
        {"topic": "shape", "value": "circle", "seen": 10**9},
    ],
)
def test_a_bad_annotation_is_refused_with_all_that_came_with_it(entry, keeper, store, state):
    said = {
        "state": state,
        "image_sha256": "e" * 64,
        "annotations": [{"topic": "red_border", "value": 1}, entry],
    }
    assert keeper.post("/annotations", json=said).status_code == 422
    assert stored(store, "e" * 64) == []


def test_it_can_be_turned_off(client, refusal):
    assert "GCBM_FEEDBACK is not set" in refusal(client.post("/feedback", content=b"{"), 404, "feedback_off")
    assert client.get("/model").json()["feedback"] is False


def test_the_model_tells_its_threshold_and_spares_the_rest(keeper, strict_client, calibrated):
    info, calibration = (
        keeper.get("/model").json(),
        json.loads((calibrated / "manifest.json").read_text())["triage"],
    )
    assert (info["feedback"], info["review_threshold"]) == (True, calibration["threshold"])
    assert "triage" not in info
    assert strict_client.get("/model").json()["review_threshold"] is None


def test_a_correction_is_kept_with_its_image(keeper, store, calibrated, sign_images):
    predictor = Predictor.load(calibrated)
    content, overrides = sign_images[101].read_bytes(), {"shape": "triangle", "red_border": True}
    form = {"overrides": json.dumps(overrides), "label": "crossroads", "reviewer": "1984", "path": "a b.jpg"}
    answer = keeper.post("/feedback", files={"image": content}, data=form).json()

    (row,) = stored(store, sha256(content))
    assert (row["model_id"], row["reviewer"], row["label"]) == (predictor.model_id, "1984", "crossroads")
    assert (row["path"], json.loads(row["overrides"])) == ("a b.jpg", overrides)
    assert abs(datetime.now(timezone.utc) - datetime.fromisoformat(row["time"])) < timedelta(minutes=10)
    for name, expected in {"before": None, "after": overrides}.items():
        kept, prediction = json.loads(row[name]), predictor.predict(content, expected)
        assert (kept, kept["label"]) == (answer[name], prediction.label)
        probabilities = {concept.name: concept.probability for concept in prediction.concepts}
        assert kept["concepts"] == pytest.approx(probabilities, abs=1e-4)
    assert dict(FeedbackStore(store).images([sha256(content)])) == {sha256(content): (".jpg", content)}


def test_a_hash_stands_in_for_the_image_and_a_retry_adds_nothing(keeper, store, predictor, state):
    body = {"state": state, "image_sha256": "AB" * 32, "none_of_these": True, "before": {"label": "made up"}}
    first, again = (keeper.post("/feedback", json=body).json() for _ in range(2))
    assert first == again
    assert first["before"]["label"] == predictor.intervene(state, None).label
    assert [row["none_of_these"] for row in stored(store, "ab" * 32)] == [True]


def test_bentomls_own_client(keeping_server, store, sign_images, state):
    path = sign_images[102]
    with bentoml.SyncHTTPClient(keeping_server.url, timeout=120) as own:
        first = own.feedback(image=path, label="stop", overrides={"shape": "octagon"})
        own.feedback(state=state, image_sha256=first["image_sha256"], label="one way")
    assert [row["label"] for row in stored(store, sha256(path.read_bytes()))] == ["stop", "one way"]


def test_images_are_kept_only_when_asked_for(strict_client, strict_store, sign_images, refusal):
    content = sign_images[103].read_bytes()
    assert strict_client.post("/feedback", files={"image": content}, data={"label": "=cmd()"}).is_success
    assert len(stored(strict_store, sha256(content))) == 1
    assert list(FeedbackStore(strict_store).images([sha256(content)])) == []
    assert 'gcbm_stage_seconds_count{stage="feedback"}' in strict_client.get("/metrics").text
    assert refusal(strict_client.post("/feedback", files={"image": bytes(200_001)}), 413, "body_too_large")


@pytest.mark.parametrize(
    ("fields", "status", "code", "words"),
    [
        ({"label": "stpo"}, 422, "invalid_label", "Did you mean 'stop'"),
        ({"label": "stop", "none_of_these": True}, 422, "invalid_label", "not both"),
        ({"labl": "stop"}, 422, "invalid_request", "Did you mean 'label'"),
        ({"overrides": {"shape": "star"}}, 422, "invalid_override", "no value 'star'"),
        ({"image_sha256": None}, 422, "invalid_request", "Say which image"),
        ({"image_sha256": "../../a"}, 422, "invalid_request", "image_sha256"),
        ({"state": None}, 422, "invalid_request", "Say which image"),
        ({"state": "nonsense"}, 422, "invalid_state", "not a state"),
        ({"image": "a.jpg"}, 422, "invalid_request", "image"),
        ({"based_on": 7}, 409, "stale_decision", "decided on the image elsewhere"),
        ({"settles": {"(class)": 10**9}}, 422, "invalid_request", "revision that doesn't exist"),
        ({"reviewer": "a" * 201}, 422, "invalid_request", "reviewer"),
    ],
)
def test_a_bad_correction_is_refused(keeper, store, refusal, state, fields, status, code, words):
    response = keeper.post("/feedback", json={"state": state, "image_sha256": "c" * 64} | fields)
    assert words in refusal(response, status, code)
    assert stored(store, "c" * 64) == []


def test_bad_uploads_and_conflicts(keeper, refusal, predictor, image, state):
    def post(content, **form):
        return keeper.post("/feedback", files={"image": content}, data={"state": state} | form)

    assert refusal(post(b"<script>"), 422, "invalid_image")
    assert sha256(image) in refusal(post(image, image_sha256="c" * 64), 422, "invalid_request")
    assert refusal(post(image, state=state.replace(predictor.model_id, "abc")), 409, "model_mismatch")
    assert post(image, request_id="once", label="stop").is_success
    assert refusal(post(image, request_id="once", label="one way"), 409, "request_id_reused")


def test_a_store_that_cant_be_written_gives_no_acknowledgement(keeper, store, refusal, state):
    body = {"state": state, "image_sha256": "d" * 64, "label": "stop"}
    away = store.rename(store.with_name("away"))
    try:
        assert "was not saved" in refusal(keeper.post("/feedback", json=body), 503, "not_saved")
    finally:
        away.rename(store)
    assert keeper.post("/feedback", json=body).is_success
    assert len(stored(store, "d" * 64)) == 1


def has_ended(process):
    """In a container, nothing may be there to reap an orphan."""
    deadline = time.monotonic() + 60
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
    return True


def test_what_was_acknowledged_survives_a_kill_and_no_worker_keeps_the_port(tiny_bundle, tmp_path, state):
    file, numbers = tmp_path / "feedback.sqlite", itertools.count()
    acknowledged, enough = [], threading.Event()

    def send_until_it_dies(url):
        # A new connection for each request, so that every worker gets some.
        sender = httpx.Client(headers={"Connection": "close"}, timeout=120, trust_env=False)
        with sender, suppress(httpx.TransportError):
            for number in numbers:
                body = {"state": state, "image_sha256": f"{number:064}", "label": "stop"}
                acknowledged.append(sender.post(url, json=body).raise_for_status().json()["image_sha256"])
                if len(acknowledged) >= 100:
                    enough.set()

    with local_server(tiny_bundle, args=["--workers", "2"], env={"GCBM_FEEDBACK": str(file)}) as server:
        while server.log().count("Warmed up") < 2:
            assert server.process.poll() is None
            enough.wait(0.1)
        supervisor = psutil.Process(server.pid)
        killed, orphan = supervisor.children()
        with ThreadPoolExecutor(8) as pool:
            senders = [pool.submit(send_until_it_dies, f"{server.url}/feedback") for _ in range(8)]
            enough.wait(120)
            supervisor.kill()
            killed.kill()
            gone = has_ended(orphan)
            if not gone:
                orphan.kill()
        assert gone
        socket.create_server(("127.0.0.1", server.port)).close()
        assert [sender.exception() for sender in senders] == [None] * 8

    kept = [decision.image_sha256 for decision in FeedbackStore.for_writing(file).decisions()]
    assert len(acknowledged) >= 100
    assert set(acknowledged) <= set(kept)
    assert len(kept) == len(set(kept))
    with closing(sqlite3.connect(file)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
