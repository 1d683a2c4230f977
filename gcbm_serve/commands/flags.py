"""A command's flags from the fields of a pydantic model or dataclass, so that each is declared once."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from gcbm_serve.options.fields import ARGUMENT, checked, help_of

Command = Callable[..., None]


def with_flags(record: Any) -> Callable[[Command], Command]:
    """Give a command a flag for each optional field of `record`. Its `**flags` gets those that were typed.

    A field's description is the help, and its title stands for the value there. A tuple's flag is repeated.
    """
    fields = {name: field for name, field in record.__pydantic_fields__.items() if not field.is_required()}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def flagged(**values: Any) -> None:
            command(**{name: v for name, v in values.items() if name not in fields or v is not None})

        own = [one for one in signature(command).parameters.values() if one.kind is not one.VAR_KEYWORD]
        flags = [_flag(name, field) for name, field in fields.items()]
        flagged.__signature__ = signature(command).replace(parameters=own + flags)  # type: ignore[attr-defined]
        return flagged

    return decorate


def from_record(record: Any) -> Callable[[Command], Command]:
    """Give a command the arguments and flags of `record`. It gets the record as its first parameter."""
    fields = record.__pydantic_fields__

    def decorate(command: Command) -> Command:
        def parsed(**values: Any) -> None:
            given = {name: values.pop(name) for name in fields}
            options = checked(record, {name: v for name, v in given.items() if v is not None}, _spelled)
            command(options, **values)

        own = [one.replace(kind=one.KEYWORD_ONLY) for one in signature(command).parameters.values()][1:]
        parsed.__signature__ = Signature([*(_flag(*item) for item in fields.items()), *own])  # type: ignore[attr-defined]
        parsed.__doc__ = record.__doc__
        return parsed

    return decorate


def _spelled(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _flag(name: str, field: FieldInfo) -> Parameter:
    first = (*get_args(field.annotation), field.annotation)[0]
    first = get_args(first)[0] if get_origin(first) is Annotated else first
    kind: Any = first if first in (bool, int, float, Path) else str
    if get_origin(field.annotation) is tuple or name == "sensitivity":
        kind = GenericAlias(list, kind)
    unsaid = field.is_required() or field.default in (None, ()) or kind is bool
    text = f"{help_of(field)}{'' if unsaid else f' [default: {field.default}]'}"
    flag = _spelled(name)
    if kind is bool and field.default is not False:
        flag += f"/--no-{flag[2:]}"
    is_argument = ARGUMENT in field.metadata
    how = typer.Argument(help=text) if is_argument else typer.Option(flag, help=text, metavar=field.title)
    default = Parameter.empty if field.is_required() else None
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind | None, how])
