import inspect
from contextlib import ExitStack

import pytest
import typer

import gcbm_serve
from gcbm_serve.commands.main import build_app
from training.data import DataSettings
from training.settings.run import Settings


@pytest.mark.parametrize("name", ["train", "evaluate", "calibrate", "compare", "drift", "export", "score"])
def test_every_flag_is_a_keyword(name):
    with ExitStack() as stack:
        command = typer.main.get_command(build_app(stack, name)).commands[name]
    keywords = {*inspect.signature(getattr(gcbm_serve, name)).parameters, "as_json"}
    if name == "train":
        keywords |= {*Settings.model_fields, *DataSettings.model_fields}
    assert {flag.name for flag in command.params} <= keywords
