"""The commands as Python functions. Each does what the command of the same name does."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from pathlib import Path
from typing import Any, ParamSpec, cast

from pydantic import ValidationError

from gcbm_serve.batch.options import JobSummary, Options
from gcbm_serve.errors import SettingsError, first_line
from gcbm_serve.system.entry_points import call
from gcbm_serve.system.storage import StrPath

_Arguments = ParamSpec("_Arguments")


def train(
    data: StrPath,
    out: StrPath,
    *,
    config: StrPath | None = None,
    force: bool = False,
    check: bool = False,
    **settings: Any,
) -> Path:
    """Train on a table, a folder or a known dataset's root, and return the run's folder.

    `config` is a TOML file or the name of a recipe. `settings` go over it and are named as the flags are:
    `model="vip"`, `encoder="timm:resnet18.a1_in1k"`, `images=...`, `embeddings=...`, `epochs=50`, `seed=1`,
    `add=["corrections.csv"]`, `splits_from="runs/first"`. With `check`, the data is examined and nothing is
    written: a problem that would stop training raises `DataError`.
    """
    return cast(Path, call("train", data, out, config=config, force=force, check=check, **settings))


def evaluate(
    model: StrPath,
    data: StrPath | None = None,
    out: StrPath | None = None,
    *,
    folds: int | None = None,
    by: str | None = None,
    images: StrPath | None = None,
    embeddings: StrPath | None = None,
    encoder: str | None = None,
) -> dict[str, Any]:
    """Measure a run or bundle on the test split of `data`, by default the data that it was trained on.

    `folds` adds a cross-validation on all of the run's images, and `by` the figures for a column's values.
    Returns the content of `metrics.json`, which is also written to the folder `out` if one is given.
    """
    return cast(dict[str, Any], call("evaluate", **locals()))


def export(
    run: StrPath,
    out: StrPath | None = None,
    *,
    images: StrPath | None = None,
    encoder: str | None = None,
    force: bool = False,
    precision: str = "fp32",
    check_images: int = 256,
    min_agreement: float | None = None,
    portable: StrPath | None = None,
    triton: StrPath | None = None,
) -> Path:
    """Write a run as an ONNX bundle, checked against PyTorch, and return the bundle's folder.

    `images` and `encoder` say where the run's images, or its encoder's folder, have moved to.
    A `precision` of "fp16" or "int8" is measured against fp32 on `check_images` validation images, and
    refused if it strays. `min_agreement` replaces the share of them whose class must not change.

    `portable` names an ONNX file for other languages, and `triton` a folder for a model repository. For
    these, `run` may be a bundle, and `out` may be left out: then the first of them is returned.
    """
    return cast(Path, call("export", **locals()))


def tune(
    run: StrPath,
    out: StrPath,
    *,
    data: StrPath | None = None,
    images: StrPath | None = None,
    embeddings: StrPath | None = None,
    encoder: str | None = None,
    max_drop: float = 0.5,
    max_concept_drop: float | None = None,
    minutes: float = 20,
    max_images: int = 8000,
    int8: bool = True,
    crop: bool = True,
    reduced_jpeg: bool | None = None,
    force: bool = False,
    unlabelled: StrPath | None = None,
    max_latency: float | None = None,
    student: str | None = "timm:resnet18.a1_in1k",
) -> Path:
    """Write the fastest bundle that stays within `max_drop` points of a run, and return its folder.

    `student` is a small encoder to distil the run's into, from its images and those in `unlabelled`.
    The run's own encoder is taught too, on fewer pixels, unless `student` is None.
    `max_latency` bounds the slowest path, in milliseconds from the file to the answer.
    The plans that were tried, and the choice, are in its manifest's `tuning`.
    """
    return cast(Path, call("tune", **locals()))


def _scoring(declared: Callable[_Arguments, Options]) -> Callable[_Arguments, JobSummary]:
    """`score`, with the parameters and the docstring of `declared`."""

    def score(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> JobSummary:
        parameters.bind(*args, **kwargs)  # A wrong call is a TypeError, as for any function.
        try:
            options = declared(*args, **kwargs)
        except ValidationError as error:
            raise SettingsError(f"{first_line(error)}.") from error
        summary: JobSummary = call("score", options)
        return summary

    parameters = signature(declared).replace(return_annotation=JobSummary)
    score.__signature__ = parameters  # type: ignore[attr-defined]
    score.__doc__, score.__qualname__ = declared.__doc__, "score"
    return score


score = _scoring(Options)


def calibrate(
    model: StrPath,
    data: StrPath | None = None,
    *,
    target_accuracy: float | None = None,
    sensitivity: Mapping[str, float] | Sequence[str] | str | None = None,
    answers: StrPath | None = None,
    images: StrPath | None = None,
    embeddings: StrPath | None = None,
    encoder: str | None = None,
) -> dict[str, Any]:
    """Set a bundle's or run's review threshold, so that the answers above it meet `target_accuracy`.

    `data` holds labelled images that the model was not trained on, by default its validation split.
    `answers` is a table or feedback store of people's answers, from which it learns how they err.
    `sensitivity={"malignant": 0.95}` chooses labels so as to find that share of a class. Returns `rule`,
    `temperature`, `threshold`, `target_accuracy`, `coverage`, `accuracy`, `accuracy_interval`, `images`,
    `trust` and the `reliability` of each question.
    """
    return cast(dict[str, Any], call("calibrate", **locals()))


def compare(
    old: StrPath,
    new: StrPath,
    data: StrPath | None = None,
    out: StrPath | None = None,
    *,
    max_drop: float = 0.5,
    sensitivity: Mapping[str, float] | Sequence[str] | str | None = None,
    images: StrPath | None = None,
    embeddings: StrPath | None = None,
    encoder: str | None = None,
) -> dict[str, Any]:
    """Compare two runs or bundles on the test images of `data`, by default the data of `new`.

    Returns what `--json` prints, which is also written to the file `out` if one is given. Its `passed` says
    whether class accuracy and concept macro F1 fell by at most `max_drop` points, and whether `new` finds as
    much of each class as `sensitivity` asks.
    """
    return cast(dict[str, Any], call("compare", **locals()))


def drift(
    bundle: StrPath,
    scores: StrPath,
    *,
    since: StrPath | None = None,
    baseline: StrPath | None = None,
    false_alarms: float = 0.05,
    max_change: float = 1,
) -> dict[str, Any]:
    """Compare a job's output, or a saved copy of the service's `/metrics`, with the training data.

    Returns what `--json` prints. Its `passed` is false if the novel share, a class's share or a concept's
    rate has changed by more than `max_change` points, and by more than chance explains.
    """
    return cast(dict[str, Any], call("drift", **locals()))
