"""What a user can say about their data."""

import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, field_serializer, field_validator

from gcbm_serve.images.stacks import StackChoice
from gcbm_serve.records.boxes import BoxFormat


class DataSettings(BaseModel):
    """The `[data]` table of a configuration. Whatever is left unset is found from the data.

    Each field but the fractions is also a flag of `gcbm train`, with its docstring as the help.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    images: Path | None = None
    """The folder that the image paths are relative to."""
    sheet: str | None = None
    """The sheet of a workbook."""
    image_column: tuple[str, ...] = ()
    """The column of image paths. Repeat it if a row has several views of one case."""
    case_column: str | None = None
    """A column that names each image's case. The images of a case get one answer."""
    label_column: str | None = None
    """The column of classes."""
    class_columns: tuple[str, ...] = ()
    """A yes/no column that is named for a class, where each class has one. Repeat for more."""
    classes: tuple[str, ...] = ()
    """A class to keep, or NAME=CLASS,CLASS to name and merge classes. Repeat for more."""
    split_column: str | None = None
    """The column that says train, val or test."""
    concept_columns: tuple[str, ...] = ()
    """A column that is a concept. The others are then left out. Repeat for more."""
    ignore_columns: tuple[str, ...] = ()
    """A column that is not a concept. Repeat for more."""
    category_columns: tuple[str, ...] = ()
    """A column of categories that looks like numbers or free text. Repeat for more."""
    ordered_columns: tuple[str, ...] = ()
    """A concept's or the class's column of grades or measurements. NAME=LOW,MID,HIGH gives the order of
    words, or where to cut numbers. Repeat for more."""
    fact_columns: tuple[str, ...] = ()
    """A column that is given with an image and never predicted, such as the age. Repeat for more."""
    unknown: tuple[str, ...] = ()
    """A word or number that, in a concept's column, means not labelled. Repeat for more."""
    group_by: str | None = None
    """A column, such as the patient, whose rows stay in one split."""
    find_views: bool = True
    """Without --group-by, keep images together that the encoder takes for views of one subject."""
    roi: tuple[str, ...] = ()
    """The region to look at: a column of masks, or four that are a box. Repeat for those."""
    box_format: BoxFormat | None = None
    """What a box's four numbers are: xyxy, xywh, cxcywh or percent. Needed unless the columns' names say."""
    points: Path | None = None
    """A table of path, concept or group, x and y, in fractions: where to look."""
    masks: str | None = None
    """A column of mask files: where to look for every concept."""
    stack: StackChoice | None = None
    """What to read of a file of several frames: first, middle, max, mean or a number. Of several channels:
    those to show as red, green and blue, such as 1,2,3. Of both: max,1,2,3."""
    class_concepts: Path | None = None
    """A class-by-concept matrix."""
    concepts: Path | None = None
    """A list of concepts in words, for label-free models."""
    skip_bad: bool = False
    """List bad rows and go on without them."""
    val_fraction: float = Field(0.1, gt=0, lt=1)
    """If there is no validation split."""
    test_fraction: float = Field(0.2, ge=0, lt=1)
    """If there are no splits."""
    add: tuple[Path, ...] = ()
    """A table of corrections. Repeat for more."""
    splits_from: Path | None = None
    """A run whose splits, corrections and, without --config, settings are kept."""

    @property
    def says_where(self) -> bool:
        return bool(self.points or self.masks)

    @property
    def picture_columns(self) -> tuple[str, ...]:
        """Those of regions and masks, which hold neither the images nor concepts."""
        return (*self.roi, self.masks) if self.masks else self.roi

    @property
    def has_cases(self) -> bool:
        return bool(self.case_column or self.image_column[1:])

    @property
    def declared_columns(self) -> tuple[str, ...]:
        return tuple(declared(self.ordered_columns + self.fact_columns))

    @field_validator(
        *("image_column", "class_columns", "concept_columns", "ignore_columns", "category_columns"),
        *("ordered_columns", "fact_columns", "roi", "add"),
        mode="before",
    )
    @classmethod
    def _one_or_several(cls, value: object) -> object:
        return (value,) if isinstance(value, str | os.PathLike) else value or ()

    @field_serializer("image_column")
    def _one_as_text(self, columns: tuple[str, ...]) -> tuple[str, ...] | str | None:
        return columns if columns[1:] else next(iter(columns), None)

    @field_validator("classes", "unknown", mode="before")
    @classmethod
    def _as_cells(cls, value: object) -> object:
        """These may be numbers, as a table's cells may."""
        values = (value,) if isinstance(value, str | int | float) else value
        return [str(one) for one in values] if isinstance(values, list | tuple) else values


def declared(texts: Iterable[str]) -> dict[str, list[str]]:
    """Each column, from `NAME` or `NAME=VALUE,VALUE`, with any values."""
    parts = (text.partition("=") for text in texts)
    return {
        name.strip(): [one.strip() for one in given.split(",") if one.strip()] for name, _, given in parts
    }


def holds_embeddings(source: Path) -> bool:
    return source.suffix.lower() == ".npz"
