"""Promise 1: a program written against a release keeps working.

surface.txt lists what users may rely on, one fact a line. Lines may be added, never removed.
`python tests/promises/test_surface.py` adds the new ones. tests/service guards the bodies of the HTTP routes.
"""

import inspect
import io
import json
import re
import shutil
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import get_args

import pyarrow.parquet
import pytest
import tomli
import typer
from prometheus_client import CollectorRegistry
from pydantic import BaseModel

import gcbm_serve
import service
from gcbm_serve.backends import BACKENDS
from gcbm_serve.batch.execution.rows import FAILED
from gcbm_serve.batch.options import JobSummary
from gcbm_serve.batch.store.record import Completion, JobRecord
from gcbm_serve.bundle.artifacts import packaged_runs
from gcbm_serve.bundle.engines import EngineIndex
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.commands.main import build_app, main
from gcbm_serve.records import calibration, contract, prediction
from gcbm_serve.system.entry_points import ENTRY_POINTS, PACKAGES_ROOT
from service.http import pages, refusals
from service.intake import settings
from service.review.app import review_app
from service.worker.metrics import Metrics
from tests.service import test_http_contract as guard
from training.demo.signs import draw_dataset
from training.encoders import SOURCES
from training.reports.comparison.result import Comparison
from training.runs.run import RunIndex
from training.settings.configuration import recipes
from training.settings.families import MODELS
from training.settings.run import Settings

SNAPSHOT = Path(__file__).with_name("surface.txt")
TINY = Path(__file__).parent.parent / "formats" / "1"


def parameters(owner, function):
    """What a call needs is one line, so that a new required parameter breaks it."""
    found = list(inspect.signature(function).parameters.values())
    required = [p.name for p in found if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    yield f"{owner} requires ({', '.join(required)})"
    for position, p in enumerate(found):
        place = f" at {position}" if p.kind is p.POSITIONAL_OR_KEYWORD else ""
        yield f"{owner} takes {p.name}{place}" + ("" if p.default is p.empty else f" = {p.default!r}")


def fields(owner, annotation):
    """Those of every record in a type, however deep."""
    for inner in get_args(annotation):
        yield from fields(owner, inner)
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield f"{owner}.{name}"
            yield from fields(f"{owner}.{name}", field.annotation)


def keys(owner, value):
    """The same for JSON that no record describes."""
    if isinstance(value, list):
        for item in value:
            yield from keys(owner, item)
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield f"{owner}.{name}"
            yield from keys(f"{owner}.{name}", inner)


def python_surface():
    for name in gcbm_serve.__all__:
        value = getattr(gcbm_serve, name)
        yield f"python {name}"
        if inspect.isfunction(value):
            yield from parameters(f"python {name}", value)
        elif issubclass(value, Exception):
            yield f"python {name} has code {value.code}"
            yield from (f"python {name} is a {base.__name__}" for base in value.__mro__[1:-3])
        else:
            yield from members(value)
    yield from (f"python service:{name}" for name in service.__all__)
    for name, record in inspect.getmembers(prediction, inspect.isclass):
        yield from (f"field {name}.{field}" for field in getattr(record, "model_fields", ()))
    yield from fields("field JobSummary", JobSummary)


def members(owner):
    for name in vars(owner):
        if name.startswith("_"):
            continue
        member = getattr(owner, name)
        if isinstance(member, property):
            yield f"python {owner.__name__}.{name}"
        elif callable(member):
            yield from parameters(f"python {owner.__name__}.{name}", member)


def command_surface():
    for name in ENTRY_POINTS:
        with ExitStack() as stack:
            command = typer.main.get_command(build_app(stack, name)).commands[name]
        yield f"gcbm {name} requires ({', '.join(p.opts[0] for p in command.params if p.required)})"
        for position, p in enumerate(p for p in command.params if p.param_type_name == "argument"):
            yield f"gcbm {name} argument {position} is {p.name}"
        for p in (p for p in command.params if p.param_type_name == "option"):
            for flag in (*p.opts, *p.secondary_opts):
                yield f"gcbm {name} {flag}{'' if p.is_flag else ' VALUE'}"


def names():
    variables = set(map(settings.variable, settings.Settings.model_fields))
    for package in ("gcbm_serve", "training", "export", "service"):
        for file in (PACKAGES_ROOT / package).rglob("*.py"):
            variables.update(re.findall(r'"(GCBM_[A-Z_]+)"', file.read_text(encoding="utf-8")))
    project = tomli.loads((PACKAGES_ROOT / "pyproject.toml").read_text())["project"]
    Metrics(registry := CollectorRegistry())
    named = {
        "backend": BACKENDS,
        "encoder source": SOURCES,
        "extra": project["optional-dependencies"],
        "metric": [metric.name for metric in registry.collect()],
        "model": MODELS,
        "packaged": packaged_runs(),
        "recipe": recipes(),
        "refusal": [error.code for error in vars(refusals).values() if hasattr(error, "code")],
        "review reason": (calibration.NOVEL, calibration.LOW_CONFIDENCE, FAILED),
        "variable": variables,
    }
    return (f"{kind} {name}" for kind in named for name in named[kind])


def routes():
    for path, methods in service.svc.openapi_spec["paths"].items():
        yield from (f"route {method.upper()} {path}" for method in methods)
    desk = SimpleNamespace(queue=SimpleNamespace(key="{job}"), predictor=None)
    apps = {
        "route": [each.route() for each in (*pages.console(), *pages.openapi_page())],
        "review route": review_app(desk, "").routes,
    }
    for kind, found in apps.items():
        for route in found:
            if not Path(route.path).suffix:  # A page's scripts and styles are its own business.
                yield from (f"{kind} {method} {route.path}" for method in route.methods - {"HEAD"})


def graphs():
    """tests/promises/test_formats.py holds the exported graphs to these, and to their types and shapes."""
    for file, inputs, outputs in (
        (contract.MODEL_FILE, (contract.PIXELS, contract.OVERRIDE), contract.MODEL_OUTPUTS),
        (contract.HEAD_FILE, (contract.STATE, contract.OVERRIDE), contract.HEAD_OUTPUTS),
    ):
        yield f"onnx {file} takes ({', '.join(inputs)})"
        yield from (f"onnx {file} output {position} is {name}" for position, name in enumerate(outputs))


def json_records():
    for name, record in {
        "manifest": Manifest,
        "run": RunIndex,
        "engine": EngineIndex,
        "job": JobRecord,
        "_SUCCESS": Completion,
        "compare": Comparison,
    }.items():
        yield from (line for line in fields(f"json {name}", record) if ".settings." not in line)


def printed(*args):
    with redirect_stdout(io.StringIO()) as out, suppress(SystemExit):
        main([*map(str, args), "--json"])
    return out.getvalue()


def outputs(folder):
    """What the commands write for the tiny bundle. Its concepts' names stand for any."""
    table, bundle = draw_dataset(folder, per_class=3), shutil.copytree(TINY / "bundle", folder / "bundle")
    yield from keys("json calibrate", json.loads(printed("calibrate", bundle, table)))
    yield from keys("json doctor", json.loads(printed("doctor")))
    for line in printed("predict", bundle, TINY / "sign.jpg", table).splitlines():
        yield from keys("json predict", json.loads(line))
    gcbm_serve.evaluate(bundle, table, folder)
    yield from keys("json metrics", json.loads((folder / "metrics.json").read_text()))
    gcbm_serve.score(bundle, TINY / "*.jpg", folder / "scores.parquet", keep_state=True)
    for column in pyarrow.parquet.read_schema(folder / "scores.parquet"):
        yield f"job column {column.name} is {column.type}"


def surface():
    with TemporaryDirectory() as scratch:
        written = [*outputs(Path(scratch)), *json_records(), *graphs()]
    return {
        *python_surface(),
        *command_surface(),
        *fields("setting", Settings),
        *names(),
        *routes(),
        *written,
    }


def promised():
    return set(SNAPSHOT.read_text().splitlines())


@pytest.fixture(scope="module")
def current():
    return surface()


def still_holds(line, current):
    """A parameter that was required may become optional."""
    owner, found, names = line.partition(" requires (")
    if found:
        now = (other.removeprefix(owner + found) for other in current if other.startswith(owner + found))
        return any(set(re.findall(r"[\w-]+", needed)) <= set(re.findall(r"[\w-]+", names)) for needed in now)
    return line in current or any(other.startswith(f"{line} = ") for other in current)


def test_nothing_promised_is_gone(current):
    assert sorted(line for line in promised() - current if not still_holds(line, current)) == []


def test_a_parameter_may_become_optional_but_not_required():
    strict, lenient = {"f requires (a, b)", "f takes b at 1"}, {"f requires (a)", "f takes b at 1 = None"}
    assert all(still_holds(line, lenient) for line in strict)
    assert not any(still_holds(line, strict) for line in lenient)


def test_everything_public_is_promised(current):
    assert sorted(current - promised()) == [], f"Run: python {__file__}"


def test_every_http_body_is_promised():
    found = guard.contract(service.svc.openapi_spec).keys() - json.loads(guard.SNAPSHOT.read_text()).keys()
    assert sorted(found) == [], f"Run: python {guard.__file__}"


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(promised() | surface())))
