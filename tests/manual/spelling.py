"""What can be checked of a command without running it: that all it names exists."""

import re
from functools import cache
from importlib import import_module

import tomli
import typer

from gcbm_serve.commands.advice import COMMAND, FLAG
from gcbm_serve.system.entry_points import ENTRY_POINTS
from scripts import write_reference
from tests.manual.markdown import ROOT


@cache
def gcbm_command(name):
    assert name in ENTRY_POINTS, f"There is no gcbm {name}"
    return write_reference.gcbm_command(name)


def flags_of(command):
    return {"--help", *(flag for p in command.params for flag in (*p.opts, *p.secondary_opts))}


def lacking_flags(command, message):
    """Those that `message` names, and that neither `command` has nor the command of an example in it."""
    parts = [(example[1], example[0]) for example in COMMAND.finditer(message) if example[1] in ENTRY_POINTS]
    parts.append((command, re.sub(r"\b(pip|bentoml|docker) .*", "", COMMAND.sub("", message))))
    return {flag for name, text in parts for flag in set(FLAG.findall(text)) - flags_of(gcbm_command(name))}


def _assert_takes(command, words):
    flags = {flag for word in words for flag in re.findall(r"^\[?(--[\w-]+)", word)}
    assert flags - flags_of(command) == set(), words


def _gcbm(words):
    if words and words[0] not in ("--help", "--version"):
        _assert_takes(gcbm_command(words[0]), words)


def _bentoml(words):
    from bentoml_cli.cli import cli

    _assert_takes(cli.commands[words[0]], words)


def _make(words):
    targets = re.findall(r"^([\w-]+)(?::| \?=)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert {word.partition("=")[0] for word in words} <= set(targets), words


def _pip(words):
    extras = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for named in re.findall(r"(?:\.|gcbm-serve)\[(.*?)\]", " ".join(words)):
        assert set(named.split(",")) <= extras.keys(), words


def _python(words):
    """One of our scripts or benchmarks. Other modules are their makers' business."""
    if words[0] == "gpu-check.pyz":
        _assert_takes(gcbm_command("qualify"), words)
        return
    if words[0] == "-m" and not words[1].startswith("benchmarks."):
        return
    name = words[1] if words[0] == "-m" else words[0].removesuffix(".py").replace("/", ".")
    module = import_module(name)
    if hasattr(module, "__path__"):
        module = import_module(f"{name}.__main__")
    if any(word.lstrip("[").startswith("--") for word in words):
        app = getattr(module, "app", None)
        if app is None:
            (app := typer.Typer()).command()(module.main)
        command = typer.main.get_command(app)
        _assert_takes(command.commands[words[2]] if hasattr(command, "commands") else command, words)


def _pytest(words):
    if "-m" in words:
        assert f'"{words[words.index("-m") + 1]}: ' in (ROOT / "pyproject.toml").read_text()


CHECKS = {
    "bentoml": _bentoml,
    "gcbm": _gcbm,
    "make": _make,
    "pip": _pip,
    "pytest": _pytest,
    "python": _python,
    "python3": _python,
}
"""Each takes the words after the program's name."""
