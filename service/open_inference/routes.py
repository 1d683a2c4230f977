"""The protocol's paths, and what answers each."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import bentoml
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gcbm_serve import __version__
from gcbm_serve.errors import GcbmError
from service.messages import PARSED
from service.open_inference.messages import InferReader
from service.open_inference.models import VERSION, TensorModel
from service.open_inference.wire import JSON_LENGTH
from service.refusals import OPEN_INFERENCE, refuse
from service.settings import Settings

_SERVER = {"name": "gcbm-serve", "version": __version__, "extensions": ["binary_tensor_data"]}


def model_names(settings: Settings) -> dict[str, bool]:
    """Each model's name, and whether it runs the encoder."""
    return {settings.model_name: True, f"{settings.model_name}_head": False}


def probes(settings: Settings) -> dict[str, dict[str, Any]]:
    """Each health path and its answer. A worker answers nothing until it is ready."""
    answers: dict[str, dict[str, Any]] = {
        f"{OPEN_INFERENCE}/health/{state}": {state: True} for state in ("live", "ready")
    }
    return answers | {f"{path}/ready": {"name": name, "ready": True} for path, name in _models(settings)}


def readers(settings: Settings) -> dict[str, InferReader]:
    return {f"{path}/infer": InferReader(model_names(settings)[name]) for path, name in _models(settings)}


def routes(settings: Settings) -> Iterator[Route]:
    for path, answer in {OPEN_INFERENCE: _SERVER, **probes(settings)}.items():
        yield Route(path, partial(_constant, answer))
    for path, name in _models(settings):
        yield Route(path, partial(_metadata, name))
        yield Route(f"{path}/infer", partial(_infer, name), methods=["POST"])


def _models(settings: Settings) -> Iterator[tuple[str, str]]:
    for name in model_names(settings):
        for version in ("", f"/versions/{VERSION}"):
            yield f"{OPEN_INFERENCE}/models/{name}{version}", name


def _model(name: str) -> TensorModel:
    model: TensorModel = bentoml.get_current_service().tensor_models[name]
    return model


async def _constant(answer: dict[str, Any], request: Request) -> Response:
    return JSONResponse(answer)


async def _metadata(name: str, request: Request) -> Response:
    return JSONResponse(_model(name).metadata.model_dump())


async def _infer(name: str, request: Request) -> Response:
    try:
        response, binary = await _model(name).infer(request.scope[PARSED])
    except GcbmError as error:
        return refuse(error, scope=request.scope)
    text = response.model_dump_json(exclude_none=True).encode()
    if not binary:
        return Response(text, media_type="application/json")
    return Response(
        text + binary, headers={JSON_LENGTH: str(len(text))}, media_type="application/octet-stream"
    )
