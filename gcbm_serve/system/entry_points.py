"""The one way up from the runtime to `training`, `export` and `service`: a table of lazy names."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, NamedTuple

from gcbm_serve.errors import MissingExtraError

PACKAGES_ROOT = Path(__file__).resolve().parents[2]
_SIBLINGS = ("training", "export", "service")


class EntryPoint(NamedTuple):
    module: str
    """It has a function of the command's name, and must import without `extra`, so that `--help` works."""
    extra: str
    summary: str


ENTRY_POINTS = {
    "demo": EntryPoint(
        "training.commands.learning", "train", "Train, export, serve and correct a model on drawn road signs."
    ),
    "train": EntryPoint("training.commands.learning", "train", "Train a model on labelled images."),
    "select-concepts": EntryPoint(
        "training.commands.learning", "train", "Filter and choose concepts in words."
    ),
    "label": EntryPoint(
        "training.commands.labelling",
        "train,serve",
        "Label concepts in words, on the images where an answer teaches most.",
    ),
    "evaluate": EntryPoint("training.commands.measuring", "train", "Measure a run or bundle on test data."),
    "export": EntryPoint(
        "export.commands.cli",
        "train",
        "Turn a run into an ONNX bundle, a portable graph or a Triton repository.",
    ),
    "tune": EntryPoint(
        "export.commands.cli",
        "train",
        "Search for the fastest bundle, on this CPU, that is as accurate as a run.",
    ),
    "calibrate": EntryPoint(
        "export.commands.cli", "train", "Set when an answer needs review, and how corrections are weighed."
    ),
    "edit": EntryPoint(
        "export.commands.cli", "train", "Give a model rules, or a class from its description."
    ),
    "compare": EntryPoint(
        "training.commands.measuring", "train", "List what a new model does worse than the old one."
    ),
    "build-engine": EntryPoint(
        "export.commands.cli", "tensorrt", "Build a bundle's TensorRT engine for this GPU."
    ),
    "predict": EntryPoint(
        "gcbm_serve.commands.predict", "cpu", "Classify images, with or without corrections."
    ),
    "score": EntryPoint("gcbm_serve.commands.jobs", "batch", "Score many images, in a job that can resume."),
    "drift": EntryPoint(
        "gcbm_serve.commands.jobs",
        "batch",
        "Say how a job's or a service's answers differ from the training data's.",
    ),
    "review": EntryPoint(
        "service.commands.review", "serve,batch", "Check a batch job's doubtful rows in the console."
    ),
    "feedback": EntryPoint(
        "service.commands.feedback", "cpu", "Write the corrections in a feedback store as a table."
    ),
    "serve": EntryPoint("service.commands.serve", "serve", "Serve a bundle over HTTP."),
    "store": EntryPoint("service.commands.serve", "serve", "Copy a bundle into BentoML's model store."),
    "build-bento": EntryPoint(
        "service.commands.serve", "serve", "Pack a bundle and the service into a bento, for a container."
    ),
    "inspect": EntryPoint("gcbm_serve.commands.inspect", "cpu", "Describe a run or bundle."),
    "doctor": EntryPoint(
        "gcbm_serve.commands.diagnosis", "cpu", "Say what works on this machine, and how to mend the rest."
    ),
    "qualify": EntryPoint(
        "export.commands.cli", "train", "Train, export, check and time on this machine and its GPU."
    ),
}

_FUNCTIONS = {
    "train": "training.pipeline.train:train",
    "label": "service.labelling.app:serve_labelling",
    "evaluate": "training.reports.evaluation.evaluate:evaluate",
    "export": "export.targets.exporting:export",
    "tune": "export.tuning.tune:tune",
    "calibrate": "export.bundle.calibrating:calibrate",
    "edit": "export.bundle.editing:edit",
    "compare": "training.reports.comparison.compare:compare",
    "score": "gcbm_serve.batch.job:score",
    "drift": "gcbm_serve.monitoring.drift:find_drift",
    "feedback": "service.feedback.extraction:write_answers",  # For a store in place of a table.
}
"""What `call` calls: as a rule, for the Python function of the same name."""


@contextmanager
def entered(name: str, target: str) -> Iterator[Callable[..., Any]]:
    """Yield the function `target` of the entry point `name`. A missing extra is named."""
    try:
        with _own_siblings():
            yield resolve_name(target)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] in ("gcbm_serve", *_SIBLINGS):
            raise
        raise MissingExtraError.of(f"gcbm {name}", ENTRY_POINTS[name].extra, error.name) from error


def call(name: str, *args: object, **kwargs: object) -> Any:
    """Call the Python function of the entry point `name`."""
    with entered(name, _FUNCTIONS[name]) as function:
        return function(*args, **kwargs)


@contextmanager
def _own_siblings() -> Iterator[None]:
    """Let `import training` find ours for a while, if the user has a `training` of their own."""
    shadowed = [name for name in _SIBLINGS if not _is_ours(name)]
    if not shadowed:
        yield
        return

    def withdraw() -> dict[str, ModuleType]:
        return {key: sys.modules.pop(key) for key in list(sys.modules) if key.partition(".")[0] in shadowed}

    theirs = withdraw()
    sys.path.insert(0, str(PACKAGES_ROOT))
    try:
        yield
    finally:
        sys.path.remove(str(PACKAGES_ROOT))
        withdraw()
        sys.modules.update(theirs)


def _is_ours(name: str) -> bool:
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)
    return bool(spec and spec.origin and Path(spec.origin).resolve().parent == PACKAGES_ROOT / name)
