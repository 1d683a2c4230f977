"""Past a limit comes a refusal that names it, before the work is taken on."""

import asyncio
import io
import re
import time
from contextlib import closing
from http.client import HTTPConnection

import httpx
import psutil
from PIL import Image
from starlette.applications import Starlette
from starlette.responses import Response

from service.http.endpoints import Endpoint, Intake
from service.http.messages import BatchRequest, InterveneRequest, PredictRequest
from service.intake.settings import Limits
from tests.reviewing import running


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


def test_stalled_uploads_give_way(strict_server, strict_client, hold_request, refusal, image):
    first, *others = [hold_request(strict_server) for _ in range(4)]
    assert strict_client.post("/predict_batch", files=[("images", image)] * 3).status_code == 200
    assert "had stalled" in refusal(first.response(), 429, "busy")
    others.pop().abandon()
    assert [request.finish().status_code for request in others] == [200] * 2
    assert "Traceback" not in strict_server.log()


def test_the_images_of_a_client_that_hangs_up_are_not_encoded(server, client, image):
    def count(stage):
        return float(
            re.search(f'gcbm_stage_seconds_count{{stage="{stage}"}} (.*)', client.get("/metrics").text)[1]
        )

    client.post("/predict", content=image)
    decoded, encoded, slow = count("decode"), count("queue"), io.BytesIO()
    Image.new("1", (4000, 4000)).save(slow, "PNG")
    request = httpx.Request("POST", "/", files=[("images", slow.getvalue())] * 32)
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=120)) as connection:
        connection.request("POST", "/predict_batch", request.read(), dict(request.headers))
        while count("decode") == decoded:
            time.sleep(0.01)
    client.post("/predict", content=image).raise_for_status()  # It waits behind whatever is left.
    assert count("queue") - encoded < 24
    assert "Traceback" not in server.log()


def test_a_full_temporary_disk_is_named(server, client, refusal, image):
    (worker,) = psutil.Process(server.pid).children()
    limits, large = worker.rlimit(psutil.RLIMIT_FSIZE), image + bytes(3_000_000)
    worker.rlimit(psutil.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        for body in ({"files": {"image": large}}, {"content": large}):
            assert "TMPDIR" in refusal(client.post("/predict", **body), 503, "unavailable")
    finally:
        worker.rlimit(psutil.RLIMIT_FSIZE, limits)
    assert client.post("/predict", content=large).status_code == 200


def test_a_full_queue_turns_images_away_but_not_corrections(refusal, image):
    async def scenario():
        admitted, gate = asyncio.Semaphore(0), asyncio.Event()

        async def answer(asked):
            admitted.release()
            await (gate.wait() if isinstance(asked, BatchRequest) else asyncio.sleep(0))
            return Response()

        endpoints = [Endpoint("/images", answer, BatchRequest), Endpoint("/state", answer, InterveneRequest)]
        app = Starlette(routes=[each.route() for each in endpoints])
        app.state.intake = Intake(Limits(max_queue=4))
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(app), base_url="http://127.0.0.1"
        ) as client:

            def post(count):
                return asyncio.create_task(client.post("/images", files=[("images", image)] * count))

            held = [post(3)]
            await admitted.acquire()
            assert refusal(await post(2), 429, "busy")
            held.append(post(1))
            await admitted.acquire()
            turned_away = await post(1)
            assert "4 images" in refusal(turned_away, 429, "busy")
            assert turned_away.headers["Retry-After"] == "1"
            assert (await client.post("/state", json={"state": ""})).status_code == 200
            gate.set()
            assert [(await each).status_code for each in held] == [200] * 2
            assert (await post(4)).status_code == 200

    asyncio.run(scenario())


def test_a_stalled_upload_is_the_clients_fault(hold_request, refusal):
    app = Starlette(routes=[Endpoint("/predict", print, PredictRequest).route()])
    app.state.intake = Intake(Limits(upload_seconds=0.2))
    with running(app) as url:
        response = hold_request(httpx.URL(url)).response()
    assert "0.2 s to arrive (GCBM_UPLOAD_SECONDS)" in refusal(response, 408, "upload_timeout")
