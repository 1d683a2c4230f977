"""Why a request is refused, and how that is told: `{"error": {"code", "message"}}`, with a fitting status."""

from collections.abc import Mapping
from http import HTTPStatus

from typing_extensions import Self

from gcbm_serve.errors import GcbmError
from gcbm_serve.records.record import Record

_STATUSES = {
    "malformed_request": HTTPStatus.BAD_REQUEST,
    "unauthorized": HTTPStatus.UNAUTHORIZED,
    "forbidden": HTTPStatus.FORBIDDEN,
    "not_found": HTTPStatus.NOT_FOUND,
    "feedback_off": HTTPStatus.NOT_FOUND,
    "method_not_allowed": HTTPStatus.METHOD_NOT_ALLOWED,
    "upload_timeout": HTTPStatus.REQUEST_TIMEOUT,
    "model_mismatch": HTTPStatus.CONFLICT,
    "image_changed": HTTPStatus.CONFLICT,
    "request_id_reused": HTTPStatus.CONFLICT,
    "stale_decision": HTTPStatus.CONFLICT,
    "body_too_large": HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    "unsupported_media_type": HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
    "busy": HTTPStatus.TOO_MANY_REQUESTS,
    "not_saved": HTTPStatus.SERVICE_UNAVAILABLE,
    "unavailable": HTTPStatus.SERVICE_UNAVAILABLE,
}


def status_of(error: GcbmError) -> int:
    return _STATUSES.get(error.code, HTTPStatus.UNPROCESSABLE_ENTITY).value


class Refusal(GcbmError):
    """What can befall only a request. By default, one of its fields is wrong."""

    def __init__(
        self, message: str, code: str = "invalid_request", headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.code, self.headers = code, headers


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
