"""What a user can say about their data."""

import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, field_validator


class DataSettings(BaseModel):
    """The `[data]` table of a configuration. Whatever is left unset is found from the data."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    images: Path | None = None
    """The folder that image paths are relative to."""
    image_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    ignore_columns: tuple[str, ...] = ()
    category_columns: tuple[str, ...] = ()
    """Columns to read as exclusive groups, whatever they look like."""
    group_by: str | None = None
    """A column, such as the patient, whose rows stay in one split."""
    class_concepts: Path | None = None
    """A class-by-concept matrix."""
    concepts: Path | None = None
    """A list of concepts in words, for data without concept labels."""
    skip_bad: bool = False
    val_fraction: float = Field(0.1, gt=0, lt=1)
    test_fraction: float = Field(0.2, ge=0, lt=1)
    add: tuple[Path, ...] = ()
    """Tables of corrections."""
    splits_from: Path | None = None
    """A run whose splits and corrections are kept."""

    @field_validator("ignore_columns", "category_columns", "add", mode="before")
    @classmethod
    def _one_or_several(cls, value: object) -> object:
        return (value,) if isinstance(value, str | os.PathLike) else value
