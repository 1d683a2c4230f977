"""`python scripts/write_reference.py` writes those pages of docs/reference that come from the code."""

import ast
import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from enum import Enum
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel

from gcbm_serve import errors
from gcbm_serve.commands.main import build_app
from gcbm_serve.records.prediction import Prediction
from gcbm_serve.system.entry_points import ENTRY_POINTS
from service.intake import settings as service_settings
from training.settings.run import Settings

FOLDER = Path(__file__).resolve().parents[1] / "docs" / "reference"
_NOTICE = "<!-- Written by scripts/write_reference.py. Edit the code, not this page. -->"
_COMMON = 3  # An option that this many commands describe in the same words is described once.


def commands() -> Iterator[str]:
    found = {name: gcbm_command(name) for name in ENTRY_POINTS}
    options = {
        name: [p for p in command.params if p.opts[0].startswith("--")] for name, command in found.items()
    }
    uses = Counter(_option(option) for some in options.values() for option in some)
    yield "# Commands"
    yield "Defaults are in brackets, and `--help` says more. A mistake ends with one message and exit code 2."
    yield "Several commands share these options:"
    yield "\n".join(line for line, count in uses.items() if count >= _COMMON)
    for name, command in found.items():
        arguments = [p.name.upper() if p.required else f"[{p.name.upper()}]" for p in _arguments(command)]
        shared = [f"[{p.opts[0]}]" for p in options[name] if uses[_option(p)] >= _COMMON]
        usage = " ".join(["gcbm", name, *arguments, *shared])
        yield f"## {name}"
        yield f"`{usage}`: {ENTRY_POINTS[name].summary}"
        yield "\n".join(line for line in map(_option, options[name]) if uses[line] < _COMMON)


def settings() -> Iterator[str]:
    yield "# Settings"
    yield "## Training"
    yield (
        "These are the keys of a [`--config` file](../training.md#settings). The defaults are `cbm`'s.\n"
        "The [data flags](commands.md#train) go under `[data]`, with underscores for hyphens."
    )
    yield _fields(Settings)
    for name, table in Settings():
        if isinstance(table, BaseModel) and name != "data":
            yield f"### `[{name}]`"
            yield _fields(type(table))
    yield "## The service"
    yield "These are environment variables."
    yield _fields(service_settings.ServiceSettings, service_settings.variable)


def python() -> Iterator[str]:
    yield "# Predictions and errors"
    yield "## A prediction"
    yield "It has the same fields in Python, in `--json` and over HTTP."
    yield _fields(Prediction, defaults=False)
    yield "## Errors"
    yield "Each has a `code`, and a message that names the cause."
    kinds = (
        kind
        for kind in vars(errors).values()
        if isinstance(kind, type) and issubclass(kind, errors.GcbmError)
    )
    yield "\n".join(_item([kind.__name__], [], (kind.__doc__ or "").partition("\n\n")[0]) for kind in kinds)


def gcbm_command(name: str) -> Any:
    with ExitStack() as stack:
        group: Any = typer.main.get_command(build_app(stack, name))
        return group.commands[name]


def _arguments(command: Any) -> list[Any]:
    return [p for p in command.params if not p.opts[0].startswith("--")]


def _option(option: Any) -> str:
    text, _, stated = (option.help or "").partition("[default: ")
    default = [stated.removesuffix("]")] if stated else _default(option.default)
    return _item([*option.opts, *option.secondary_opts], default, text)


def _fields(model: type[BaseModel], spell: Callable[[str], str] = str, *, defaults: bool = True) -> str:
    docstrings, lines = _attribute_docstrings(model), []
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            continue
        notes = (["false"] if field.default is False else _default(field.default)) if defaults else []
        if get_origin(field.annotation) is Literal:
            notes += [f"or {choice}" for choice in get_args(field.annotation) if choice != field.default]
        for part in get_args(field.annotation):
            if isinstance(part, type) and issubclass(part, BaseModel):
                notes += [f"`{key}`" for key in part.model_fields]
        lines.append(_item([spell(name)], notes, field.description or docstrings.get(name, "")))
    return "\n".join(lines)


def _attribute_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Python keeps no docstring of an attribute, so they are read from the source."""
    found = {}
    for kind in model.__mro__[: model.__mro__.index(BaseModel)]:
        for statements in pairwise(ast.walk(ast.parse(inspect.getsource(kind)))):
            match statements:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = text
    return found


def _default(value: object) -> list[str]:
    """A switch that is off, and a value that is unset, go without saying."""
    if value is None or value is False or value == ():
        return []
    return ["true" if value is True else str(value.value if isinstance(value, Enum) else value)]


def _item(names: Iterable[str], notes: list[str], text: str) -> str:
    head = ", ".join(f"`{name}`" for name in names) + (f" ({', '.join(notes)})" if notes else "")
    return f"- {head}: {' '.join(text.split())}".removesuffix(": ")


def pages() -> dict[Path, str]:
    return {
        FOLDER / f"{page.__name__}.md": "\n\n".join([_NOTICE, *filter(None, page())]) + "\n"
        for page in (commands, settings, python)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
