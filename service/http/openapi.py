"""The OpenAPI document, made from the endpoints' own declarations.

BentoML's would promise error bodies that this service never sends, and knows neither GET nor the API key.
"""

from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import Any

import yaml
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from gcbm_serve import __version__
from service.http.bodies import FORM, Message
from service.http.endpoints import Endpoint
from service.http.infer_messages import InferReader, InferRequest
from service.http.refusals import OPEN_INFERENCE, Failure, InferenceFailure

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
    records: dict[type[BaseModel], None] = {}

    def body(record: type[BaseModel] | None) -> dict[str, Any]:
        if record is None:
            return {}
        records[record] = None
        return {"schema": {"$ref": _REFERENCE.format(model=record.__name__)}}

    paths = {each.path: _operation(each, body) for each in endpoints if each.summary}
    _, schemas = models_json_schema([(record, "validation") for record in records], ref_template=_REFERENCE)
    for path, summary in _PLAIN_ROUTES.items():
        responses_by_status = {"200": {"description": summary, "content": {"text/plain": {}}}}
        paths[path] = {"get": {"summary": summary, "tags": ["Operations"], "responses": responses_by_status}}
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


def _operation(endpoint: Endpoint, body: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    is_tensors, takes = endpoint.path.startswith(OPEN_INFERENCE), endpoint.takes
    operation: dict[str, Any] = {"summary": endpoint.summary, "tags": ["Open Inference Protocol"]}
    if not is_tensors:
        operation |= {"operationId": endpoint.path[1:], "tags": ["Model"]}
    content = {_JSON: body(InferRequest)} if isinstance(takes, InferReader) else {}
    if isinstance(takes, type) and issubclass(takes, Message) and takes.model_fields:
        content = {_JSON: body(takes)} if takes.takes_json() else {}
        if takes.upload_field:
            content[FORM] = body(takes) | {"encoding": {"overrides": {"contentType": _JSON}}}
        if takes.takes_bare_image:
            content |= {kind: {"schema": _FILE} for kind in ("image/*", "application/octet-stream")}
            operation["description"] = "If the body is the image itself, the other fields go in the query."
    refusals = {
        **(_OF_A_BODY if content else {}),
        **(_LOCKED if endpoint.needs_key else {}),
        **endpoint.refuses,
    }
    failure = {_JSON: body(InferenceFailure if is_tensors else Failure)}
    operation["responses"] = {"200": {"description": "The answer.", "content": {_JSON: body(endpoint.gives)}}}
    for status, meaning in sorted(refusals.items()):
        operation["responses"][f"{status:d}"] = {"description": meaning, "content": dict(failure)}
    if not content:
        return {"get": operation}
    return {"post": operation | {"requestBody": {"required": True, "content": content}}}


def _files_as_strings(schema: Any) -> Any:
    if isinstance(schema, dict):
        respelt = {key: _files_as_strings(value) for key, value in schema.items()}
        return respelt | {"type": "string"} if schema.get("type") == "file" else respelt
    return schema
