"""The two models that the Open Inference Protocol sees, the whole one and the head, and their routes."""

import asyncio
import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import bentoml
import numpy as np
from numpy.typing import NDArray
from starlette.requests import Request
from starlette.responses import Response

from gcbm_serve import __version__
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.bundle.tensors import AnswerTensors
from gcbm_serve.errors import ImageError, quoted
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.model.contract import IMAGE, OVERRIDE, PIXELS, STATE, Floats, Outputs
from gcbm_serve.model.overrides import LEAVE_ALONE, parse_overrides
from service.http.bodies import PARSED
from service.http.endpoints import Endpoint, constant
from service.http.infer_messages import (
    Inference,
    InferReader,
    InferResponse,
    ModelMetadata,
    TensorMetadata,
    Wanted,
)
from service.http.refusals import OPEN_INFERENCE, InvalidRequest
from service.http.tensors import BYTES, DATATYPES, JSON_LENGTH, read_files, read_numbers, write_tensor
from service.settings import Settings
from service.worker.pipeline import Pipeline

VERSION = "1"
_ANY = -1
_SERVER = {"name": "gcbm-serve", "version": __version__, "extensions": ["binary_tensor_data"]}


def model_names(settings: Settings) -> dict[str, bool]:
    """Each model's name, and whether it runs the encoder."""
    return {settings.model_name: True, f"{settings.model_name}_head": False}


def tensor_endpoints(settings: Settings) -> Iterator[Endpoint]:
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
        for version in ("", f"/versions/{VERSION}"):
            path = f"{OPEN_INFERENCE}/models/{name}{version}"
            describes = None if version else "The model's inputs and outputs."
            answers = None if version else f"Answer for {'images' if encodes else 'states'}, in tensors."
            yield fixed(f"{path}/ready", {"name": name, "ready": True})
            yield Endpoint(path, partial(_metadata, name), summary=describes, gives=ModelMetadata)
            yield Endpoint(
                f"{path}/infer",
                partial(_infer, name),
                InferReader(encodes),
                summary=answers,
                gives=InferResponse,
            )


async def _metadata(name: str, request: Request) -> Any:
    return bentoml.get_current_service().tensor_models[name].metadata


async def _infer(name: str, request: Request) -> Any:
    return await bentoml.get_current_service().tensor_models[name].infer(request.scope[PARSED])


class TensorModel:
    """With `encodes` it takes `image` or `pixels`, and otherwise `state`."""

    def __init__(self, name: str, encodes: bool, manifest: Manifest, pipeline: Pipeline) -> None:
        self._manifest, self._pipeline, self._tensors = manifest, pipeline, AnswerTensors(manifest)
        whole = {IMAGE: (BYTES, ()), PIXELS: ("UINT8", manifest.preprocessing.shape)}
        self._sources = whole if encodes else {STATE: ("FP32", (manifest.state_size,))}
        self._inputs = self._sources | {OVERRIDE: ("FP32", (len(manifest.concepts),))}
        outputs = {name: (DATATYPES[dtype], shape) for name, (dtype, shape) in self._tensors.layout.items()}
        self.metadata = ModelMetadata(
            name=name,
            versions=[VERSION],
            platform="onnxruntime_onnx",
            inputs=_described(self._inputs),
            outputs=_described(outputs),
        )

    async def infer(self, inference: Inference) -> Response:
        request = inference.request
        wanted = request.outputs or [Wanted(name=name) for name in self._tensors.layout]
        _check_names("output", [one.name for one in wanted], self._tensors.layout)
        tensors = self._tensors(await self._answer(inference))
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

    async def _answer(self, inference: Inference) -> Outputs:
        parameters = inference.request.parameters
        trust = self._manifest.trust_for(parameters.trust if parameters else 1)  # 1, as in the graph
        source, values, overrides = await asyncio.to_thread(self._read, inference)
        if source == STATE:
            return await self._pipeline.answer_states(values, overrides, trust)
        if source == IMAGE:
            # All must end before a failure is told, since they hold the request's places in the queue.
            decoding = (self._preprocess(image, at) for at, image in enumerate(values, 1))
            values = await asyncio.gather(*decoding, return_exceptions=True)
            if failure := next((one for one in values if isinstance(one, BaseException)), None):
                raise failure
        return await self._pipeline.answer_pixels(values, overrides, trust)

    async def _preprocess(self, image: Any, number: int) -> Pixels:
        try:
            return await self._pipeline.preprocess(image)
        except ImageError as error:
            raise ImageError(f"Image {number}: {error}") from error

    def _read(self, inference: Inference) -> tuple[str, Any, Floats]:
        """Which input the request starts from, its rows, and as many rows of overrides."""
        _check_names("input", list(inference.inputs), self._inputs)
        given = [name for name in self._sources if name in inference.inputs]
        if len(given) != 1:
            raise InvalidRequest(
                f"Give {'either ' * (len(given) > 1)}{' or '.join(self._sources)} as an input."
            )
        values, width = self._rows(given[0], inference), len(self._manifest.concepts)
        overrides = np.full((1, width), LEAVE_ALONE, np.float32)
        if OVERRIDE in inference.inputs:
            overrides = np.stack([self._checked(row) for row in self._rows(OVERRIDE, inference)])
        if len(overrides) not in (1, len(values)):
            raise InvalidRequest(
                f"{OVERRIDE} has {len(overrides)} rows. Give 1, or {len(values)} as for {given[0]}."
            )
        return given[0], values, np.broadcast_to(overrides, (len(values), width)).copy()

    def _rows(self, name: str, inference: Inference) -> Any:
        (tensor, binary), (datatype, shape) = inference.inputs[name], self._inputs[name]
        rows, *rest = tensor.shape
        if rows and name == IMAGE and tensor.datatype == BYTES and rest in ([], [1]):
            return read_files(tensor, binary)
        is_decoded = name == IMAGE and tensor.datatype == "UINT8" and rest[2:] == [3]
        if rows and (is_decoded or (tensor.datatype, tuple(rest)) == (datatype, shape)):
            return read_numbers(tensor, binary)
        other = ", or UINT8 [B, height, width, 3]" if name == IMAGE else ""
        raise InvalidRequest(
            f"{name} must be {datatype} [{', '.join(['B', *map(str, shape)])}]{other}, with B from 1 up. "
            f"It is {quoted(tensor.datatype)} {list(tensor.shape)}."
        )

    def _checked(self, row: NDArray[np.float32]) -> Floats:
        """By way of the names, so that it meets the same rules as on every other route."""
        named = zip(self._manifest.concepts, row.tolist(), strict=True)
        return parse_overrides({name: value for name, value in named if not value < 0}, self._manifest)


def _described(tensors: dict[str, Any]) -> list[TensorMetadata]:
    return [
        TensorMetadata(name=name, datatype=datatype, shape=(_ANY, *shape))
        for name, (datatype, shape) in tensors.items()
    ]


def _check_names(side: str, names: list[str], known: dict[str, Any]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise InvalidRequest(f"There is no {side} {quoted(unknown[0])}. The {side}s are {', '.join(known)}.")
