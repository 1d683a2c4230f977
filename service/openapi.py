"""The OpenAPI document, made from the routes' own records.

BentoML's would promise error bodies that this service never sends, and knows neither GET nor the API key.
"""

from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

import bentoml
import yaml
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from gcbm_serve import __version__
from service.messages import FeedbackRequest, Message
from service.open_inference.messages import InferRequest, InferResponse, ModelMetadata
from service.open_inference.routes import model_names
from service.refusals import OPEN_INFERENCE, Failure, InferenceFailure
from service.route import response_record
from service.settings import Settings

_REFERENCE = "#/components/schemas/{model}"
_JSON = "application/json"
_FILE = {"type": "string", "format": "binary"}
_REFUSALS = {
    HTTPStatus.BAD_REQUEST: "The body is not a form, or not JSON.",
    HTTPStatus.UNAUTHORIZED: "The service has an API key, and the request lacks it.",
    HTTPStatus.REQUEST_TIMEOUT: "The body took too long to arrive.",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "The body is past the size limit.",
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE: "The body's Content-Type is not the route's.",
    HTTPStatus.UNPROCESSABLE_ENTITY: "A field, an image, an override or the state is wrong, or past a limit.",
    HTTPStatus.TOO_MANY_REQUESTS: "The queue is full. Try again after the seconds in Retry-After.",
}
_LOCKED = {HTTPStatus.UNAUTHORIZED: _REFUSALS[HTTPStatus.UNAUTHORIZED]}
_STATE_REFUSALS = {HTTPStatus.CONFLICT: "The state comes from another model. Predict the image again."}
_FEEDBACK_REFUSALS = {
    HTTPStatus.NOT_FOUND: "The service keeps no corrections.",
    HTTPStatus.CONFLICT: "The state comes from another model, or another correction has this request_id.",
    HTTPStatus.SERVICE_UNAVAILABLE: "The store can't be written, and nothing was saved. Send it again later.",
}
_PLAIN_ROUTES = {
    "/livez": "200 while the worker runs.",
    "/readyz": "200 once the model is loaded and warm.",
    "/metrics": "Prometheus metrics.",
}


class OpenApiDocument(dict[str, Any]):
    """BentoML serves its `asdict()`, and dumps it as YAML into a bento."""

    def asdict(self) -> dict[str, Any]:
        return dict(self)


yaml.add_representer(OpenApiDocument, yaml.Dumper.represent_dict)


def describe(service: bentoml.Service[Any]) -> OpenApiDocument:
    # In the order in which they are written.
    apis = [service.apis[name] for name in vars(service.inner) if name in service.apis]
    requests = [api.input_spec for api in apis if api.input_spec.model_fields]
    responses = [response_record(api.func) for api in apis]
    records: list[type[BaseModel]] = [*requests, *responses, Failure]
    records += [ModelMetadata, InferRequest, InferResponse, InferenceFailure]
    _, schemas = models_json_schema([(record, "validation") for record in records], ref_template=_REFERENCE)
    paths = {api.route: _operation(api) for api in apis} | dict(_open_inference_paths())
    for path, summary in _PLAIN_ROUTES.items():
        responses_by_status = {"200": {"description": summary, "content": {"text/plain": {}}}}
        paths[path] = {"get": {"summary": summary, "tags": ["Operations"], "responses": responses_by_status}}
    return OpenApiDocument(
        openapi="3.1.0",
        info={
            "title": "gcbm",
            "version": __version__,
            "description": f"{service.inner.__doc__} Try it in the [review console](ui).",
        },
        paths=paths,
        components={
            "schemas": _files_as_strings(schemas["$defs"]),
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
        security=[{}, {"apiKey": []}],
    )


def _operation(api: Any) -> dict[str, Any]:
    request = api.input_spec
    responses = _responses(_body(response_record(api.func)), _refusals(request), Failure)
    operation = {"operationId": api.name, "summary": api.doc, "tags": ["Model"], "responses": responses}
    if not request.model_fields:
        return {"get": operation}
    content = {_JSON: _body(request)} if request.takes_json() else {}
    if request.upload_field:
        content["multipart/form-data"] = _body(request) | {"encoding": {"overrides": {"contentType": _JSON}}}
    if request.takes_bare_image:
        content |= {kind: {"schema": _FILE} for kind in ("image/*", "application/octet-stream")}
        operation["description"] = "If the body is the image itself, the other fields go in the query."
    return {"post": operation | {"requestBody": {"required": True, "content": content}}}


def _open_inference_paths() -> Iterator[tuple[str, dict[str, Any]]]:
    def operation(summary: str, answer: dict[str, Any], refusals: dict[HTTPStatus, str]) -> dict[str, Any]:
        responses = _responses(answer, refusals, InferenceFailure)
        return {"summary": summary, "tags": ["Open Inference Protocol"], "responses": responses}

    yield OPEN_INFERENCE, {"get": operation("The server's name, version and extensions.", {}, _LOCKED)}
    yield (
        f"{OPEN_INFERENCE}/health/ready",
        {"get": operation("200 once the model is loaded and warm.", {}, {})},
    )
    for name, encodes in model_names(Settings.from_environment()).items():
        path, source = f"{OPEN_INFERENCE}/models/{name}", "images" if encodes else "states"
        yield path, {"get": operation("The model's inputs and outputs.", _body(ModelMetadata), _LOCKED)}
        body = {"requestBody": {"required": True, "content": {_JSON: _body(InferRequest)}}}
        yield (
            f"{path}/infer",
            {"post": operation(f"Answer for {source}, in tensors.", _body(InferResponse), _REFUSALS) | body},
        )


def _responses(
    answer: dict[str, Any], refusals: dict[HTTPStatus, str], failure: type[BaseModel]
) -> dict[str, Any]:
    responses = {"200": {"description": "The answer.", "content": {_JSON: answer}}}
    for status, meaning in sorted(refusals.items()):
        responses[str(status.value)] = {"description": meaning, "content": {_JSON: _body(failure)}}
    return responses


def _refusals(request: type[Message]) -> dict[HTTPStatus, str]:
    if not request.model_fields:
        return _LOCKED
    if request is FeedbackRequest:
        return _REFUSALS | _FEEDBACK_REFUSALS
    return _REFUSALS | (_STATE_REFUSALS if "state" in request.model_fields else {})


def _body(record: type[BaseModel]) -> dict[str, Any]:
    return {"schema": {"$ref": _REFERENCE.format(model=record.__name__)}}


def _files_as_strings(schema: Any) -> Any:
    if isinstance(schema, dict):
        respelt = {key: _files_as_strings(value) for key, value in schema.items()}
        return respelt | {"type": "string"} if schema.get("type") == "file" else respelt
    return schema
