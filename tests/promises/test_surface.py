"""Promise 1: a program written against a release keeps working.

surface.txt lists what users may rely on, one fact a line. Lines may be added, never removed.
`python tests/promises/test_surface.py` adds the new ones. tests/service guards the HTTP schema.
"""

import inspect
from contextlib import ExitStack
from pathlib import Path

import typer
from pydantic import BaseModel

import gcbm_serve
from gcbm_serve import prediction
from gcbm_serve.artifacts import packaged_runs
from gcbm_serve.cli import build_app
from gcbm_serve.entry_points import ENTRY_POINTS
from training.configuration import recipes
from training.models import MODELS
from training.settings import Settings

SNAPSHOT = Path(__file__).with_name("surface.txt")
PUBLIC_METHODS = ("load", "predict", "predict_batch", "intervene")


def parameters(owner, function):
    """What a call needs is one line, so that a new required parameter breaks it."""
    found = list(inspect.signature(function).parameters.values())
    required = [p.name for p in found if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    yield f"{owner} requires ({', '.join(required)})"
    for position, p in enumerate(found):
        place = f" at {position}" if p.kind is p.POSITIONAL_OR_KEYWORD else ""
        yield f"{owner} takes {p.name}{place}" + ("" if p.default is p.empty else f" = {p.default!r}")


def fields(owner, record):
    for name, field in record.model_fields.items():
        yield f"{owner}.{name}"
        if isinstance(field.default, BaseModel):
            yield from fields(f"{owner}.{name}", type(field.default))


def python_surface():
    for name in gcbm_serve.__all__:
        value = getattr(gcbm_serve, name)
        yield f"python {name}"
        if inspect.isfunction(value):
            yield from parameters(f"python {name}", value)
        elif issubclass(value, Exception):
            yield f"python {name} has code {value.code}"
            yield from (f"python {name} is a {base.__name__}" for base in value.__mro__[1:-3])
    for name in PUBLIC_METHODS:
        yield from parameters(f"python Predictor.{name}", getattr(gcbm_serve.Predictor, name))
    for name, _ in inspect.getmembers(gcbm_serve.Predictor, lambda member: isinstance(member, property)):
        yield f"python Predictor.{name}"
    yield from parameters("python Prediction.concept", gcbm_serve.Prediction.concept)
    for name, record in inspect.getmembers(prediction, inspect.isclass):
        yield from fields(f"field {name}", record)


def command_surface():
    for name in ENTRY_POINTS:
        with ExitStack() as stack:
            command = typer.main.get_command(build_app(stack, name)).commands[name]
        yield f"gcbm {name} requires ({', '.join(p.opts[0] for p in command.params if p.required)})"
        for position, p in enumerate(p for p in command.params if p.param_type_name == "argument"):
            yield f"gcbm {name} argument {position} is {p.name}"
        for p in (p for p in command.params if p.param_type_name == "option"):
            yield from (f"gcbm {name} {flag}{'' if p.is_flag else ' VALUE'}" for flag in p.opts)


def surface():
    named = {"model": MODELS, "recipe": recipes(), "packaged": packaged_runs()}
    names = [f"{kind} {name}" for kind in named for name in named[kind]]
    return {*python_surface(), *command_surface(), *fields("setting", Settings), *names}


def promised():
    return set(SNAPSHOT.read_text().splitlines())


def test_nothing_promised_is_gone():
    assert sorted(promised() - surface()) == []


def test_everything_public_is_promised():
    assert sorted(surface() - promised()) == [], f"Run: python {__file__}"


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(promised() | surface())))
