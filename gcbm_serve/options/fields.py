"""How a record of options is declared and checked, and the fields that several commands share.

A field's help is its docstring, or else the `Doc` of its type, and its title stands for the value there.
Those before `KW_ONLY` may be given to the Python function by position. On the command line, each is a flag
unless it is an `ARGUMENT`.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeVar, cast

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    PlainValidator,
    SkipValidation,
    ValidationError,
)
from pydantic.dataclasses import dataclass
from pydantic.fields import FieldInfo
from pydantic_core import PydanticCustomError, core_schema
from typing_extensions import Doc, dataclass_transform

from gcbm_serve.errors import SettingsError, quoted
from gcbm_serve.records.boxes import CHOICE_OF_FORMAT, BoxFormat
from gcbm_serve.system.storage import StrPath

AnyOptions = TypeVar("AnyOptions")

ARGUMENT = "argument"
_CONFIG = ConfigDict(use_attribute_docstrings=True, allow_inf_nan=False, extra="forbid")


@dataclass_transform(frozen_default=True)
def options_record(declared: type[AnyOptions]) -> type[AnyOptions]:
    return cast(type[AnyOptions], dataclass(frozen=True, config=_CONFIG)(declared))


def checked(
    record: Callable[..., AnyOptions], values: Mapping[str, Any], spell: Callable[[str], str] = str
) -> AnyOptions:
    """The record of `values`. The error for a bad one names its field as `spell` does."""
    try:
        return record(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        name, rule = str(problem["loc"][0]), problem["msg"].replace("Input should", "it should")
        raise SettingsError(f"{spell(name)} can't be {quoted(problem['input'])}: {rule}.") from error


def help_of(field: FieldInfo) -> str:
    shared = (one.documentation for one in field.metadata if isinstance(one, Doc))
    return " ".join((field.description or next(shared, "")).split())


def one_of(*choices: str) -> GetPydanticSchema:
    """Unlike a `Literal`, it lets a typed program pass any `str`."""
    return GetPydanticSchema(lambda _source, _handler: core_schema.literal_schema(list(choices)))


def _text_or_path(value: object) -> object:
    """It is left as it is: a `Path` made of a URL would lose a slash."""
    if not isinstance(value, str | os.PathLike):
        raise PydanticCustomError("path_type", "Input should be a string or a path")
    return value


Source = Annotated[StrPath, PlainValidator(_text_or_path)]
"""A path, or what may stand for one: a URL, a tag or a packaged model's name."""
LocalPath = Annotated[Source, AfterValidator(os.path.expanduser)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0)]
Sensitivities = Sequence[str] | Mapping[str, float] | str

Model = Annotated[Source, ARGUMENT, Doc("A run's or bundle's folder or tag, or a packaged model's name.")]
BundleSource = Annotated[
    Source, ARGUMENT, Doc("A bundle's or run's folder, a tag, or a packaged model's name.")
]
Data = Annotated[LocalPath | None, ARGUMENT]
Images = Annotated[LocalPath | None, Doc("The folder that the image paths are relative to.")]
Embeddings = Annotated[LocalPath | None, Doc("An .npz of the encoder's `features` for these `paths`.")]
MovedEncoder = Annotated[str | None, Doc("The run's encoder, if it has moved or was never named.")]
Sensitivity = Annotated[Sensitivities | None, SkipValidation, Field(title="CLASS=0.95")]
"""It is checked once the model's classes are known."""
BoxNumbers = Annotated[BoxFormat | None, Doc(f"What a box's four numbers are: {CHOICE_OF_FORMAT}.")]
DataConfig = Annotated[Source | None, Doc("A TOML file, whose [data] table says how DATA is read.")]
Force = Annotated[bool, Doc("Replace the output if it exists.")]
Port = Annotated[int, Field(ge=0, le=65535), Doc("On 127.0.0.1. 0 takes any free one.")]
Browser = Annotated[bool, Doc("Open the page, if this is a terminal on a desktop.")]
