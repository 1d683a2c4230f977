"""What would cost a worker much memory or time is refused, and the refusal names its limit."""

import io
import struct
import tracemalloc
import weakref

import numpy as np
import pytest
from PIL import Image

from gcbm_serve.errors import ImageError
from gcbm_serve.records.places import Places
from service.feedback.store import StoredImage
from service.http.bodies import Message
from service.http.infer_messages import InferRequest
from service.http.messages import BatchRequest
from service.http.tensors import Input, read_files, read_numbers
from service.intake.decoding import FULL_SIDE, Decoder
from service.intake.refusals import Refusal
from service.intake.settings import Limits
from service.intake.uploads import Clock, OutOfTime, Upload
from service.labelling import app as labelling
from service.review import app as review
from tests.gcbm_serve.images.test_declared import COLOURS, GREYS
from tests.gcbm_serve.images.test_decoding import FILES, PICTURE, png, saved

SAMPLES = FILES | {f"grey {name}": file for name, file in GREYS.items()} | COLOURS


@pytest.fixture
def decoder(predictor):
    return lambda **limits: Decoder(predictor.manifest.preprocessing, Limits(**limits))


def test_a_text_among_numbers_is_not_given_to_each():
    tensor = Input(name="state", datatype="FP32", shape=(1, 10_000), data=[*[0] * 9_999, "x" * 2_000])
    tracemalloc.start()
    try:
        with pytest.raises(Refusal, match="numbers only"):
            read_numbers(tensor, memoryview(b""))
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def descendants(kind):
    return {kind}.union(*map(descendants, kind.__subclasses__()))


def patient_containers(schema):
    """Those of a core schema that would collect an error for each element."""
    if isinstance(schema, dict):
        kind, inner = schema.get("type"), schema.get("items_schema", schema.get("values_schema"))
        if kind == "any":  # As under SkipValidation, which keeps the rest for the OpenAPI document.
            return
        is_open = kind in ("list", "set", "frozenset", "dict") or "variadic_item_index" in schema
        if is_open and inner != {"type": "any"} and not schema.get("fail_fast"):
            yield schema
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from patient_containers(part)


def test_every_message_stops_at_the_first_wrong_element():
    messages = descendants(Message)
    assert {labelling.GridAnswers, review.RowDismissal, InferRequest} < messages
    assert [each for each in messages if any(patient_containers(each.__pydantic_core_schema__))] == []


def test_lists_and_fields_have_limits(client, keeper, refusal, image, predictor):
    def refused(response, status=422, code="invalid_request"):
        return refusal(response, status, code)

    assert "10,000 rows (GCBM_MAX_ROWS)" in refused(client.post("/table", json={"rows": [{}] * 10_001}))
    query = dict.fromkeys(map(str, range(99)), "")
    assert "64 fields" in refused(client.post("/predict", content=image, params=query))
    assert "roi is far" in refused(
        client.post("/predict_batch", files={"images": image}, data={"roi": str([1] * 9999)})
    )
    halves = dict.fromkeys(("overrides", "locate"), f'"{"x" * 600_000}"')
    together = client.post("/predict", files={"image": image}, data=halves)
    assert "GCBM_MAX_JSON_BYTES" in refused(together, 413, "body_too_large")
    remark = {"state": predictor.predict(image).state, "image_sha256": "0" * 64}
    assert "topics" in refused(keeper.post("/feedback", json=remark | {"settles": dict.fromkeys(query, 0)}))


def test_a_batchs_maps_are_counted(predictor):
    model = predictor.manifest.model_copy(update={"places": Places(grid=10)})
    asked = BatchRequest.model_construct(images=[None] * 4, locate=["a", "b"])
    asked.check_maps(model, Limits(max_map_values=800))
    with pytest.raises(Refusal, match=r"800 values.*GCBM_MAX_MAP_VALUES"):
        asked.check_maps(model, Limits(max_map_values=799))


@pytest.mark.parametrize("kind", SAMPLES)
def test_an_upload_gives_pythons_pixels_and_can_be_kept(decoder, predictor, kind):
    file = SAMPLES[kind]
    expected = predictor.manifest.preprocessing(file)
    for source in (io.BytesIO(file), memoryview(file)):
        assert (decoder().framed(source)[0] == expected).all()
    assert StoredImage.of(file).content == file


def test_memory_is_judged_from_the_header_and_its_limit_can_be_raised(decoder):
    header = png(5000, 5000, 16, 6)
    with pytest.raises(ImageError, match=r"5000 x 5000 would take .* \(GCBM_MAX_DECODE_BYTES\)"):
        decoder().framed(header)
    with pytest.raises(ImageError, match="truncated"):
        decoder(max_decode_bytes=10**10).framed(header)


def test_the_users_own_files_have_no_limit_on_memory(predictor):
    with pytest.raises(ImageError, match="truncated"):
        Decoder(predictor.manifest.preprocessing).shown(png(5000, 5000, 16, 6), FULL_SIDE)


def claiming(jpeg, width, height):
    at = max(jpeg.find(b"\xff\xc0"), jpeg.find(b"\xff\xc2")) + 5
    return jpeg[:at] + struct.pack(">HH", height, width) + jpeg[at + 4 :]


def test_a_jpeg_of_50_megapixels_fits_unless_it_is_progressive(decoder):
    with pytest.raises(ImageError, match="truncated"):
        decoder().framed(claiming(FILES["jpeg"], 8192, 6144)[:-2])
    with pytest.raises(ImageError, match="GCBM_MAX_DECODE_BYTES"):
        decoder().framed(claiming(FILES["progressive jpeg"], 8192, 6144))


def test_files_of_countless_pieces_are_refused(decoder):
    jpeg, scans = FILES["jpeg"], FILES["progressive jpeg"]
    with pytest.raises(ImageError, match=r"10,000 pieces.*GCBM_MAX_DECODE_BYTES"):
        decoder(max_decode_bytes=10**7).framed(jpeg[:2] + b"\xff\xe5\0\2" * 10_000 + jpeg[2:])
    with pytest.raises(ImageError, match="110 scans, and the limit is 100"):
        decoder().framed(scans[:-2] + 100 * scans[scans.rindex(b"\xff\xda") : -2] + scans[-2:])
    with pytest.raises(ImageError, match="33 EXIF segments"):
        decoder().framed(jpeg[:2] + b"\xff\xe1\0\x08Exif\0\0" * 33 + jpeg[2:])
    with pytest.raises(ImageError, match="250,000 numbers"):
        decoder().framed(b"II*\0\x08\0\0\0\1\0" + struct.pack("<HHII", 273, 3, 10**7, 8))


def test_the_images_of_a_request_share_its_time(decoder):
    data = (struct.pack("<I", len(FILES["png"])) + FILES["png"]) * 2
    first, second = read_files(Input(name="image", datatype="BYTES", shape=(2,)), memoryview(data))
    decoder(work_seconds=1000).framed(first)
    assert second.clock.seconds > 0
    with pytest.raises(OutOfTime, match="GCBM_WORK_SECONDS"):
        decoder(work_seconds=1000).framed(Upload(FILES["png"], Clock(seconds=1000)))


def test_an_error_keeps_no_image(decoder, monkeypatch):
    kept, original = [], Image.Image.load
    monkeypatch.setattr(Image.Image, "load", lambda image: kept.append(weakref.ref(image)) or original(image))
    with pytest.raises(ImageError, match="mostly outside") as waiting:
        decoder().framed(FILES["png"], (900, 900, 999, 999))
    assert waiting.value.__traceback__ is not None
    assert {image() for image in kept} == {None}


def test_what_the_model_has_room_for_is_shown_smaller(decoder):
    file = saved(Image.new("1", (3000, 2000)), "PNG")
    assert (
        Image.open(io.BytesIO(decoder(max_decode_bytes=15_000_000).shown(file, FULL_SIDE)[0])).width == 1024
    )


def test_a_preview_has_no_seams(decoder):
    large = Image.effect_noise((1200, 900), 60).convert("RGB").resize((4200, 300))
    shown = Image.open(io.BytesIO(decoder().shown(saved(large, "BMP"), FULL_SIDE)[0]))
    assert np.abs(np.asarray(shown, int) - np.asarray(large.resize((4096, 293)))).max() <= 1
    assert Image.open(io.BytesIO(decoder().shown(saved(PICTURE, "BMP"), FULL_SIDE)[0])).size == PICTURE.size
