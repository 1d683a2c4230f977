"""`python scripts/write_reference.py` writes those pages of docs/reference that come from the code."""

import inspect
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel

import gcbm_serve
from gcbm_serve import GcbmError, Prediction, Predictor
from gcbm_serve.batch.store.record import JobSummary
from gcbm_serve.commands.main import build_app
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
        "The [data flags](commands.md#train) go under `[data]` too, with underscores for hyphens."
    )
    yield _fields(Settings)
    flags = [flag.name for flag in gcbm_command("train").params]
    for name, table in Settings():
        if isinstance(table, BaseModel):
            yield f"### `[{name}]`"
            yield _fields(type(table), but=flags if name == "data" else ())
    yield "## The service"
    yield "These are environment variables."
    yield _fields(service_settings.ServiceSettings, service_settings.variable)


def python() -> Iterator[str]:
    yield "# Python"
    yield "The classes, functions and errors here are imported from `gcbm_serve`."
    yield "## Predictor"
    yield _docstring(Predictor)
    members = {name: member for name, member in vars(Predictor).items() if not name.startswith("_")}
    properties = {name: member for name, member in members.items() if isinstance(member, property)}
    yield "\n".join(_item([name], [], _docstring(member)) for name, member in properties.items())
    for name in (name for name in members if name not in properties):
        yield from _function(getattr(Predictor, name))
    yield "## A prediction"
    yield "A `Prediction` has the same fields in Python, in `--json` and over HTTP."
    yield "\n".join(_parts(Prediction))
    yield from _function(Prediction.concept)
    yield "## Functions"
    yield (
        "Each does what [the command of its name](commands.md) does, and a keyword is the flag of its name.\n"
        "A path is a `str` or a `Path`. A bad value raises `SettingsError`."
    )
    public = {name: getattr(gcbm_serve, name) for name in gcbm_serve.__all__}
    for name in (name for name in ENTRY_POINTS if name in public):
        yield from _function(public[name])
        if name == "score":
            yield f"It returns a summary. {_docstring(JobSummary)}"
            yield "\n".join(_parts(JobSummary))
    yield from _function(gcbm_serve.to_frame)
    yield "## Errors"
    yield "Each has a message that names the cause, and the `code` in brackets."
    kinds = [kind for kind in public.values() if isinstance(kind, type) and issubclass(kind, GcbmError)]
    yield "\n".join(_item([kind.__name__], [f"`{kind.code}`"], _docstring(kind)) for kind in kinds)


def _function(function: Callable[..., object]) -> Iterator[str]:
    """Its signature is given without the types, which an editor shows."""
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    plain = inspect.Signature([one.replace(annotation=one.empty) for one in parameters])
    yield f"### {function.__qualname__}"
    yield f"`{function.__name__}{plain}`"
    yield _docstring(function).partition("\n\nArgs:")[0].replace("\n\n", "\n")


def _docstring(member: object) -> str:
    return inspect.getdoc(member) or ""


def _parts(record: type[BaseModel], indent: str = "") -> Iterator[str]:
    """A field that holds records lists their fields, and under it come those that have a description."""
    for name, field in record.model_fields.items():
        held = [one for one in get_args(field.annotation) if hasattr(one, "model_fields")]
        keys = [f"`{key}`" for one in held for key in one.model_fields]
        if field.description or not indent:
            yield indent + _item([name], keys, field.description)
        for one in held:
            yield from _parts(one, f"{indent}  ")


def gcbm_command(name: str) -> Any:
    with ExitStack() as stack:
        group: Any = typer.main.get_command(build_app(stack, name))
        return group.commands[name]


def _arguments(command: Any) -> list[Any]:
    return [p for p in command.params if not p.opts[0].startswith("--")]


def _option(option: Any) -> str:
    text, _, stated = (option.help or "").partition("[default: ")
    return _item([*option.opts, *option.secondary_opts], [stated.removesuffix("]")] if stated else [], text)


def _fields(model: type[BaseModel], spell: Callable[[str], str] = str, but: Container[str] = ()) -> str:
    lines = []
    for name, field in model.model_fields.items():
        if name in but or isinstance(field.default, BaseModel):
            continue
        notes = ["false"] if field.default is False else _default(field.default)
        if get_origin(field.annotation) is Literal:
            notes += [f"or {choice}" for choice in get_args(field.annotation) if choice != field.default]
        lines.append(_item([spell(name)], notes, field.description))
    return "\n".join(lines)


def _default(value: object) -> list[str]:
    """A switch that is off, and a value that is unset, go without saying."""
    if value is None or value is False or value == ():
        return []
    return ["true" if value is True else str(value)]


def _item(names: Iterable[str], notes: list[str], text: str | None) -> str:
    head = ", ".join(f"`{name}`" for name in names) + (f" ({', '.join(notes)})" if notes else "")
    return f"- {head}: {' '.join((text or '').split())}".removesuffix(": ")


def pages() -> dict[Path, str]:
    return {
        FOLDER / f"{page.__name__}.md": "\n\n".join([_NOTICE, *filter(None, page())]) + "\n"
        for page in (commands, settings, python)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
