"""Reading a request's body, a form, JSON or a bare image, within the limits."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import Any
from urllib.parse import parse_qsl

from pydantic_core import from_json
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from gcbm_serve.errors import first_line, quoted
from service.messages import BatchRequest, Message, PredictRequest
from service.refusals import InvalidRequest, Malformed, TooLarge, TooManyImages, WrongMediaType
from service.settings import Limits, variable

_PLAIN_FORM = "application/x-www-form-urlencoded"
# The last three are what `curl -d`, `fetch` and raw sockets send unless told otherwise.
_JSON_TYPES = ("application/json", _PLAIN_FORM, "text/plain", "")
_IMAGE_TYPES = ("image", "application/octet-stream", "")
_MOST_FIELDS = 64
IN_MEMORY = MultiPartParser.spool_max_size
"""The bytes of an upload past which it waits on disk."""


@dataclass(frozen=True)
class MessageReader:
    """The `Reader` of a route that takes a `Message`."""

    kind: type[Message]

    def has_images(self, request: Request) -> bool:
        return not self.kind.takes_json() or (self.kind.upload_field is not None and _is_form(request))

    async def read(self, request: Request, limits: Limits, held: AsyncExitStack) -> tuple[Message, int]:
        kind, media_type = self.kind, _media_type(request)
        if not self.has_images(request):
            return kind.from_fields(await _read_fields(request, kind, limits)), 1
        if _is_form(request):
            form = await _read_form(request, limits)
            held.push_async_callback(form.close)
        elif kind.takes_bare_image and {media_type, media_type.partition("/")[0]} & {*_IMAGE_TYPES}:
            image = await spool_body(request, limits, held)
            form = FormData([("image", image), *request.query_params.multi_items()])
        else:
            bare = ", or as the body with a type such as image/jpeg" if kind.takes_bare_image else ""
            raise WrongMediaType(
                f"Upload images as multipart/form-data (curl -F){bare}, not {quoted(media_type)}."
            )
        message = kind.from_fields(await _form_fields(form, kind, limits))
        return message, len(message.images) if isinstance(message, BatchRequest) else 1


async def spool_body(request: Request, limits: Limits, held: AsyncExitStack) -> UploadFile:
    file: Any = held.enter_context(SpooledTemporaryFile(IN_MEMORY))  # noqa: SIM115
    upload = UploadFile(file, size=0)
    async for chunk in _chunks(request, limits, "max_body_bytes"):
        await upload.write(chunk)
    await upload.seek(0)
    return upload


class _WholeFormParser(MultiPartParser):
    """Starlette's parser drops a last part that is cut short, which could be the overrides."""

    _ended = False

    def on_end(self) -> None:
        self._ended = True

    async def parse(self) -> FormData:
        form = await super().parse()
        if not self._ended:
            await form.close()
            raise MultiPartException("It is cut short.")
        return form


async def _read_fields(request: Request, kind: type[Message], limits: Limits) -> dict[str, Any]:
    """The fields of a body without uploads."""
    if _media_type(request) not in _JSON_TYPES:
        raise WrongMediaType(f"Send the body as application/json, not {quoted(_media_type(request))}.")
    setting = min("max_json_bytes", "max_body_bytes", key=lambda name: getattr(limits, name))
    body = b"".join([chunk async for chunk in _chunks(request, limits, setting)])
    if kind.upload_field and _media_type(request) == _PLAIN_FORM and not body.lstrip().startswith(b"{"):
        # What BentoML's client sends when an optional file is left out.
        return await _form_fields(FormData([*parse_qsl(body.decode(errors="replace"))]), kind, limits)
    try:
        fields = from_json(body or b"{}")
    except ValueError as error:
        raise Malformed(f"The body is not JSON: {first_line(error)}.") from error
    if not isinstance(fields, dict):
        raise InvalidRequest(f"The body must be a JSON object, not {quoted(fields)}.")
    if len(fields) > _MOST_FIELDS:
        raise InvalidRequest(f"The body has more than {_MOST_FIELDS} fields. Concepts go inside `overrides`.")
    return fields


def _is_form(request: Request) -> bool:
    return _media_type(request) == "multipart/form-data"


async def _read_form(request: Request, limits: Limits) -> FormData:
    """The caller closes the form. Of each file, all but the first megabyte waits on disk."""
    parser = _WholeFormParser(
        request.headers,
        _chunks(request, limits, "max_body_bytes"),
        max_files=limits.longest_batch + 1,  # `overrides` may come as a file too.
        max_fields=_MOST_FIELDS,
        max_part_size=limits.max_json_bytes,
    )
    try:
        return await parser.parse()
    except MultiPartException as error:
        if error.message.startswith("Too many files"):
            raise too_many(limits) from error
        if error.message.startswith("Part exceeded"):
            raise too_large("A text field", limits, "max_json_bytes") from error
        raise Malformed(f"The form can't be read: {error.message}") from error
    except ValueError as error:
        raise Malformed(f"The form can't be read: {first_line(error)}.") from error


async def _form_fields(form: FormData, kind: type[Message], limits: Limits) -> dict[str, Any]:
    """The uploads as they are, and the other fields of `kind` as the values that they hold."""
    fields: dict[str, Any] = {}
    for name in form:
        parts = form.getlist(name)
        if name not in kind.model_fields:
            fields[name] = None
        elif name == kind.upload_field and any(isinstance(part, str) for part in parts):
            raise InvalidRequest(
                f"{name} must be an uploaded file (curl -F {name}=@FILE), not text. "
                "This service fetches no URL and opens no path."
            )
        elif name == "images":
            if len(parts) > limits.longest_batch:
                raise too_many(limits)
            fields[name] = parts
        elif len(parts) > 1:
            hint = " For several, use /predict_batch." if (kind, name) == (PredictRequest, "image") else ""
            raise InvalidRequest(f"{name} is given {len(parts)} times, but takes one value.{hint}")
        elif name == kind.upload_field:
            fields[name] = parts[0]
        elif text := (await _text(name, parts[0], limits)).strip():
            fields[name] = _plain(text) if name in kind.text_fields else _json(name, text)
    return fields


def _plain(text: bytes) -> str | None:
    """curl sends text as it is, and BentoML's client as JSON."""
    with suppress(ValueError):
        if isinstance(value := from_json(text), str | None):
            return value
    return text.decode(errors="replace")


def _json(name: str, text: bytes) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        raise InvalidRequest(f"{name} is not JSON: {first_line(error)}.") from error


async def _text(name: str, part: str | UploadFile, limits: Limits) -> bytes:
    if isinstance(part, str):
        return part.encode(errors="replace")
    if (part.size or 0) > limits.max_json_bytes:
        raise too_large(name, limits, "max_json_bytes")
    return await part.read()


async def _chunks(request: Request, limits: Limits, setting: str) -> AsyncGenerator[bytes, None]:
    """The body, up to the limit `setting`. A chunked body declares no length, so it is counted too."""
    left = getattr(limits, setting)
    if int(request.headers.get("content-length", 0)) > left:
        raise too_large("The body", limits, setting)
    try:
        async for chunk in request.stream():
            left -= len(chunk)
            if left < 0:
                raise too_large("The body", limits, setting)
            yield chunk
    except ClientDisconnect as error:
        raise Malformed("The connection closed before the body ended.") from error


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def too_large(subject: str, limits: Limits, setting: str) -> TooLarge:
    return TooLarge(
        f"{subject} is past the limit of {getattr(limits, setting):,} bytes ({variable(setting)})."
    )


def too_many(limits: Limits) -> TooManyImages:
    setting = "max_images" if limits.max_images <= limits.max_queue else "max_queue"
    return TooManyImages(f"One request takes at most {limits.longest_batch} images ({variable(setting)}).")
