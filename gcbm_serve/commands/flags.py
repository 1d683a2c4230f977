"""A command's flags from the fields of a pydantic model or dataclass, so that each is declared once."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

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


def _flag(name: str, field: FieldInfo) -> Parameter:
    first = (*get_args(field.annotation), field.annotation)[0]
    kind: Any = first if first in (bool, int, float, Path) else str
    if get_origin(field.annotation) is tuple:
        kind = GenericAlias(list, kind)
    default = "" if field.default in (None, ()) or kind is bool else f" [default: {field.default}]"
    low, high = (
        next((getattr(m, end) for m in field.metadata if hasattr(m, end)), None) for end in ("ge", "le")
    )
    option = typer.Option(
        f"--{name.replace('_', '-')}",
        help=f"{field.description}{default}",
        metavar=field.title,
        min=low,
        max=high,
    )
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option])
