import inspect
from contextlib import ExitStack
from pkgutil import resolve_name

import pytest
import typer

import gcbm_serve
from gcbm_serve.commands.main import build_app
from gcbm_serve.system.entry_points import ENTRY_POINTS
from training.data import DataSettings
from training.settings.run import Settings


@pytest.mark.parametrize(
    "name",
    [name for name, e in ENTRY_POINTS.items() if e.function and name not in ("score", "feedback", "label")],
)
def test_a_function_takes_what_it_passes_on(name):
    keywords = dict.fromkeys(inspect.signature(getattr(gcbm_serve, name)).parameters)
    assert inspect.signature(resolve_name(ENTRY_POINTS[name].function)).bind(**keywords)


@pytest.mark.parametrize("name", ["train", "evaluate", "calibrate", "compare", "drift", "export", "score"])
def test_every_flag_is_a_keyword(name):
    with ExitStack() as stack:
        command = typer.main.get_command(build_app(stack, name)).commands[name]
    keywords = {*inspect.signature(getattr(gcbm_serve, name)).parameters, "as_json"}
    if name == "train":
        keywords |= {*Settings.model_fields, *DataSettings.model_fields}
    assert {flag.name for flag in command.params} <= keywords
