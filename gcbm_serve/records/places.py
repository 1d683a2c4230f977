"""Where in an image a concept is: what a model knows of it, and what a person can say."""

from typing import Annotated

from pydantic import Field, PositiveInt

from gcbm_serve.records.record import Record

_Fraction = Annotated[float, Field(ge=0, le=1)]
Point = tuple[_Fraction, _Fraction]
"""x and y, as fractions of the upright image's width and height."""


class Places(Record):
    """Of a model that reads each concept from a place."""

    grid: PositiveInt
    """A map has this many rows, and as many columns."""
    taught: tuple[str, ...] = ()
    """The questions for which training had points or masks."""
