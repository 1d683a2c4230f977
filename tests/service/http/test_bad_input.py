"""Whatever a client sends, it gets a 4xx that names the cause, and never a 500."""

import json
import pickle
import socket
import subprocess
import sys

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gcbm_serve.records.state import encode_state

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def state(predictor, image):
    return predictor.predict(image).state


@pytest.mark.parametrize(
    ("form", "code", "words"),
    [
        ({"overrides": '{"red_boarder": true}'}, "invalid_override", "Did you mean 'red_border'"),
        ({"overrides": '{"red_border": NaN}'}, "invalid_override", "from 0 to 1, not nan"),
        ({"overrides": '{"red_border": 2}'}, "invalid_override", "from 0 to 1, not 2"),
        ({"overrides": '{"shape": "star"}'}, "invalid_override", "has no value 'star'"),
        ({"overrides": "[1]"}, "invalid_override", "must map concept names"),
        ({"overrides": "{shape: circle}"}, "invalid_request", "overrides is not JSON"),
        ({"overrides": "[" * 100_000}, "invalid_request", "overrides is not JSON"),
        ({"override": "{}"}, "invalid_request", "Did you mean 'overrides'"),
        ({"suggest": "-1"}, "invalid_request", "suggest"),
        ({"top_k": "true"}, "invalid_request", "top_k"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_fields(client, refusal, image, form, code, words):
    assert words in refusal(client.post("/predict", files={"image": image}, data=form), 422, code)


def test_bad_uploads(client, refusal, image):
    def post(route, files, **form):
        return client.post(route, files=files, data=form)

    assert "empty" in refusal(post("/predict", {"image": b""}), 422, "invalid_image")
    assert "Can't read" in refusal(post("/predict", {"image": image[:900]}), 422, "invalid_image")
    assert "image: Field required" in refusal(post("/predict", {"photo": image}), 422, "invalid_request")
    assert "/predict_batch" in refusal(post("/predict", [("image", image)] * 2), 422, "invalid_request")
    assert "mean 'images'" in refusal(post("/predict_batch", {"image": image}), 422, "invalid_request")
    uneven = post("/predict_batch", {"images": image}, overrides="[null, null]")
    assert "1 images but 2 sets" in refusal(uneven, 422, "invalid_override")


def test_bad_states(client, refusal, predictor, state):
    def post(token):
        return client.post("/intervene", json={"state": token, "overrides": {"red_border": True}})

    size = predictor.manifest.state_size
    assert "not a state" in refusal(post("nonsense"), 422, "invalid_state")
    assert "cut short" in refusal(post(state[:-8]), 422, "invalid_state")
    assert "no image gives" in refusal(
        post(encode_state(np.full(size, np.nan), predictor.model_id)), 422, "invalid_state"
    )
    assert "another model" in refusal(post(encode_state(np.zeros(size), "abc")), 409, "model_mismatch")
    assert "state" in refusal(post(7), 422, "invalid_request")


@pytest.mark.parametrize(
    ("route", "kind", "body", "status", "code"),
    [
        ("/predict", "multipart/form-data", b"x", 400, "malformed_request"),
        ("/predict", "multipart/form-data; boundary=b", b"no parts", 400, "malformed_request"),
        ("/predict_batch", "image/jpeg", b"\xff\xd8", 415, "unsupported_media_type"),
        ("/predict", "application/json", b'{"image": "a.jpg"}', 415, "unsupported_media_type"),
        ("/intervene", "application/vnd.bentoml+pickle", pickle.dumps({}), 415, "unsupported_media_type"),
        ("/intervene", "application/json", b"{", 400, "malformed_request"),
        ("/intervene", "application/json", b'{"state": "\xff"}', 400, "malformed_request"),
        ("/intervene", "application/json", b'{"state": "\\ud800"}', 400, "malformed_request"),
        ("/intervene", "application/json", b"[]", 422, "invalid_request"),
        ("/intervene", "application/json", b"", 422, "invalid_request"),
    ],
)
def test_bad_bodies(client, refusal, route, kind, body, status, code):
    assert refusal(client.post(route, content=body, headers={"Content-Type": kind}), status, code)


def test_a_form_that_is_cut_short_is_not_half_answered(client, refusal, image):
    request = httpx.Request(
        "POST", "/", files=[("image", image), ("overrides", (None, '{"shape": "square"}'))]
    )
    body = request.read()
    headers = {"Content-Type": request.headers["Content-Type"]}
    response = client.post("/predict", content=body[: body.index(b"square")], headers=headers)
    assert "cut short" in refusal(response, 400, "malformed_request")


def test_wrong_routes(client, refusal):
    assert "'/predct'" in refusal(client.post("/predct"), 404, "not_found")
    assert refusal(client.get("/ui/%2e%2e/settings.py"), 404, "not_found")
    wrong_method = client.get("/predict")
    assert "GET" in refusal(wrong_method, 405, "method_not_allowed")
    assert wrong_method.headers["Allow"] == "POST"


@pytest.mark.parametrize(("route", "field"), [("/predict", "image"), ("/predict_batch", "images")])
def test_no_url_is_fetched_and_no_path_is_opened(client, refusal, sign_images, route, field):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = f"http://127.0.0.1:{bait.getsockname()[1]}/a.jpg"
        for text in (url, str(sign_images[0]), sign_images[0].as_uri()):
            response = client.post(route, files={field: (None, text)})
            assert "fetches no URL" in refusal(response, 422, "invalid_request")
            assert client.post(route, data={field: text}).status_code == 415
            assert "invalid_image" in client.post(route, files={field: (text, text.encode())}).text
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


@given(data=st.data())
def test_any_overrides_for_a_sound_state(client, predictor, state, data):
    names = st.sampled_from([*predictor.concepts, "shape", "colour"])
    overrides = data.draw(st.dictionaries(names, st.floats(0, 1) | JSON_VALUES, max_size=4) | JSON_VALUES)
    counts = data.draw(st.dictionaries(st.sampled_from(["suggest", "top_k"]), st.integers(-1, 10**30)))
    response = client.post(
        "/intervene", content=json.dumps({"state": state, "overrides": overrides, **counts})
    )
    assert response.status_code in (200, 422), response.text


@given(data=st.data())
def test_any_damage_to_a_form(client, image, data):
    kind = {"Content-Type": "multipart/form-data; boundary=b"}
    files = [("overrides", (None, "[{}]")), ("images", image)]
    body = bytearray(httpx.Request("POST", "/", headers=kind, files=files).read())
    start = data.draw(st.integers(0, 400) | st.integers(len(body) - 12, len(body)))
    body[start : start + data.draw(st.integers(0, 40))] = data.draw(st.binary(max_size=8))
    assert client.post("/predict_batch", content=bytes(body), headers=kind).status_code in (200, 400, 422)


def test_schemathesis_finds_no_fault(keeping_server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--seed", "0", "--max-examples", "10", "--phases", "coverage,fuzzing", "--checks", checks]
    options += ["--suppress-health-check", "all", "--request-timeout", "120"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{keeping_server.url}/docs.json", *options]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Tested: 20" in run.stdout
