"""How a user's mistake becomes `{"error": {"code", "message"}}` with a fitting status."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import ClassVar

from starlette.responses import Response
from starlette.types import Scope
from typing_extensions import Self

from gcbm_serve.errors import GcbmError, ModelMismatchError
from gcbm_serve.records.record import Record
from service.feedback.store import NotSaved, ReusedRequestId, StaleDecision

OPEN_INFERENCE = "/v2"

_STATUSES: dict[type[GcbmError], HTTPStatus] = {
    ModelMismatchError: HTTPStatus.CONFLICT,
    ReusedRequestId: HTTPStatus.CONFLICT,
    StaleDecision: HTTPStatus.CONFLICT,
    NotSaved: HTTPStatus.SERVICE_UNAVAILABLE,
}


class Refusal(GcbmError):
    """What can befall only a request over HTTP."""

    status: ClassVar[HTTPStatus]
    headers: ClassVar[dict[str, str]] = {}


class Malformed(Refusal):
    code, status = "malformed_request", HTTPStatus.BAD_REQUEST


class Unauthorized(Refusal):
    code, status = "unauthorized", HTTPStatus.UNAUTHORIZED


class Forbidden(Refusal):
    code, status = "forbidden", HTTPStatus.FORBIDDEN


class NotFound(Refusal):
    code, status = "not_found", HTTPStatus.NOT_FOUND


class FeedbackOff(NotFound):
    code = "feedback_off"


class WrongMethod(Refusal):
    code, status = "method_not_allowed", HTTPStatus.METHOD_NOT_ALLOWED


class SlowUpload(Refusal):
    code, status = "upload_timeout", HTTPStatus.REQUEST_TIMEOUT
    headers: ClassVar = {"Connection": "close"}


class ImageChanged(Refusal):
    code, status = "image_changed", HTTPStatus.CONFLICT


class TooLarge(Refusal):
    code, status = "body_too_large", HTTPStatus.REQUEST_ENTITY_TOO_LARGE


class WrongMediaType(Refusal):
    code, status = "unsupported_media_type", HTTPStatus.UNSUPPORTED_MEDIA_TYPE


class InvalidRequest(Refusal):
    code, status = "invalid_request", HTTPStatus.UNPROCESSABLE_ENTITY


class TooManyImages(InvalidRequest):
    code = "too_many_images"


class Busy(Refusal):
    code, status = "busy", HTTPStatus.TOO_MANY_REQUESTS
    headers: ClassVar = {"Retry-After": "1"}


class GaveWay(Busy):
    headers: ClassVar = Busy.headers | SlowUpload.headers


class Unavailable(Refusal):
    """The server's own trouble, which may pass."""

    code, status = "unavailable", HTTPStatus.SERVICE_UNAVAILABLE


class Problem(Record):
    code: str
    message: str


class Failure(Record):
    """The body of every refusal, and what stands in for the prediction of a batch's bad image."""

    error: Problem

    @classmethod
    def of(cls, error: GcbmError) -> Self:
        return cls(error=Problem(code=error.code, message=str(error)))


class InferenceFailure(Record):
    """The same in the Open Inference Protocol."""

    error: str


def is_open_inference(scope: Scope) -> bool:
    """By the path as it was sent, since an unknown one has been renamed."""
    path: bytes = scope["raw_path"]
    return (path + b"/").startswith(f"{OPEN_INFERENCE}/".encode())


def refuse(
    error: GcbmError, scope: Scope | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    """For a request of the Open Inference Protocol, known by its `scope`, `error` is the message alone."""
    if isinstance(error, Refusal):
        status, headers = error.status, {**error.headers, **(headers or {})}
    else:
        status = _STATUSES.get(type(error), HTTPStatus.UNPROCESSABLE_ENTITY)
    body = InferenceFailure(error=str(error)) if scope and is_open_inference(scope) else Failure.of(error)
    return Response(body.model_dump_json(), status.value, headers, media_type="application/json")
