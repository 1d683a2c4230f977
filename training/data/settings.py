"""What a user can say about their data."""

import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, field_validator


class DataSettings(BaseModel):
    """The `[data]` table of a configuration. Whatever is left unset is found from the data.

    Each field is also a flag of `gcbm train`, with its docstring as the help.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    images: Path | None = None
    """The folder that the image paths are relative to."""
    image_column: str | None = None
    """The column of image paths."""
    label_column: str | None = None
    """The column of classes."""
    split_column: str | None = None
    """The column that says train, val or test."""
    ignore_columns: tuple[str, ...] = ()
    """A column that is not a concept. Repeat for more."""
    category_columns: tuple[str, ...] = ()
    """A column of categories that looks like numbers or free text. Repeat for more."""
    group_by: str | None = None
    """A column, such as the patient, whose rows stay in one split."""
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

    @field_validator("ignore_columns", "category_columns", "add", mode="before")
    @classmethod
    def _one_or_several(cls, value: object) -> object:
        return (value,) if isinstance(value, str | os.PathLike) else value
