"""What the routes take, and the answer to a batch."""

from difflib import get_close_matches
from typing import Annotated, Any, ClassVar

from bentoml import IODescriptor
from pydantic import Field, InstanceOf, SkipValidation, ValidationError, WithJsonSchema
from starlette.datastructures import UploadFile
from starlette.requests import Request
from typing_extensions import Self

from gcbm_serve.errors import first_line, quoted
from gcbm_serve.inference.explainer import TOP_CLASSES
from gcbm_serve.model.concepts import ConceptSchema
from gcbm_serve.model.prediction import Prediction
from gcbm_serve.model.record import Record
from service.feedback.correction import Decision, as_columns
from service.refusals import Failure, InvalidRequest

PARSED = "gcbm.message"
"""The key of the ASGI scope under which `Intake` leaves a request's message."""

# "file" is how BentoML's client knows to send a form. The OpenAPI document respells it.
_FILE = WithJsonSchema({"type": "file", "format": "binary"})
Upload = Annotated[InstanceOf[UploadFile], _FILE]
# `parse_overrides` checks these, and its errors name the concept.
OverrideMap = SkipValidation[dict[str, bool | float | str | None] | None]
Suggest = Annotated[int, Field(ge=0, strict=True, description="How many things worth checking to name.")]
TopK = Annotated[int, Field(ge=1, strict=True, description="How many classes to list.")]

_OVERRIDES = "A concept's name to true, false or a number from 0 to 1, or a group's name to its value."


class Message(IODescriptor):
    """A request's fields. It may be a form if it has an `upload_field`, and JSON if it needs no upload."""

    upload_field: ClassVar[str | None] = None
    text_fields: ClassVar[tuple[str, ...]] = ()
    """Those that a form may give as plain text. Its other fields hold JSON."""
    takes_bare_image: ClassVar[bool] = False
    """Whether the body may be the `image` itself, with the other fields in the query."""

    @classmethod
    def takes_json(cls) -> bool:
        return cls.upload_field is None or not cls.model_fields[cls.upload_field].is_required()

    @classmethod
    async def from_http_request(cls, request: Request, serde: object) -> IODescriptor:
        """BentoML's own parser has no size limit, and fetches text in a file field as a URL."""
        message: IODescriptor = request.scope.get(PARSED) or cls()  # A GET carries none.
        return message

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        # Unknown fields are ignored, but a misspelt `overrides` must not pass for none.
        absent = cls.model_fields.keys() - fields.keys()
        for name in fields.keys() - cls.model_fields.keys():
            if meant := get_close_matches(name[:50].lower(), absent, n=1, cutoff=0.8):
                raise InvalidRequest(f"There is no field {quoted(name)}. Did you mean {meant[0]!r}?")
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise InvalidRequest(f"{first_line(error)}.") from error


class PredictRequest(Message):
    upload_field = "image"
    takes_bare_image = True

    image: Upload
    overrides: OverrideMap = Field(None, description=_OVERRIDES)
    suggest: Suggest = 0
    top_k: TopK = TOP_CLASSES


class BatchRequest(Message):
    upload_field = "images"

    images: list[Upload] = Field(min_length=1)
    overrides: SkipValidation[list[OverrideMap] | OverrideMap] = Field(
        None, description="A list with one set of overrides, or null, for each image; or one set for all."
    )
    suggest: Suggest = 0
    top_k: TopK = TOP_CLASSES


class InterveneRequest(Message):
    state: str = Field(description="The `state` of an earlier prediction.")
    overrides: OverrideMap = Field(None, description=f"The complete set. {_OVERRIDES}")
    suggest: Suggest = 0
    top_k: TopK = TOP_CLASSES


class Remark(Message):
    """What a reviewer says of an image."""

    overrides: OverrideMap = Field(None, description=f"Every concept that was checked. {_OVERRIDES}")
    label: str | None = Field(None, description="The true class, if the reviewer gave or confirmed one.")
    none_of_these: bool = Field(False, strict=True, description="The image is of none of the classes.")
    reviewer: str | None = Field(None, min_length=1, max_length=200)

    def decision(
        self, image_sha256: str, path: str | None, schema: ConceptSchema, location: str | None = None
    ) -> Decision:
        return Decision(
            image_sha256=image_sha256,
            path=path,
            location=location,
            reviewer=self.reviewer,
            label=self.label,
            none_of_these=self.none_of_these,
            overrides=as_columns(self.overrides, schema),
        )


class FeedbackRequest(Remark):
    upload_field = "image"
    text_fields = ("label", "reviewer", "state", "image_sha256", "path", "request_id")

    image: Annotated[InstanceOf[UploadFile] | None, _FILE] = None
    state: str | None = Field(None, description="Of the image's prediction. Without it, the encoder runs.")
    image_sha256: str | None = Field(
        None, pattern="^[0-9a-fA-F]{64}$", description="The hash of the file, which stands in for `image`."
    )
    path: str | None = Field(None, min_length=1, max_length=4096, description="Your name for the image.")
    request_id: str | None = Field(
        None, min_length=1, max_length=200, description="A request that repeats an id is not stored again."
    )


def _one_of(schema: dict[str, Any]) -> None:
    """Of an `anyOf`, BentoML's client knows only the first, and would drop every `error`."""
    schema["items"] = {"oneOf": schema["items"]["anyOf"]}


class BatchResponse(Record):
    results: list[Prediction | Failure] = Field(
        description="A prediction or an error for each image, in order.", json_schema_extra=_one_of
    )
