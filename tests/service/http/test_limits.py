"""Past a limit comes a refusal that names it, before the work is taken on."""

import io
import time
from contextlib import closing
from http.client import HTTPConnection

import httpx
from PIL import Image


def test_model_states_the_limits(strict_client, api_key):
    response = strict_client.get("/model")
    assert response.json()["limits"].items() >= {"max_queue": 4, "max_pixels": 100_000}.items()
    assert api_key not in response.text


def test_a_declared_length_is_refused_before_the_body_is_sent(server, refusal):
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=120)) as connection:
        headers = {"Content-Type": "multipart/form-data; boundary=b", "Content-Length": str(10**12)}
        connection.request("POST", "/predict", headers=headers)
        answer = connection.getresponse()
        response = httpx.Response(answer.status, content=answer.read())
    assert "33,554,432 bytes (GCBM_MAX_BODY_BYTES)" in refusal(response, 413, "body_too_large")


def test_a_chunked_body_is_counted(strict_client, refusal):
    request = httpx.Request("POST", "/", files={"image": bytes(300_000)})
    headers = {"Content-Type": request.headers["Content-Type"]}
    response = strict_client.post("/predict", content=iter([request.read()]), headers=headers)
    assert response.request.headers["Transfer-Encoding"] == "chunked"
    assert "GCBM_MAX_BODY_BYTES" in refusal(response, 413, "body_too_large")


def test_json_has_a_smaller_limit(strict_client, refusal, image):
    text = " " * 30_000
    for response in (
        strict_client.post("/intervene", json={"state": text}),
        strict_client.post("/predict", files={"image": image}, data={"overrides": text}),
        strict_client.post("/predict", files={"image": image, "overrides": text.encode()}),
    ):
        assert "GCBM_MAX_JSON_BYTES" in refusal(response, 413, "body_too_large")


def test_pixels_are_counted_from_the_header(strict_client, refusal):
    file = io.BytesIO()
    Image.new("RGB", (400, 300)).save(file, "PNG")
    response = strict_client.post("/predict", files={"image": file.getvalue()[:60]})
    assert "limit of 100,000 pixels" in refusal(response, 422, "invalid_image")


def test_batch_length(strict_client, refusal, image):
    def post(count):
        return strict_client.post("/predict_batch", files=[("images", image)] * count)

    assert len(post(3).json()["results"]) == 3
    for count in (4, 20):
        assert "at most 3 images (GCBM_MAX_IMAGES)" in refusal(post(count), 422, "too_many_images")


def test_a_full_queue_turns_images_away_but_not_corrections(
    strict_server, strict_client, hold_request, refusal, image
):
    state = strict_client.post("/predict", files={"image": image}).json()["state"]
    held = [hold_request(strict_server) for _ in range(3)]
    assert refusal(strict_client.post("/predict_batch", files=[("images", image)] * 2), 429, "busy")
    held.append(hold_request(strict_server))

    turned_away = strict_client.post("/predict", files={"image": image})
    assert "4 images" in refusal(turned_away, 429, "busy")
    assert turned_away.headers["Retry-After"] == "1"
    assert strict_client.post("/intervene", json={"state": state}).status_code == 200
    assert strict_client.get("/readyz").status_code == 200

    assert [request.finish().status_code for request in held] == [200] * 4
    assert strict_client.post("/predict", files={"image": image}).status_code == 200


def test_a_client_that_hangs_up_frees_its_place(strict_server, strict_client, hold_request, image):
    for request in [hold_request(strict_server) for _ in range(4)]:
        request.abandon()
    deadline = time.monotonic() + 120
    while (response := strict_client.post("/predict_batch", files=[("images", image)] * 3)).is_error:
        assert response.status_code == 429
        assert time.monotonic() < deadline
    assert "Traceback" not in strict_server.log()


def test_a_stalled_upload_is_the_clients_fault(example_server, hold_request, refusal):
    response = hold_request(example_server).response()
    assert "GCBM_UPLOAD_SECONDS" in refusal(response, 408, "upload_timeout")
