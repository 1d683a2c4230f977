"""The commands as Python functions. Each does what the command of the same name does."""

from collections.abc import Callable, Iterator
from dataclasses import MISSING, fields
from functools import wraps
from inspect import Parameter, getdoc, signature
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast, get_type_hints

from gcbm_serve.batch.store.record import JobSummary
from gcbm_serve.notebook import Report, RunFolder, as_files
from gcbm_serve.options.export import CalibrateOptions, EditOptions, ExportOptions, TuneOptions
from gcbm_serve.options.fields import AnyOptions, checked, help_of
from gcbm_serve.options.runtime import DriftOptions, ScoreOptions
from gcbm_serve.options.training import CompareOptions, EvaluateOptions, TrainOptions
from gcbm_serve.system.entry_points import call
from gcbm_serve.system.storage import StrPath
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables.frames import Frame

_Keywords = ParamSpec("_Keywords")
_Result = TypeVar("_Result")


def _takes(
    record: Callable[_Keywords, AnyOptions],
) -> Callable[[Callable[[AnyOptions], _Result]], Callable[_Keywords, _Result]]:
    """Turn a function of a `record` into one whose parameters are the record's fields."""

    def decorate(function: Callable[[AnyOptions], _Result]) -> Callable[_Keywords, _Result]:
        @wraps(function, assigned=("__module__", "__name__", "__qualname__"))
        def public(*args: _Keywords.args, **kwargs: _Keywords.kwargs) -> _Result:
            given = parameters.bind(*args, **kwargs)  # A wrong call is a TypeError, as for any function.
            return function(checked(record, as_files(given.arguments)))

        parameters = signature(function).replace(parameters=[*_parameters(record)])
        public.__signature__ = parameters  # type: ignore[attr-defined]
        public.__doc__ = f"{getdoc(function)}\n\n{_arguments(record)}"
        return public

    return decorate


def _parameters(record: Any) -> Iterator[Parameter]:
    types = get_type_hints(record)
    for field in fields(record):
        kind = Parameter.KEYWORD_ONLY if field.kw_only else Parameter.POSITIONAL_OR_KEYWORD
        default = Parameter.empty if field.default is MISSING else field.default
        yield Parameter(field.name, kind, default=default, annotation=types[field.name])


def _arguments(record: Any) -> str:
    lines = (f"    {name}: {help_of(field)}" for name, field in record.__pydantic_fields__.items())
    return "\n".join(["Args:", *lines])


def train(
    data: StrPath | Frame,
    out: StrPath,
    *,
    config: StrPath | None = None,
    force: bool = False,
    check: bool = False,
    minutes: float | None = None,
    preprocessing: Callable[[Any], Any] | None = None,
    on_epoch: Callable[[dict[str, float]], object] | None = None,
    **settings: Any,
) -> Path:
    """Train on a table, a frame, a folder or a known dataset's root, and return the run's folder.

    `config` is a TOML file or the name of a recipe. `settings` go over it, and are named as its keys or the
    flags are: `model="vip"`, `epochs=50`, `add=["corrections.csv"]`, `layer={"margin": 0.1}`. With `check`,
    the data is examined and no run is written: a problem that would stop training raises `DataError`.
    `minutes` is the budget for finding the best model, and 0 gives the quick one.

    `encoder` may be your own `torch.nn.Module`, with its `preprocessing` from a PIL image to a tensor.
    `on_epoch` gets the `epoch`, the `training_loss` and any `validation_loss` and `validation_accuracy`.
    """
    settings = as_files({"data": data, **settings})
    options = {"data": settings.pop("data"), "out": out, "config": config, "force": force, "check": check}
    call("train", checked(TrainOptions, options | {"minutes": minutes}), preprocessing, on_epoch, **settings)
    return cast(Path, RunFolder(out).expanduser())


@_takes(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> dict[str, Any]:
    """Measure a run or bundle on the test split, and return the content of `metrics.json`."""
    return Report(call("evaluate", options))


@_takes(ExportOptions)
def export(options: ExportOptions) -> Path:
    """Write a run as an ONNX bundle, checked against PyTorch, and return the bundle's folder.

    Without `out`, it returns the `portable` graph, or else the `triton` repository.
    """
    return cast(Path, call("export", options))


@_takes(TuneOptions)
def tune(options: TuneOptions) -> Path:
    """Write the fastest bundle that stays within `max_drop` points of a run, and return its folder.

    The plans that were tried, and the choice, are in its manifest's `tuning`.
    """
    return cast(Path, call("tune", options))


@_takes(CalibrateOptions)
def calibrate(options: CalibrateOptions) -> dict[str, Any]:
    """Set a bundle's or run's review threshold, so that the answers above it meet `target_accuracy`.

    `sensitivity` may be a mapping, as `{"malignant": 0.95}`. Returns `rule`, `temperature`, `threshold`,
    `target_accuracy`, `coverage`, `accuracy`, `accuracy_interval`, `images`, `trust` and the `reliability` of
    each question.
    """
    return cast(dict[str, Any], call("calibrate", options))


@_takes(EditOptions)
def edit(options: EditOptions) -> Path:
    """Write a model with an expert's `rules` or with `add_class`, say what changed, and return its folder."""
    notice("\n".join(call("edit", options).edits[-1].outcome))
    return cast(Path, RunFolder(options.out))


@_takes(CompareOptions)
def compare(options: CompareOptions) -> dict[str, Any]:
    """Compare two runs or bundles on the same test images, and return what `--json` prints.

    Its `passed` says whether class accuracy and concept macro F1 fell by at most `max_drop` points, and
    whether `new` finds as much of each class as `sensitivity` asks.
    """
    return cast(dict[str, Any], call("compare", options).model_dump(mode="json"))


@_takes(ScoreOptions)
def score(options: ScoreOptions) -> JobSummary:
    """Score a folder, a glob, a table, tar shards or an earlier job's states, in a job that can resume.

    An image that can't be read raises nothing: its row has an `error`, and the summary counts it.
    """
    return cast(JobSummary, call("score", options))


@_takes(DriftOptions)
def drift(options: DriftOptions) -> dict[str, Any]:
    """Compare a job's output, or a saved copy of the service's `/metrics`, with the training data.

    Returns what `--json` prints. Its `passed` is false if the novel share, a class's share or a concept's
    rate has changed by more than `max_change` points, and by more than chance explains.
    """
    return cast(dict[str, Any], call("drift", options).model_dump(mode="json"))
