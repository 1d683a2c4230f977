"""What the routes take and give."""

from collections.abc import Iterator
from typing import IO, Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    InstanceOf,
    SkipValidation,
    StrictBool,
    StrictStr,
    StringConstraints,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from starlette.datastructures import UploadFile
from typing_extensions import Self

from gcbm_serve.bundle.manifest import Manifest, ModelFacts
from gcbm_serve.errors import ImageError, OverrideError
from gcbm_serve.images.formats import IMAGE_SUFFIXES
from gcbm_serve.images.regions import is_box
from gcbm_serve.inference.explainer import MOST_SIMILAR, TOP_CLASSES, Explainer
from gcbm_serve.inference.similar import has_training_images
from gcbm_serve.records.boxes import CHOICE_OF_FORMAT, Box, BoxFormat
from gcbm_serve.records.calibration import Threshold
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.edits import ExpertRule
from gcbm_serve.records.places import Point
from gcbm_serve.records.prediction import Prediction
from gcbm_serve.records.record import Record
from gcbm_serve.records.trust import parse_trust
from gcbm_serve.tables.writing import as_csv
from service.feedback.annotation import Entry, Name
from service.feedback.correction import Decision, Origin, Said, as_columns, by_question, check_class
from service.feedback.table import CorrectionsTable, Row
from service.http.bodies import Message
from service.intake.refusals import Failure, Refusal
from service.intake.settings import Limits, variable

# "file" is how BentoML's client knows to send a form. The OpenAPI document respells it.
_FILE = WithJsonSchema({"type": "file", "format": "binary"})
File = Annotated[InstanceOf[UploadFile], _FILE]
# `parse_overrides` checks these, and its errors name the concept.
OverrideMap = SkipValidation[dict[str, bool | float | str | None] | None]
# As are these by `parse_box`, which takes no mask: a client's text must never name a file.
BoxGiven = SkipValidation[list[float] | str | None]
AskedTrust = Annotated[float | Literal["auto"], BeforeValidator(parse_trust)]
Reviewer = Annotated[str, Field(min_length=1, max_length=200)]
Revision = Annotated[int, Field(ge=0, strict=True)]
# Without `fail_fast`, a megabyte of wrong elements becomes a million errors.
Names = Annotated[list[str], Field(fail_fast=True)]
Sha256 = Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{64}$", to_lower=True)]


def _in_fractions(box: Box) -> Box:
    if not (0 <= box.left < box.right <= 1 and 0 <= box.top < box.bottom <= 1):
        raise ValueError("it must be left, top, right and bottom, each from 0 to 1")
    return box


ImageName = Annotated[
    str | None, Field(min_length=1, max_length=4096, description="Your name for the image.")
]
Group = Annotated[
    str | None, Field(min_length=1, max_length=200, description="Its patient, as for --group-by.")
]
Fractions = Annotated[
    Annotated[Box, AfterValidator(_in_fractions)] | None,
    Field(description="The box that the model looked at: left, top, right and bottom, in fractions."),
]

_BOX_LETTERS, _MOST_ANNOTATIONS = 200, 2000
_OVERRIDES = "A concept's name to true, false or a number from 0 to 1, or a group's name to its value."
TRUST = "How reliable the overrides are, from 0 to 1. 1 takes them at their word, and auto judges them."
REVIEWER = "Who gave the overrides. auto then starts from how reliable this person has been."
_POINTS = "A concept's or group's name to where it is: x and y, in fractions of the upright image's sides."
_ROI = "The box to look at: left, top, right and bottom, in pixels or in fractions of the sides."


class AnswerOptions(Message):
    """How to answer. Each is the explainer's keyword of the same name."""

    text_fields: ClassVar[tuple[str, ...]] = ("trust", "reviewer", "versus")

    suggest: int = Field(0, ge=0, strict=True, description="How many things worth checking to name.")
    top_k: int = Field(TOP_CLASSES, ge=1, strict=True, description="How many classes to list.")
    trust: AskedTrust | None = Field(None, description=f"{TRUST} Left out, it is the model's own.")
    reviewer: Reviewer | None = Field(None, description=REVIEWER)
    versus: StrictStr | StrictBool | None = Field(
        None, description="A class to set the label against, for `contrast`. In JSON, true is the runner-up."
    )
    similar: int = Field(0, ge=0, strict=True, description="How many of the nearest training images to name.")

    def keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in AnswerOptions.model_fields}


class ImageOptions(AnswerOptions):
    locate: StrictBool | Names = Field(
        False, description="Asks for `locations`: true, or a list of the names of concepts and groups."
    )
    box_format: BoxFormat = Field("xyxy", description=f"What the numbers of `roi` are: {CHOICE_OF_FORMAT}.")

    @field_validator("locate")
    @classmethod
    def _each_once(cls, locate: bool | list[str]) -> bool | list[str]:
        """Each image of a batch goes through them."""
        return list(dict.fromkeys(locate)) if isinstance(locate, list) else locate

    def keywords(self) -> dict[str, Any]:
        return {**super().keywords(), "locate": self.locate}


class PredictRequest(ImageOptions):
    upload_field = "image"
    takes_bare_image = True
    text_fields = ("trust", "reviewer", "versus", "roi", "box_format")
    mask_fields = ("roi",)

    image: File
    roi: BoxGiven = Field(None, description=f"{_ROI} In a form, it may be a mask's file instead.")
    overrides: OverrideMap = Field(None, description=_OVERRIDES)


class BatchRequest(ImageOptions):
    upload_field = "images"
    takes_several = True
    text_fields = ("trust", "reviewer", "versus", "box_format")

    images: list[File] = Field(min_length=1, fail_fast=True)
    case: bool = Field(
        False, strict=True, description="The images are views of one case, and get one result."
    )
    overrides: SkipValidation[list[OverrideMap] | OverrideMap] = Field(
        None, description="A list with one set of overrides, or null, for each image; or one set for all."
    )
    roi: SkipValidation[list[BoxGiven] | BoxGiven] = Field(
        None, description=f"A list with one box, or null, for each image; or one box for all. {_ROI}"
    )

    @classmethod
    def check_lengths(cls, fields: dict[str, Any], limits: Limits) -> None:
        if len(str(fields.get("roi"))) > _BOX_LETTERS * limits.longest_batch:  # Each image would parse it.
            raise Refusal("roi is far too long for a box, or for a list of one for each image.")

    def each(self) -> Iterator[tuple[IO[bytes], Any, Any, BoxFormat]]:
        """Each image, with its overrides and its box."""
        count = len(self.images)
        overrides = self.overrides if isinstance(self.overrides, list) else [self.overrides] * count
        if len(overrides) != count:
            raise OverrideError(f"There are {count} images but {len(overrides)} sets of overrides.")
        boxes = self.roi if isinstance(self.roi, list) and not is_box(self.roi) else [self.roi] * count
        if len(boxes) != count:
            raise ImageError(f"There are {count} images but {len(boxes)} boxes in roi.")
        files = (image.file for image in self.images)
        return zip(files, overrides, boxes, [self.box_format] * count, strict=True)

    def check_maps(self, model: Manifest, limits: Limits) -> None:
        maps = len(self.locate) if isinstance(self.locate, list) else len(model.concepts) * self.locate
        values = len(self.images) * maps * (model.places.grid**2 if model.places else 0)
        if values > limits.max_map_values:
            raise Refusal(
                f"The maps could have {values:,} values, past the limit of {limits.max_map_values:,} "
                f"({variable('max_map_values')}). Send fewer images, or name fewer concepts to locate."
            )


class InterveneRequest(AnswerOptions):
    state: str = Field(description="The `state` of an earlier prediction.")
    overrides: OverrideMap = Field(None, description=f"The complete set. {_OVERRIDES}")

    @model_validator(mode="before")
    @classmethod
    def _has_no_region(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("roi") is not None:
            raise ValueError("a state is of the roi that it was predicted with. For another, use /predict")
        return fields


class Statement(Message):
    """What a person says of an image."""

    overrides: OverrideMap = Field(None, description=f"Every concept that they checked. {_OVERRIDES}")
    label: str | None = Field(None, description="The true class, if the reviewer gave or confirmed one.")
    none_of_these: bool = Field(False, strict=True, description="The image is of none of the classes.")
    points: Annotated[dict[str, Point], Field(fail_fast=True)] | None = Field(None, description=_POINTS)

    def said(self, schema: ConceptSchema) -> Said:
        overrides, points = as_columns(self.overrides, schema), by_question(self.points, schema)
        return Said(label=self.label, none_of_these=self.none_of_these, overrides=overrides, points=points)


class FeedbackRequest(Statement):
    upload_field = "image"
    text_fields = ("label", "reviewer", "state", "image_sha256", "path", "request_id", "roi", "group")

    reviewer: Reviewer | None = None
    based_on: Revision | None = Field(
        None,
        description="The `own_revision` of /decisions. If the reviewer has decided since, this is refused.",
    )
    settles: Annotated[dict[Name, Revision], Field(fail_fast=True)] | None = Field(
        None, description="Each topic on which this overrules others, to the `revision` of /decisions."
    )
    image: Annotated[InstanceOf[UploadFile] | None, _FILE] = None
    state: str | None = Field(None, description="Of the image's prediction. Without it, the encoder runs.")
    roi: BoxGiven = Field(None, description=_ROI)
    image_sha256: Sha256 | None = Field(None, description="The file's hash, which stands in for `image`.")
    path: ImageName = None
    group: Group = None
    request_id: str | None = Field(
        None, min_length=1, max_length=200, description="A request that repeats an id is not stored again."
    )

    def decision(self, image_sha256: str, region: Box | None, model: Manifest) -> Decision:
        # Each later reading of the image goes through them. Those of an earlier model may be among them.
        if len(self.settles or ()) > 2 * (len(model.concepts) + 1):
            raise Refusal("`settles` has far more topics than the model. Give those of /decisions.")
        check_class(said := self.said(model), model.classes)
        about = {"image_sha256": image_sha256, "path": self.path, "region": region, "group": self.group}
        by = {"reviewer": self.reviewer, "settles": self.settles or {}}
        return Decision.model_validate(dict(said) | about | by)


class DecisionsRequest(Message):
    reviewer: Reviewer | None = None
    image_sha256: Sha256
    region: Fractions = None
    blind: bool = Field(False, strict=True, description="Leave out what other reviewers said.")


class AnnotationsRequest(DecisionsRequest):
    upload_field = "image"
    text_fields = ("reviewer", "state", "image_sha256", "path", "group")

    annotations: list[Entry] = Field(fail_fast=True)
    image: Annotated[InstanceOf[UploadFile] | None, _FILE] = None
    state: str | None = Field(
        None, description="Of the prediction that was on show, whichever model made it."
    )
    path: ImageName = None
    group: Group = None

    @classmethod
    def check_lengths(cls, fields: dict[str, Any], limits: Limits) -> None:
        if isinstance(given := fields.get("annotations"), list) and len(given) > _MOST_ANNOTATIONS:
            raise Refusal(f"One request takes at most {_MOST_ANNOTATIONS:,} annotations.")

    def origin(self) -> Origin:
        return Origin(image_sha256=self.image_sha256, path=self.path, region=self.region, group=self.group)


class NamesRequest(Message):
    unnamed: str = Field(pattern="^unnamed-[0-9a-f]{8,32}$", description="What a browser has called itself.")
    reviewer: Reviewer


class Named(Record):
    reviewer: str | None = Field(description="The first name that it took, whose its annotations are.")


class ModelRequest(Message):
    methods = ("GET", "POST")  # BentoML's client sends only the latter.


class PreviewRequest(Message):
    upload_field = "image"

    image: File
    full: bool = Field(False, strict=True, description="Give the whole image, and not a thumbnail.")


class Preview(Record):
    image_sha256: str
    url: str = Field(description="A `data:` URL.")
    is_plain: bool = Field(description="Whether a browser shows the file itself as the model decodes it.")


class PicturesRequest(Message):
    paths: list[str] = Field(fail_fast=True, description="From a prediction's `similar`.")

    def answered(self, explainer: Explainer) -> "Pictures":
        if len(self.paths) > MOST_SIMILAR:
            raise Refusal(f"One request takes at most {MOST_SIMILAR} paths.")
        return Pictures(pictures=list(map(explainer.training_images().picture, self.paths)))


class Pictures(Record):
    pictures: list[str] = Field(
        description="A thumbnail's `data:` URL for each. It is blank if there is none."
    )


class TableRow(Statement):
    path: str = Field(min_length=1)
    none_of_these: bool = False
    image_sha256: Sha256 | None = None
    region: Fractions = None


class TableResponse(Record):
    csv: str
    summary: str


class TableRequest(Message):
    rows: list[TableRow] = Field(fail_fast=True)

    @classmethod
    def check_lengths(cls, fields: dict[str, Any], limits: Limits) -> None:
        if isinstance(rows := fields.get("rows"), list) and len(rows) > limits.max_rows:
            raise Refusal(f"One request takes at most {limits.max_rows:,} rows ({variable('max_rows')}).")

    def written(self, schema: ConceptSchema) -> TableResponse:
        table = CorrectionsTable([schema])
        for row in self.rows:
            region = str(row.region or "")
            table.put((row.path, region), Row(row.path, row.said(schema), row.image_sha256 or "", region))
        return TableResponse(csv=as_csv(table.lines()).decode(), summary=table.summary())


def _one_of(schema: dict[str, Any]) -> None:
    """Of an `anyOf`, BentoML's client knows only the first, and would drop every `error`."""
    schema["items"] = {"oneOf": schema["items"]["anyOf"]}


class BatchResponse(Record):
    results: list[Prediction | Failure] = Field(
        description="A prediction or an error for each image, in order.", json_schema_extra=_one_of
    )


class ServedModel(ModelFacts):
    """What the console needs to know, whichever server is behind it."""

    review_threshold: Threshold | None = Field(description="Null if the model has not been calibrated.")
    feedback: bool = Field(description="Whether corrections are kept.")
    rules: tuple[ExpertRule, ...]
    similar: bool = Field(description="Whether it holds training images, to give as similar cases.")
    image_suffixes: tuple[str, ...] = Field(IMAGE_SUFFIXES, description="Of the files that it can read.")

    @classmethod
    def of(cls, manifest: Manifest, **serving: Any) -> Self:
        threshold = manifest.calibration.threshold if manifest.calibration.is_fitted else None
        facts = manifest.model_dump(include=set(ModelFacts.model_fields))
        return cls(
            **facts,
            review_threshold=threshold,
            rules=manifest.rules,
            similar=has_training_images(manifest),
            **serving,
        )


class ModelInfo(ServedModel):
    """The model being served, and how. `classes` and `concepts` are in tensor order."""

    precision: str
    backend: str
    example: str | None = Field(description="The packaged model that is served because none was chosen.")
    workers: int
    threads: int = Field(description="The cores that each worker's encoder uses.")
    limits: Limits
