"""A Typer command from a function that takes records of options, so that each option is declared once."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import partial
from inspect import Parameter, Signature, signature
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from gcbm_serve.commands.advice import for_command
from gcbm_serve.options.fields import ARGUMENT, checked, help_of
from gcbm_serve.system.storage import StrPath
from gcbm_serve.system.terminal import worded

Fields = Mapping[str, FieldInfo]
AsJson = Annotated[bool, typer.Option("--json", help="Print the whole result as JSON.")]

_METAVARS = {int: "N", float: "NUMBER", Path: "PATH"}


def as_command(function: Callable[..., bool | None]) -> Callable[..., None]:
    """A parameter that is a record gives an argument or a flag for each field. Others are left to Typer.

    `**settings: Annotated[Any, fields]` gets those of further flags that were typed, unchecked.
    If the function returns False, its result was made and found wanting, so the exit code is 1.
    """
    records: dict[str, Any] = {}
    fields: dict[str, FieldInfo] = {}
    others = []
    for name, parameter in signature(function).parameters.items():
        if parameter.kind is Parameter.VAR_KEYWORD:
            fields |= get_args(parameter.annotation)[1]
        elif hasattr(parameter.annotation, "__pydantic_fields__"):
            records[name] = parameter.annotation
            fields |= parameter.annotation.__pydantic_fields__
        else:
            others.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))

    def command(**values: Any) -> None:
        typed = {name: value for name, value in values.items() if value is not None}
        for name, record in records.items():
            own = {field: typed.pop(field) for field in record.__pydantic_fields__ if field in typed}
            typed[name] = checked(record, own, partial(_spelled, fields))
        with worded(partial(for_command, [_spelled(fields, name) for name in fields])):
            if function(**typed) is False:
                raise typer.Exit(1)

    parameters = [_parameter(fields, name) for name in fields]
    command.__signature__ = Signature(parameters + others)  # type: ignore[attr-defined]
    return command


def _spelled(fields: Fields, name: str) -> str:
    return name.upper() if ARGUMENT in fields[name].metadata else f"--{name.replace('_', '-')}"


def _parameter(fields: Fields, name: str) -> Parameter:
    """Typer only splits the words up. The record parses them, checks them and fills in the defaults."""
    field, spelled = fields[name], _spelled(fields, name)
    kind = _first_choice(field.annotation)
    words: Any = bool if kind is bool else str
    if get_origin(kind) is tuple and ... not in get_args(kind):
        words = tuple[str, str]  # A pair, which follows one flag.
    elif get_origin(kind) in (tuple, Sequence):
        words = list[str]
    if ARGUMENT in field.metadata:
        how = typer.Argument(help=_help(field))
    else:
        negation = f"/--no-{spelled[2:]}" if kind is bool and field.default is not False else ""
        metavar = None if kind is bool else field.title or _METAVARS.get(kind, "TEXT")
        how = typer.Option(spelled + negation, help=_help(field), metavar=metavar)
    default = Parameter.empty if field.is_required() else None
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[words | None, how])


def _first_choice(annotation: Any) -> Any:
    """`int` for `Count | None`."""
    if annotation == StrPath:
        return Path
    is_choice = get_origin(annotation) in (Annotated, Union, UnionType)
    return _first_choice(get_args(annotation)[0]) if is_choice else annotation


def _help(field: FieldInfo) -> str:
    text = help_of(field)
    default = field.default.value if isinstance(field.default, Enum) else field.default
    if field.is_required() or default is None or default is False or default == ():
        return text
    return f"{text} [default: {'on' if default is True else default}]"
