"""For each route that takes a body, the requests within the limits that cost the most."""

import json
import struct
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from benchmarks.limits import files
from benchmarks.limits.files import LIMITS
from benchmarks.limits.wide import CLASSES, CONCEPTS, NAMES
from gcbm_serve.bundle.manifest import Manifest
from service.http.tensors import JSON_LENGTH

_ROOM = LIMITS.max_json_bytes - 60_000
_MANY = LIMITS.max_images
_HASH = "0" * 64


class Case(NamedTuple):
    route: str
    name: str
    request: dict[str, Any]
    """As httpx takes it."""
    is_answered: bool = False
    """Whether a refusal would be a fault."""


def _text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _most(element: object) -> list[object]:
    """As many as a JSON body holds."""
    return [element] * (_ROOM // (len(_text(element)) + 1))


def _most_keys(value: object) -> dict[str, object]:
    return {str(key): value for key in range(_ROOM // (len(_text(value)) + 10))}


def _json(route: str, name: str, is_answered: bool = False, **fields: object) -> Case:
    return Case(route, name, {"content": _text(fields)}, is_answered)


def _form(route: str, name: str, images: list[bytes], is_answered: bool = False, **fields: object) -> Case:
    field = "images" if route == "/predict_batch" else "image"
    data = {key: value if isinstance(value, str) else _text(value) for key, value in fields.items()}
    return Case(route, name, {"files": [(field, image) for image in images], "data": data}, is_answered)


def _binary(name: str, datatype: str, shape: list[int], data: bytes, is_answered: bool = False) -> Case:
    tensor = {"name": "image", "datatype": datatype, "shape": shape}
    head = _text({"inputs": [tensor | {"parameters": {"binary_data_size": len(data)}}]}).encode()
    request = {"content": head + data, "headers": {JSON_LENGTH: str(len(head))}}
    return Case("/v2/models/gcbm/infer", name, request, is_answered)


def _tensor_of(name: str, images: list[bytes], is_answered: bool = False) -> Case:
    data = b"".join(struct.pack("<I", len(image)) + image for image in images)
    return _binary(name, "BYTES", [len(images)], data, is_answered)


_NESTED = _most(json.loads("[" * 50 + "]" * 50))
_EVERYTHING: dict[str, Any] = {"suggest": CONCEPTS, "top_k": CLASSES, "versus": f"class {CLASSES - 1}"}
_FAR_NAME = "".join(NAMES)[::-1][:199]


def images() -> Iterator[Case]:
    for name, file in files.phone_photos():
        yield _form("/predict", name, [file], True)
        yield _form("/predict", f"{name}, a roi", [file], True, roi="0,0,0.99,0.99")
        yield _form("/preview", name, [file], True, full=True)
        yield _form("/feedback", name, [file], True, label="class 0")
        yield _tensor_of(name, [file], True)
    for name, file, fits in files.largest_files():
        yield from _everywhere(name, file, fits)
    for name, file in files.odd_files():
        yield from _everywhere(name, file, False)
    yield _form("/predict_batch", "12 photos of 12 MP", [files.photo((4032, 3024), 8)] * 12, True)
    yield _form(
        "/preview",
        "noise, shown whole",
        [files.saved("JPEG", "RGB", (4096, 4096), 255, quality=95)],
        full=True,
    )
    yield _form(
        "/preview", "noise, as it is", [files.saved("JPEG", "RGB", (4096, 4096), 255, quality=88)], full=True
    )
    yield _binary("the largest array", "UINT8", [1, 3340, 3340, 3], bytes(3 * 3340**2), True)
    yield _binary("long arrays", "UINT8", [_MANY, 5800, 58, 3], bytes(_MANY * 5800 * 58 * 3), True)
    small = files.saved("JPEG", "RGB", (64, 48))
    yield _form(
        "/predict_batch", "small JPEGs of markers", [small[:2] + b"\xff\xe5\0\2" * 32_000 + small[2:]] * _MANY
    )


def _everywhere(name: str, file: bytes, fits: bool) -> Iterator[Case]:
    yield _form("/predict", name, [file], fits)
    if name.startswith(("JPEG of", "PNG, alpha", "PNG of", "WebP", "JPEG 2000,", "DICOM with")):
        yield _form("/preview", name, [file], full=True)
        yield _form("/feedback", name, [file], fits, label="class 0")
        copies = [file] * min(_MANY, (LIMITS.max_body_bytes - 50_000) // len(file))
        yield _tensor_of(f"{len(copies)} x {name}", copies)
        if len(copies) > 1:
            yield _form("/predict_batch", f"{len(copies)} x {name}", copies)


def forms(grid: int) -> Iterator[Case]:
    small = files.saved("PNG", "RGB", (64, 48), 255)
    some, maps = dict.fromkeys(NAMES, 0.9), NAMES[: LIMITS.max_map_values // (_MANY * grid**2)]
    for route, batch in (("/predict", [small]), ("/predict_batch", [small] * _MANY)):
        is_alone = len(batch) == 1
        yield _form(route, "every map", batch, is_alone, locate=NAMES)
        yield _form(route, "the most maps", batch, True, locate=maps)
        yield _form(route, "a contrast", batch, is_alone, versus=_EVERYTHING["versus"])
        yield _form(route, "everything", batch, is_alone, locate=maps, overrides=some, **_EVERYTHING)
        yield _form(route, "everything, trusted", batch, is_alone, locate=maps, trust=1, **_EVERYTHING)
        yield _form(route, "one name many times", batch, True, locate=_most("part_1"))
        yield _form(route, "numbers to locate", batch, locate=_most(1))
        yield _form(route, "a name far from all", batch, overrides={_FAR_NAME: True})
        yield _form(route, "a long roi", batch, roi=_most(1))
        yield _form(route, "nested overrides", batch, overrides={NAMES[0]: _NESTED})
        yield _form(
            route,
            "all fields nested",
            batch,
            False,
            **dict.fromkeys(("overrides", "roi", "locate", "top_k", "suggest"), _NESTED),
        )
    query = "&".join(map("{:x}=".format, range(9_000)))
    yield Case("/predict", "a long query", {"content": small, "params": query})
    kind = {"Content-Type": "multipart/form-data; boundary=bb"}
    start = b'--bb\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
    for near in (b"\r", b"\r\n--b", b"\r\n--bbx"):
        body = start + near * ((LIMITS.max_body_bytes - 200) // len(near)) + b"\r\n--bb--\r\n"
        yield Case("/predict", f"a file of {near!r}", {"content": body, "headers": kind})
    fields = "&".join(map("{:x}=1".format, range(120_000)))
    kind = {"Content-Type": "application/x-www-form-urlencoded"}
    yield Case("/feedback", "a plain form of many fields", {"content": fields, "headers": kind})


def tensors(state_size: int, model_id: str) -> Iterator[Case]:
    for model, name, datatype, shape in (
        ("gcbm", "image", "UINT8", [1, 100, 100, 3]),
        ("gcbm", "image", "BYTES", [1]),
        ("gcbm_head", "state", "FP32", [1, state_size]),
    ):
        route, tensor = f"/v2/models/{model}/infer", {"name": name, "datatype": datatype, "shape": shape}
        for about, data in {
            "one text among numbers": [*[0] * 9_999, "x" * 20_000],
            "a long text among many numbers": [*[0] * 250_000, "x" * 500_000],
            "huge integers": _most(10**4000),
            "nested": _NESTED,
            "ragged": [[0] * 200_000, *[[]] * 150_000],
            "empty texts": _most(""),
        }.items():
            yield _json(route, f"{datatype}, {about}", inputs=[tensor | {"data": data}])
        yield _json(
            route,
            f"{datatype}, a vast shape",
            inputs=[tensor | {"shape": [1, 10**4000, 10**4000, 3], "data": []}],
        )
        yield _json(route, f"{datatype}, a long shape", inputs=[tensor | {"shape": _most(-1), "data": []}])
    yield _json(route, "empty inputs", inputs=_most({}))
    state = tensor | {"data": [0] * state_size}
    yield _json(route, "empty outputs", inputs=[state], outputs=_most({}))
    maker = {"model_id": model_id}
    yield _json(
        route,
        "one output many times",
        True,
        inputs=[state],
        outputs=_most({"name": "label"}),
        parameters=maker,
    )
    yield _json(
        route,
        "many states",
        True,
        inputs=[tensor | {"shape": [_MANY, state_size], "data": [0] * _MANY * state_size}],
        parameters=maker,
    )


def annotations(state: str) -> Iterator[Case]:
    image: dict[str, Any] = {"state": state, "image_sha256": _HASH}
    yield _json(
        "/annotations", "many taken back", True, **image, annotations=[{"topic": "a", "value": None}] * 2000
    )
    yield _json("/annotations", "too many", **image, annotations=[0] * 100_000)
    yield _json("/annotations", "a wide value", **image, annotations=[{"topic": "a", "value": _most_keys(0)}])
    yield _json("/names", "nested", unnamed=_NESTED)


def corrections(state: str, feedback: str, image: dict[str, Any]) -> Iterator[Case]:
    """`image` is how that route is told which one is meant."""
    yield _json(
        "/intervene", "everything", True, state=state, overrides=dict.fromkeys(NAMES[::2], 0.9), **_EVERYTHING
    )
    yield _json("/intervene", "everything, trusted", True, state=state, trust=1, **_EVERYTHING)
    yield _json("/intervene", "nested overrides", state=state, overrides=_NESTED)
    yield _json("/intervene", "a long state", state=state + "A" * _ROOM)
    yield _json("/intervene", "huge counts", state=state, top_k=10**4000, suggest=10**4000)
    every: dict[str, Any] = {"overrides": dict.fromkeys(NAMES, 0.5), "points": dict.fromkeys(NAMES, (0, 1))}
    yield _json(feedback, "every concept", True, **image, **every)
    yield _json(feedback, "wrong points", **image, points=_most_keys([]))
    yield _json(feedback, "unknown points", **image, points=_most_keys([0, 0]))
    yield _json(feedback, "wrong revisions", **image, settles=_most_keys(-1))
    yield _json(feedback, "unknown topics", **image, settles=_most_keys(0))
    yield _json("/decisions", "of that image", True, image_sha256=_HASH)
    yield _json("/decisions", "nested", image_sha256=_NESTED)


def tables() -> Iterator[Case]:
    paths = map("{:x}".format, count())
    yield _json("/table", "empty rows", rows=_most({}))
    for rows in (LIMITS.max_rows, 35_000):
        fits = rows <= LIMITS.max_rows
        yield _json(
            "/table", f"{rows:,} rows", fits, rows=[{"path": next(paths), "label": "a"} for _ in range(rows)]
        )
    each = [{"path": next(paths), "overrides": {NAMES[k % CONCEPTS]: 0.5}} for k in range(LIMITS.max_rows)]
    yield _json("/table", "rows with overrides", True, rows=each)
    yield _json("/table", "wrong points", rows=[{"path": "a", "points": _most_keys([])}])
    yield _json("/model", "a body", True, unknown=_NESTED)


def of_the_service(state: str, model: Manifest) -> Iterator[Case]:
    yield from tensors(model.state_size, model.model_id)
    yield from corrections(state, "/feedback", {"state": state, "image_sha256": _HASH})
    yield from annotations(state)
    yield from tables()
    yield from forms(model.places.grid if model.places else 1)
    yield from images()


def of_review(state: str) -> Iterator[Case]:
    yield from annotations(state)
    yield _json("/KEY/dismiss", "a huge row", row=10**4000, dismissed=True)


def of_labelling() -> Iterator[Case]:
    yield _json("/KEY/grid", "many names", True, skipped=list(_most_keys(0)))
    yield _json("/KEY/grid", "wrong names", skipped=_most(0))
    yield _json("/KEY/answers", "many answers", True, concept="a", answers=_most_keys(True))
    yield _json("/KEY/answers", "wrong answers", concept="a", answers=_most_keys(0))
