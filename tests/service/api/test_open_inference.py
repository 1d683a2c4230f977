"""The Open Inference Protocol, through NVIDIA's own client where it can send the request."""

import base64
import io
import json
from contextlib import closing

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from gcbm_serve import Predictor

INFER = "/v2/models/gcbm/infer"


def connect(server):
    return closing(triton.InferenceServerClient(f"127.0.0.1:{server.port}", network_timeout=120))


@pytest.fixture
def nvidia(keeping_server):
    with connect(keeping_server) as client:
        yield client


@pytest.fixture(scope="module")
def reference(calibrated):
    return Predictor.load(calibrated)


def tensors(binary=True, **arrays):
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, binary
        )
        for name, array in arrays.items()
    ]


def files(*contents):
    return np.array(contents, object)


def in_json(name, datatype, shape, data):
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def assert_answers(result, expected):
    labels = [label.decode() if isinstance(label, bytes) else label for label in result.as_numpy("label")]
    assert labels == [one.label for one in expected]
    concepts = [[concept.probability for concept in one.concepts] for one in expected]
    np.testing.assert_allclose(result.as_numpy("concept_probs"), concepts, atol=1e-3)
    np.testing.assert_allclose(
        result.as_numpy("class_probs").max(1), [e.confidence for e in expected], atol=1e-4
    )
    np.testing.assert_allclose(result.as_numpy("novelty"), [one.novelty for one in expected], atol=1e-4)
    np.testing.assert_allclose(result.as_numpy("trust_used"), [one.trust for one in expected], atol=1e-4)
    assert result.as_numpy("needs_review").tolist() == [one.needs_review for one in expected]


def test_health_and_metadata(nvidia, reference):
    assert nvidia.is_server_live()
    assert nvidia.is_server_ready()
    assert [nvidia.is_model_ready(*model) for model in (["gcbm"], ["gcbm_head", "1"], ["gcbm", "2"])] == [
        1,
        1,
        0,
    ]
    assert nvidia.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    metadata = nvidia.get_model_metadata("gcbm")
    assert {one["name"]: (one["datatype"], one["shape"]) for one in metadata["inputs"]} == {
        "image": ("BYTES", [-1]),
        "pixels": ("UINT8", [-1, 32, 32, 3]),
        "concept_override": ("FP32", [-1, len(reference.concepts)]),
        "trust": ("FP32", [-1]),
        "roi": ("FP32", [-1, 4]),
    }
    given = nvidia.infer("gcbm", tensors(pixels=np.zeros((2, 32, 32, 3), np.uint8))).get_response()["outputs"]
    assert [(one["name"], one["datatype"], [-1, *one["shape"][1:]]) for one in given] == [
        (one["name"], one["datatype"], one["shape"]) for one in metadata["outputs"]
    ]
    with pytest.raises(InferenceServerException, match="The models are gcbm and gcbm_head"):
        nvidia.get_model_metadata("other")


def test_fifty_photos_get_the_predictors_answers(nvidia, reference, sign_images):
    photos = sign_images[::4]
    assert len(photos) == 50
    for batch in (photos[:30], photos[30:]):
        result = nvidia.infer("gcbm", tensors(image=files(*(p.read_bytes() for p in batch))), request_id="r")
        assert_answers(result, reference.predict_batch(batch))
        assert result.get_response()["id"] == "r"


@pytest.mark.parametrize("binary", [True, False])
def test_every_way_to_send_an_image(nvidia, reference, image, binary):
    wanted = ("label", "concept_probs", "class_probs", "novelty", "trust_used", "needs_review")
    outputs = [triton.InferRequestedOutput(name, binary) for name in wanted]
    for given in (
        {"image": files(image if binary else base64.encodebytes(image))},
        {"image": np.asarray(Image.open(io.BytesIO(image)))[None]},
        {"pixels": reference.manifest.preprocessing(image)[None]},
    ):
        result = nvidia.infer("gcbm", tensors(binary, **given), outputs=outputs)
        assert_answers(result, [reference.predict(image)])
        assert [("data" in one) for one in result.get_response()["outputs"]] == [not binary] * len(wanted)


def test_a_body_that_waits_on_disk(nvidia, reference):
    photo = np.random.default_rng(0).integers(256, size=(700, 900, 3), dtype=np.uint8)
    Image.fromarray(photo).save(file := io.BytesIO(), "BMP")
    assert_answers(nvidia.infer("gcbm", tensors(image=files(file.getvalue()))), [reference.predict(photo)])


def test_overrides_for_all_for_each_and_on_the_head(nvidia, reference, sign_images):
    photos, override = sign_images[:2], np.full((2, len(reference.concepts)), -1, np.float32)
    override[0, reference.concepts.index("red_border")] = 0.9
    images, named = files(*(photo.read_bytes() for photo in photos)), {"red_border": 0.9}
    for_all = nvidia.infer("gcbm", tensors(image=images, concept_override=override[:1]))
    assert_answers(for_all, reference.predict_batch(photos, named))
    weighed, trusted = (reference.predict_batch(photos, [named, None], trust=one) for one in (None, 1))
    assert weighed[0].confidence != pytest.approx(trusted[0].confidence, abs=1e-3)
    assert_answers(nvidia.infer("gcbm", tensors(image=images, concept_override=override)), weighed)
    for trust in (0.4, "auto"):
        asked = nvidia.infer(
            "gcbm", tensors(image=images, concept_override=override), parameters={"trust": trust}
        )
        assert_answers(asked, reference.predict_batch(photos, [named, None], trust=trust))
    again = {"state": for_all.as_numpy("state"), "concept_override": override}
    maker = for_all.get_response()["parameters"]
    assert_answers(nvidia.infer("gcbm_head", tensors(**again), model_version="1", parameters=maker), weighed)
    assert_answers(nvidia.infer("gcbm_head", tensors(**again), parameters=maker | {"trust": 1}), trusted)
    each = tensors(state=again["state"][[0, 0]], concept_override=override[:1], trust=np.float32([[1], [-1]]))
    assert_answers(nvidia.infer("gcbm_head", each, parameters=maker), [trusted[0], weighed[0]])


@pytest.mark.parametrize(
    ("parameters", "status", "cause"),
    [({"model_id": "beef"}, "409", "another model"), ({}, "422", "model_id")],
)
def test_a_state_must_be_this_models(nvidia, parameters, status, cause):
    with pytest.raises(InferenceServerException, match=cause) as raised:
        nvidia.infer("gcbm_head", tensors(state=np.zeros((1, 32), np.float32)), parameters=parameters)
    assert raised.value.status() == status


def test_an_uncalibrated_model_has_no_novelty(frozen_server, image):
    with connect(frozen_server) as client:
        result = client.infer("gcbm", tensors(image=files(image)))
    assert result.as_numpy("novelty") is None
    assert result.as_numpy("needs_review").tolist() == [False]


PIXELS = in_json("pixels", "UINT8", [1, 32, 32, 3], [0] * 3072)


def overriding(*values, rows=1):
    row = [*values, *[-1] * (13 - len(values))]
    return {"inputs": [PIXELS, in_json("concept_override", "FP32", [rows, 13], [row] * rows)]}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "inputs: Field required"),
        ({"inputs": [PIXELS, PIXELS]}, "given twice"),
        ({"inputs": [PIXELS | {"name": "pixel"}]}, "The inputs are image, pixels, concept_override"),
        ({"inputs": [PIXELS, PIXELS | {"name": "image"}]}, "either image or pixels"),
        ({"inputs": [PIXELS | {"datatype": "FP32"}]}, "must be UINT8 [B, 32, 32, 3]"),
        ({"inputs": [PIXELS | {"shape": [0, 32, 32, 3], "data": []}]}, "with B from 1 up"),
        ({"inputs": [PIXELS | {"name": "image", "shape": [1, 2**70, 2, 3]}]}, "doesn't fill"),
        ({"inputs": [PIXELS | {"data": [0, [1]]}]}, "doesn't fill"),
        ({"inputs": [PIXELS | {"data": [256] * 3072}]}, "from 0 to 255"),
        ({"inputs": [PIXELS | {"data": [0.5] * 3072}]}, "from 0 to 255"),
        ({"inputs": [PIXELS | {"data": ["1"] * 3072}]}, "numbers only"),
        ({"inputs": [PIXELS | {"data": None}]}, "either data or a binary_data_size"),
        ({"inputs": [in_json("image", "BYTES", [1], ["file:///a.jpg"])]}, "fetches no URL"),
        ({"inputs": [in_json("image", "BYTES", [1], [7])]}, "in base64"),
        ({"inputs": [in_json("image", "BYTES", [2], ["AAAA"])]}, "doesn't fill"),
        ({"inputs": [in_json("image", "BYTES", [1], ["AAAA"])]}, "Image 1: Can't read"),
        ({"inputs": [PIXELS], "outputs": [{"name": "labels"}]}, "There is no output 'labels'"),
        (overriding(2), "'shape::circle' takes true, false or a number from 0 to 1"),
        (overriding(1, 1), "exclude each other"),
        (overriding(rows=2), "has 2 rows"),
        ({"inputs": [PIXELS, in_json("roi", "FP32", [1, 4], [0, 0, 1, 1])]}, "cut out already"),
        ({"inputs": [PIXELS, in_json("trust", "FP32", [1], [2])]}, "from 0 to 1"),
        ({"inputs": [PIXELS, in_json("trust", "FP32", [1], [1])], "parameters": {"trust": 1}}, "not as both"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_request_is_told_why(client, body, cause):
    response = client.post(INFER, json=body)
    assert response.status_code == 422
    assert cause in response.json()["error"]


def test_a_wrong_binary_part(client):
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": 6}}
    text = json.dumps({"inputs": [tensor]}).encode()
    for length, tail, status, cause in (
        (len(text), b"\2\0\0\0a", 400, "add up to"),
        (len(text), b"\7\0\0\0ab", 422, "doesn't fill"),
        (len(text) - 1, b"\2\0\0\0ab", 400, "Invalid JSON"),
        (-1, b"", 400, "Inference-Header-Content-Length is '-1'"),
    ):
        response = client.post(
            INFER, content=text + tail, headers={"Inference-Header-Content-Length": str(length)}
        )
        assert (response.status_code, cause in response.json()["error"]) == (status, True)


def test_a_state_that_no_image_gives(nvidia, reference):
    state = tensors(state=np.full((1, 32), np.nan, np.float32))
    with pytest.raises(InferenceServerException, match="that no image gives"):
        nvidia.infer("gcbm_head", state, parameters={"model_id": reference.model_id})


def test_the_key_and_the_limits_are_those_of_the_other_routes(strict_server, api_key, image, hold_request):
    key = {"Authorization": f"Bearer {api_key}"}

    def refused(status, cause, *contents, headers=key):
        with pytest.raises(InferenceServerException, match=cause) as raised:
            client.infer("gcbm", tensors(image=files(*contents)), headers=headers)
        assert raised.value.status() == str(status)

    with connect(strict_server) as client:
        assert client.is_server_ready()
        assert client.is_model_ready("gcbm")
        with pytest.raises(InferenceServerException, match="API key"):
            client.get_model_metadata("gcbm")
        refused(401, "API key", image, headers={})
        refused(422, "GCBM_MAX_IMAGES", *[image] * 4)
        refused(413, "GCBM_MAX_BODY_BYTES", bytes(210_000))
        Image.new("RGB", (400, 300)).save(large := io.BytesIO(), "PNG")
        refused(422, "Image 2: .* 100,000 pixels", image, large.getvalue())
        held = [hold_request(strict_server) for _ in range(2)]
        answer = client.infer("gcbm", tensors(image=files(*[image] * 3)), headers=key)
        assert len(answer.as_numpy("label")) == 3  # A stalled upload has no place in the queue.
        assert [request.finish().status_code for request in held] == [200, 200]
