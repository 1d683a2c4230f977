"""The two models that the Open Inference Protocol sees, the whole one and the head, and their routes."""

import asyncio
import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

import bentoml
import numpy as np
from numpy.typing import NDArray
from starlette.responses import Response

from gcbm_serve import __version__
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.bundle.tensors import AnswerTensors, Tensors
from gcbm_serve.errors import ImageError, ModelMismatchError, OverrideError, quoted
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import IMAGE, OVERRIDE, PIXELS, ROI, STATE, TRUST, Floats
from gcbm_serve.records.overrides import as_written, parse_overrides
from gcbm_serve.records.trust import AUTO, Trust
from service.api.pipeline import Pipeline
from service.http.endpoints import OPEN_INFERENCE, Endpoint, constant
from service.http.infer_messages import (
    HeadInferRequest,
    InferRequest,
    InferResponse,
    ModelMetadata,
    RequestParameters,
    TensorMetadata,
    Wanted,
)
from service.http.tensors import BYTES, DATATYPES, JSON_LENGTH, read_files, read_numbers, write_tensor
from service.intake.refusals import Refusal
from service.intake.settings import ServiceSettings

VERSION = "1"
_ANY = -1
_SERVER = {"name": "gcbm-serve", "version": __version__, "extensions": ["binary_tensor_data"]}

T = TypeVar("T")


class _Rows(NamedTuple):
    source: str
    """The input that the request starts from. It has the rows `values`, and the others have as many."""
    values: Any
    overrides: Floats
    trusts: list[Trust]
    boxes: list[list[float] | None]


def model_names(settings: ServiceSettings) -> dict[str, bool]:
    """Each model's name, and whether it runs the encoder."""
    return {settings.model_name: True, f"{settings.model_name}_head": False}


def tensor_endpoints(settings: ServiceSettings) -> Iterator[Endpoint]:
    """A worker answers nothing until it is ready, so each probe has one answer."""

    def fixed(
        path: str, answer: dict[str, Any], summary: str | None = None, needs_key: bool = False
    ) -> Endpoint:
        content = json.dumps(answer, separators=(",", ":")).encode()
        return constant(path, content, "application/json", summary=summary, needs_key=needs_key)

    yield fixed(OPEN_INFERENCE, _SERVER, "The server's name, version and extensions.", needs_key=True)
    yield fixed(f"{OPEN_INFERENCE}/health/live", {"live": True})
    yield fixed(f"{OPEN_INFERENCE}/health/ready", {"ready": True}, "200 once the model is loaded and warm.")
    for name, encodes in model_names(settings).items():
        infer, takes = partial(_infer, name), InferRequest if encodes else HeadInferRequest
        for version in ("", f"/versions/{VERSION}"):
            path = f"{OPEN_INFERENCE}/models/{name}{version}"
            describes = None if version else "The model's inputs and outputs."
            answers = None if version else f"Answer for {'images' if encodes else 'states'}, in tensors."
            yield fixed(f"{path}/ready", {"name": name, "ready": True})
            yield Endpoint(path, partial(_metadata, name), summary=describes, gives=ModelMetadata)
            yield Endpoint(f"{path}/infer", infer, takes, summary=answers, gives=InferResponse)


async def _metadata(name: str) -> Any:
    return bentoml.get_current_service().tensor_models[name].metadata


async def _infer(name: str, request: InferRequest) -> Any:
    return await bentoml.get_current_service().tensor_models[name].infer(request)


class TensorModel:
    """With `encodes` it takes `image` or `pixels`, and otherwise `state`."""

    def __init__(self, name: str, encodes: bool, manifest: Manifest, pipeline: Pipeline) -> None:
        self._manifest, self._pipeline, self._layout = manifest, pipeline, AnswerTensors(manifest).layout
        whole = {IMAGE: (BYTES, ()), PIXELS: ("UINT8", manifest.preprocessing.shape)}
        self._sources = whole if encodes else {STATE: ("FP32", (manifest.state_size,))}
        self._inputs = self._sources | {OVERRIDE: ("FP32", (len(manifest.concepts),)), TRUST: ("FP32", ())}
        self._inputs |= {ROI: ("FP32", (4,))} if encodes else {}
        outputs = {name: (DATATYPES[dtype], shape) for name, (dtype, shape) in self._layout.items()}
        self.metadata = ModelMetadata(
            name=name,
            versions=[VERSION],
            platform="onnxruntime_onnx",
            inputs=_described(self._inputs),
            outputs=_described(outputs),
        )

    async def infer(self, request: InferRequest) -> Response:
        wanted = request.outputs or [Wanted(name=name) for name in self._layout]
        _check_names("output", [one.name for one in wanted], self._layout)
        tensors = await self._answer(request)
        unique = {one.name: request.is_binary(one) for one in wanted}
        written = [write_tensor(name, tensors[name], binary) for name, binary in unique.items()]
        response = InferResponse(
            model_name=self.metadata.name,
            model_version=VERSION,
            id=request.id,
            parameters={"model_id": self._manifest.model_id},
            outputs=[output for output, _ in written],
        )
        text = response.model_dump_json(exclude_none=True).encode()
        if not (binary := b"".join(data for _, data in written)):
            return Response(text, media_type="application/json")
        return Response(text + binary, 200, {JSON_LENGTH: str(len(text))}, "application/octet-stream")

    async def _answer(self, request: InferRequest) -> Tensors:
        source, values, overrides, trusts, boxes = await asyncio.to_thread(self._read, request)
        reviewer = (request.parameters or RequestParameters()).reviewer
        if source == STATE:
            return await self._pipeline.answer_states(values, overrides, trusts, reviewer)
        if source == IMAGE:
            # All must end before a failure is told, since they hold the request's slots in the queue.
            decoding = map(self._preprocess, values, boxes, count(1))
            values = await asyncio.gather(*decoding, return_exceptions=True)
            if failure := next((one for one in values if isinstance(one, BaseException)), None):
                raise failure
        return await self._pipeline.answer_pixels(values, overrides, trusts, reviewer)

    async def _preprocess(self, image: Any, box: list[float] | None, number: int) -> Pixels:
        try:
            return await self._pipeline.preprocess(image, box)
        except ImageError as error:
            raise ImageError(f"Image {number}: {error}") from error

    def _read(self, request: InferRequest) -> _Rows:
        inputs, parameters = request.given, request.parameters or RequestParameters()
        _check_names("input", list(inputs), self._inputs)
        given = [name for name in self._sources if name in inputs]
        if len(given) != 1:
            raise Refusal(f"Give {'either ' * (len(given) > 1)}{' or '.join(self._sources)} as an input.")
        if ROI in inputs and IMAGE not in inputs:
            raise Refusal(f"{ROI} goes with {IMAGE}. {PIXELS} are cut out already.")
        if TRUST in inputs and parameters.trust is not None:
            raise Refusal(f"Give {TRUST} as an input or as a parameter, not as both.")
        values = self._rows(source := given[0], request)
        if source == STATE:
            self._check_maker(parameters.model_id)

        def each(name: str, read: Callable[[Any], T], default: T) -> list[T]:
            rows = list(map(read, self._rows(name, request))) if name in inputs else [default]
            if len(rows) not in (1, len(values)):
                raise Refusal(f"{name} has {len(rows)} rows. Give 1, or {len(values)} as for {source}.")
            return rows * (len(values) // len(rows))

        overrides = each(OVERRIDE, self._checked, parse_overrides(None, self._manifest))
        trusts = each(TRUST, self._trust, self._manifest.trust_for(parameters.trust))
        return _Rows(source, values, np.stack(overrides), trusts, each(ROI, _box, None))

    def _check_maker(self, model_id: str | None) -> None:
        """Nothing in a state's numbers tells which model made them."""
        if model_id is None:
            raise Refusal(
                f"Say which model this {STATE} comes from: send the `parameters` of its answer, which hold "
                "the model_id."
            )
        if model_id != self._manifest.model_id:
            raise ModelMismatchError(
                f"This state comes from another model ({quoted(model_id)}, not {self._manifest.model_id!r}). "
                "Predict the image again."
            )

    def _trust(self, row: NDArray[np.float32]) -> Trust:
        return self._manifest.trust_for(AUTO if row.item() < 0 else row.item())

    def _rows(self, name: str, request: InferRequest) -> Any:
        (tensor, binary), (datatype, shape) = request.given[name], self._inputs[name]
        rows, *rest = tensor.shape
        if rows and name == IMAGE and tensor.datatype == BYTES and rest in ([], [1]):
            return read_files(tensor, binary)
        is_decoded = name == IMAGE and tensor.datatype == "UINT8" and rest[2:] == [3]
        rest = [] if name == TRUST and rest == [1] else rest  # As Triton has it.
        if rows and (is_decoded or (tensor.datatype, tuple(rest)) == (datatype, shape)):
            return read_numbers(tensor, binary)
        other = ", or UINT8 [B, height, width, 3]" if name == IMAGE else ""
        raise Refusal(
            f"{name} must be {datatype} [{', '.join(['B', *map(str, shape)])}]{other}, with B from 1 up. "
            f"It is {quoted(tensor.datatype)} {list(tensor.shape)}."
        )

    def _checked(self, row: NDArray[np.float32]) -> Floats:
        """By way of the names, so that it meets the same rules as on every other route."""
        named = zip(self._manifest.concepts, row.tolist(), strict=True)
        try:
            return parse_overrides({name: value for name, value in named if not value < 0}, self._manifest)
        except OverrideError as error:
            raise OverrideError(f"{error} In {OVERRIDE}, -1 leaves a concept alone.") from error


def _box(box: NDArray[np.float32]) -> list[float] | None:
    """An edge that is a little off could reach into another pixel."""
    return [as_written(edge) for edge in box]


def _described(tensors: dict[str, Any]) -> list[TensorMetadata]:
    return [
        TensorMetadata(name=name, datatype=datatype, shape=(_ANY, *shape))
        for name, (datatype, shape) in tensors.items()
    ]


def _check_names(side: str, names: list[str], known: dict[str, Any]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise Refusal(f"There is no {side} {quoted(unknown[0])}. The {side}s are {', '.join(known)}.")
