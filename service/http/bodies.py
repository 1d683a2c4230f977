"""Reading a request's body, a form, JSON or a bare image, within the limits.

BentoML's own parser has no size limit, and fetches text in a file field as a URL.
"""

from collections.abc import AsyncGenerator, Sized
from contextlib import AsyncExitStack, suppress
from difflib import get_close_matches
from tempfile import SpooledTemporaryFile
from typing import Any, ClassVar
from urllib.parse import parse_qsl

from bentoml import IODescriptor
from pydantic import ValidationError
from pydantic_core import from_json
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from typing_extensions import Self

from gcbm_serve.errors import first_line, quoted
from service.intake.refusals import Refusal
from service.intake.settings import Limits, variable
from service.intake.uploads import Clock, Upload

PARSED = "gcbm.message"
"""The key of the ASGI scope under which a message that has been read goes to BentoML."""
IN_MEMORY = MultiPartParser.spool_max_size
"""The bytes of an upload past which it waits on disk."""
FORM = "multipart/form-data"
MALFORMED = "malformed_request"

_PLAIN_FORM = "application/x-www-form-urlencoded"
# The last three are what `curl -d`, `fetch` and raw sockets send unless told otherwise.
_JSON_TYPES = ("application/json", _PLAIN_FORM, "text/plain", "")
_IMAGE_TYPES = {"image", "application/octet-stream", ""}
_MOST_FIELDS = 64


class Message(IODescriptor):
    """A request's fields. It may be a form if it has an `upload_field`, and JSON if it needs no upload."""

    methods: ClassVar[tuple[str, ...]] = ("POST",)
    """A GET has the fields in its query."""
    upload_field: ClassVar[str | None] = None
    takes_several: ClassVar[bool] = False
    """Whether that field is a list, of which each image takes a slot in the queue."""
    takes_bare_image: ClassVar[bool] = False
    """Whether the body may be the `image` itself, with the other fields in the query."""
    text_fields: ClassVar[tuple[str, ...]] = ()
    """Those that a form may give as plain text. Its other fields hold JSON."""
    mask_fields: ClassVar[tuple[str, ...]] = ()
    """Those of them that may be a small image file instead."""

    @classmethod
    def takes_json(cls) -> bool:
        return cls.upload_field is None or not cls.model_fields[cls.upload_field].is_required()

    @classmethod
    def has_images(cls, request: Request) -> bool:
        """By the headers alone. It decides which queue the request waits in."""
        return not cls.takes_json() or (cls.upload_field is not None and _media_type(request) == FORM)

    @classmethod
    async def read(cls, request: Request, limits: Limits, held: AsyncExitStack) -> tuple[Self, int]:
        """With the slots that it takes in the queue. What is put on `held` ends with the answer."""
        media_type = _media_type(request)
        if not cls.has_images(request):
            return cls._from_fields(await cls._body_fields(request, limits), limits), 1
        if media_type == FORM:
            form = await _read_form(request, limits)
            held.push_async_callback(form.close)
        elif cls.takes_bare_image and {media_type, media_type.partition("/")[0]} & _IMAGE_TYPES:
            image = await spool_body(request, limits, held)
            form = FormData([("image", image), *request.query_params.multi_items()])
        else:
            bare = ", or as the body with a type such as image/jpeg" if cls.takes_bare_image else ""
            raise wrong_type(f"Upload images as {FORM} (curl -F){bare}", media_type)
        message = cls._from_fields(await cls._form_fields(form, limits), limits)
        return message, len(form.getlist(cls.upload_field or ""))

    @classmethod
    async def from_http_request(cls, request: Request, serde: object) -> IODescriptor:
        """What BentoML asks for. The endpoint has read it already."""
        message: IODescriptor = request.scope[PARSED]
        return message

    @classmethod
    def from_query(cls, request: Request) -> Self:
        return cls._validated({name: value for name, value in request.query_params.items() if value})

    @classmethod
    def check_lengths(cls, fields: dict[str, Any], limits: Limits) -> None:
        """Refuse a list that is too long, before anything is made of its elements."""

    @classmethod
    def _from_fields(cls, fields: dict[str, Any], limits: Limits) -> Self:
        cls.check_lengths(fields, limits)
        # Unknown fields are ignored, but a misspelt `overrides` must not pass for none.
        absent = cls.model_fields.keys() - fields.keys()
        for name in fields.keys() - cls.model_fields.keys():
            if meant := get_close_matches(name[:50].lower(), absent, n=1, cutoff=0.8):
                raise Refusal(f"There is no field {quoted(name)}. Did you mean {meant[0]!r}?")
        return cls._validated(fields)

    @classmethod
    def _validated(cls, fields: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise Refusal(f"{first_line(error)}.") from error

    @classmethod
    async def _body_fields(cls, request: Request, limits: Limits) -> dict[str, Any]:
        """The fields of a body without uploads."""
        if (media_type := _media_type(request)) not in _JSON_TYPES:
            raise wrong_type("Send the body as application/json", media_type)
        setting = min("max_json_bytes", "max_body_bytes", key=lambda name: getattr(limits, name))
        body = b"".join([chunk async for chunk in _chunks(request, limits, setting)])
        if cls.upload_field and media_type == _PLAIN_FORM and not body.lstrip().startswith(b"{"):
            # What BentoML's client sends when an optional file is left out.
            return await cls._form_fields(FormData([*parse_qsl(body.decode(errors="replace"))]), limits)
        fields = _json("The body", body or b"{}", MALFORMED)
        if not isinstance(fields, dict):
            raise Refusal(f"The body must be a JSON object, not {quoted(fields)}.")
        _check_count(fields)
        return fields

    @classmethod
    async def _form_fields(cls, form: FormData, limits: Limits) -> dict[str, Any]:
        """The uploads as they are, and the other fields as the values that they hold."""
        _check_count(form)
        fields: dict[str, Any] = {}
        left, clock = limits.max_json_bytes, Clock()
        for name in form:
            parts, is_upload = form.getlist(name), name == cls.upload_field
            if name not in cls.model_fields:
                fields[name] = None
            elif is_upload and any(isinstance(part, str) for part in parts):
                raise Refusal(
                    f"{name} must be an uploaded file (curl -F {name}=@FILE), not text. "
                    "This service fetches no URL and opens no path."
                )
            elif is_upload and cls.takes_several:
                if len(parts) > limits.longest_batch:
                    raise too_many(limits)
                fields[name] = [_watched(part, clock) for part in parts]
            elif len(parts) > 1:
                hint = " For several, use /predict_batch." if is_upload and cls.takes_bare_image else ""
                raise Refusal(f"{name} is given {len(parts)} times, but takes one value.{hint}")
            elif is_upload:
                fields[name] = _watched(parts[0], clock)
            elif name in cls.mask_fields and _is_image_file(parts[0]):
                fields[name] = await _text(name, parts[0], limits)
            elif text := (await _text(name, parts[0], limits)).strip():
                if (left := left - len(text)) < 0:
                    raise too_large("The text of all fields together", limits, "max_json_bytes")
                fields[name] = _plain(text) if name in cls.text_fields else _json(name, text)
        return fields


def _check_count(fields: Sized) -> None:
    if len(fields) > _MOST_FIELDS:
        raise Refusal(f"The request has more than {_MOST_FIELDS} fields. Concepts go inside `overrides`.")


def _is_image_file(part: str | UploadFile) -> bool:
    return not isinstance(part, str) and (part.content_type or "").startswith("image/")


def _watched(part: Any, clock: Clock) -> UploadFile:
    file: Any = Upload(part.file, clock)
    return UploadFile(file)


async def spool_body(request: Request, limits: Limits, held: AsyncExitStack) -> UploadFile:
    file: Any = SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
    held.callback(_discard, file)
    upload = UploadFile(file, size=0)
    async for chunk in _chunks(request, limits, "max_body_bytes"):
        await upload.write(chunk)
    await upload.seek(0)
    return upload


def _discard(file: Any) -> None:
    with suppress(OSError):  # On a full disk, closing tries the failed write again.
        file.close()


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
        raise Refusal(f"The form can't be read: {error.message}", MALFORMED) from error
    except ValueError as error:
        raise Refusal(f"The form can't be read: {first_line(error)}.", MALFORMED) from error


def _plain(text: bytes) -> str | None:
    """curl sends text as it is, and BentoML's client as JSON."""
    with suppress(ValueError):
        if isinstance(value := from_json(text), str | None):
            return value
    return text.decode(errors="replace")


def _json(name: str, text: bytes, code: str = "invalid_request") -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        raise Refusal(f"{name} is not JSON: {first_line(error)}.", code) from error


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
        raise Refusal("The connection closed before the body ended.", MALFORMED) from error


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def wrong_type(advice: str, given: str) -> Refusal:
    return Refusal(f"{advice}, not {quoted(given)}.", "unsupported_media_type")


def too_large(subject: str, limits: Limits, setting: str) -> Refusal:
    limit = f"{getattr(limits, setting):,} bytes ({variable(setting)})"
    return Refusal(f"{subject} is past the limit of {limit}.", "body_too_large")


def too_many(limits: Limits) -> Refusal:
    setting = variable("max_images" if limits.max_images <= limits.max_queue else "max_queue")
    return Refusal(f"One request takes at most {limits.longest_batch} images ({setting}).", "too_many_images")
