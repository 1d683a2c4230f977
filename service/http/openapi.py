"""The OpenAPI document, made from the endpoints' own declarations.

BentoML's would promise error bodies that this service never sends, and knows neither GET nor the API key.
"""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import yaml
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from gcbm_serve import __version__
from service.http.bodies import FORM
from service.http.endpoints import OPEN_INFERENCE, Endpoint
from service.intake.refusals import Failure, InferenceFailure

_REFERENCE = "#/components/schemas/{model}"
_JSON = "application/json"
_FILE = {"type": "string", "format": "binary"}
_OF_A_BODY: dict[int, str] = {
    HTTPStatus.BAD_REQUEST: "The body is not a form, or not JSON.",
    HTTPStatus.REQUEST_TIMEOUT: "The body took too long to arrive.",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "The body is past the size limit.",
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE: "The body's Content-Type is not the route's.",
    HTTPStatus.UNPROCESSABLE_ENTITY: "A field, an image, an override or the state is wrong, or past a limit.",
    HTTPStatus.TOO_MANY_REQUESTS: "The queue is full. Try again after the seconds in Retry-After.",
    HTTPStatus.SERVICE_UNAVAILABLE: "The server's temporary disk is full.",
}
_LOCKED: dict[int, str] = {HTTPStatus.UNAUTHORIZED: "The service has an API key, and the request lacks it."}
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


def describe(endpoints: Sequence[Endpoint], description: str | None) -> OpenApiDocument:
    listed = [each for each in endpoints if each.summary]
    records = [Failure, InferenceFailure, *(one for each in listed for one in (each.takes, each.gives))]
    _, schemas = models_json_schema(
        [(record, "validation") for record in records if record], ref_template=_REFERENCE
    )
    paths = {each.path: _operation(each) for each in listed}
    for path, summary in _PLAIN_ROUTES.items():
        responses = {"200": {"description": summary, "content": {"text/plain": {}}}}
        paths[path] = {"get": {"summary": summary, "tags": ["Operations"], "responses": responses}}
    return OpenApiDocument(
        openapi="3.1.0",
        info={
            "title": "gcbm",
            "version": __version__,
            "description": f"{description} Try it in the [review console](ui).",
        },
        paths=paths,
        components={
            "schemas": _files_as_strings(schemas["$defs"]),
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
        security=[{}, {"apiKey": []}],
    )


def _operation(endpoint: Endpoint) -> dict[str, Any]:
    is_tensors, takes = endpoint.path.startswith(OPEN_INFERENCE), endpoint.takes
    operation: dict[str, Any] = {"summary": endpoint.summary, "tags": ["Open Inference Protocol"]}
    if not is_tensors:
        operation |= {"operationId": endpoint.path[1:], "tags": ["Model"]}
    method, refusals = "get", {**(_LOCKED if endpoint.needs_key else {}), **endpoint.refuses}
    if takes and "GET" not in takes.methods:
        method, refusals = "post", _OF_A_BODY | refusals
        content = {_JSON: _schema(takes)} if takes.takes_json() else {}
        if takes.upload_field:
            content[FORM] = _schema(takes) | {"encoding": {"overrides": {"contentType": _JSON}}}
        if takes.takes_bare_image:
            content |= {kind: {"schema": _FILE} for kind in ("image/*", "application/octet-stream")}
            operation["description"] = "If the body is the image itself, the other fields go in the query."
        operation["requestBody"] = {"required": True, "content": content}
    responses = {"200": {"description": "The answer.", "content": {_JSON: _schema(endpoint.gives)}}}
    for status, meaning in sorted(refusals.items()):
        failure = _schema(InferenceFailure if is_tensors else Failure)
        responses[f"{status:d}"] = {"description": meaning, "content": {_JSON: failure}}
    return {method: operation | {"responses": responses}}


def _schema(record: type[BaseModel] | None) -> dict[str, Any]:
    return {"schema": {"$ref": _REFERENCE.format(model=record.__name__)}} if record else {}


def _files_as_strings(schema: Any) -> Any:
    if isinstance(schema, dict):
        respelt = {key: _files_as_strings(value) for key, value in schema.items()}
        return respelt | {"type": "string"} if schema.get("type") == "file" else respelt
    return schema
