"""The one way up from the runtime to `training`, `export` and `service`: a table of lazy names."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from gcbm_serve.errors import MissingExtraError

PACKAGES_ROOT = Path(__file__).resolve().parents[2]
_SIBLINGS = ("training", "export", "service")


@dataclass(frozen=True)
class EntryPoint:
    summary: str
    command: str
    """The Typer command. Its module must import without `extra`, so that `--help` always works."""
    function: str | None = None
    """What `call` calls: as a rule, for the Python function of the same name."""
    extra: str = "cpu"


ENTRY_POINTS = {
    "demo": EntryPoint(
        "Train, export, serve and correct a model on drawn road signs.",
        "training.commands.learning:demo",
        extra="train",
    ),
    "train": EntryPoint(
        "Train a model on labelled images.",
        "training.commands.learning:train",
        "training.pipeline.train:train",
        extra="train",
    ),
    "select-concepts": EntryPoint(
        "Filter and choose concepts in words.", "training.commands.learning:select_concepts", extra="train"
    ),
    "label": EntryPoint(
        "Label concepts in words, on the images where an answer teaches most.",
        "training.commands.labelling:label",
        "service.labelling.app:serve_labelling",
        extra="train,serve",
    ),
    "evaluate": EntryPoint(
        "Measure a run or bundle on test data.",
        "training.commands.measuring:evaluate",
        "training.reports.evaluation.evaluate:evaluate",
        extra="train",
    ),
    "export": EntryPoint(
        "Turn a run into an ONNX bundle, a portable graph or a Triton repository.",
        "export.commands.cli:export",
        "export.targets.exporting:export",
        extra="train",
    ),
    "tune": EntryPoint(
        "Search for the fastest bundle that is as accurate as a run.",
        "export.commands.cli:tune",
        "export.tuning.tune:tune",
        extra="train",
    ),
    "calibrate": EntryPoint(
        "Set when an answer needs review, and how corrections are weighed.",
        "export.commands.cli:calibrate",
        "export.bundle.calibrating:calibrate",
        extra="train",
    ),
    "compare": EntryPoint(
        "List what a new model does worse than the old one.",
        "training.commands.measuring:compare",
        "training.reports.comparison.compare:compare",
        extra="train",
    ),
    "build-engine": EntryPoint(
        "Build a bundle's TensorRT engine for this GPU.", "export.commands.cli:build_engine", extra="tensorrt"
    ),
    "predict": EntryPoint(
        "Classify images, with or without corrections.", "gcbm_serve.commands.predict:predict"
    ),
    "score": EntryPoint(
        "Score many images, in a job that can resume.",
        "gcbm_serve.commands.score:score",
        "gcbm_serve.batch.job:score",
        extra="batch",
    ),
    "drift": EntryPoint(
        "Say how a job's or a service's answers differ from the training data's.",
        "gcbm_serve.commands.drift:drift",
        "gcbm_serve.monitoring.drift:find_drift",
        extra="batch",
    ),
    "review": EntryPoint(
        "Check a batch job's doubtful rows in the console.",
        "service.commands.review:review",
        extra="serve,batch",
    ),
    "feedback": EntryPoint(
        "Write the corrections in a feedback store as a table.",
        "service.commands.feedback:feedback",
        "service.feedback.extraction:write_answers",  # For `calibrate --answers`.
    ),
    "serve": EntryPoint("Serve a bundle over HTTP.", "service.commands.serve:serve", extra="serve"),
    "store": EntryPoint(
        "Copy a bundle into BentoML's model store.", "service.commands.serve:store", extra="serve"
    ),
    "build-bento": EntryPoint(
        "Pack a bundle and the service into a bento, for a container.",
        "service.commands.serve:build_bento",
        extra="serve",
    ),
    "inspect": EntryPoint("Describe a run or bundle.", "gcbm_serve.commands.inspect:inspect"),
    "doctor": EntryPoint(
        "Say what works on this machine, and how to mend the rest.", "gcbm_serve.commands.doctor:doctor"
    ),
    "qualify": EntryPoint(
        "Train, export, check and time on this machine and its GPU.",
        "export.commands.cli:qualify",
        extra="train",
    ),
}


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
    function = ENTRY_POINTS[name].function
    assert function is not None
    with entered(name, function) as resolved:
        return resolved(*args, **kwargs)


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
