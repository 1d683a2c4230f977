"""Keeping a model's stored figures those of the model as it now decides."""

from collections.abc import Sequence
from typing import Any, TypeVar

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.bundle.results import Results
from gcbm_serve.records.calibration import Calibration, offsets
from gcbm_serve.records.contract import Outputs
from training.data import Dataset
from training.metrics.results import measure, measured_again
from training.metrics.summary import summarise, with_facts
from training.metrics.verdict import verdict

Model = TypeVar("Model", bound=ModelDescription)

_OF_REVIEW = {"coverage", "unmarked_accuracy"}
_OF_CONFIDENCE = {"calibration_error", "macro_auc"}
_OF_LABELS = {"class_accuracy", "balanced_accuracy", "calibration_error"}


def measured(model: Model, answers: Outputs, test: Dataset, by: Sequence[str]) -> Model:
    """With the figures of its `answers` for the `test` images."""
    answers = with_facts(model, answers, test)
    model = model.model_copy(update={"metrics": summarise(answers, test, model.calibration)})
    return _with_results(model, measure(model, answers, test, by))


def unmeasured(model: Model) -> Model:
    """For a model that answers otherwise than the one whose figures it has."""
    return _with_verdict(model.model_copy(update={"metrics": {}, "results": None}), ())


def under_new_calibration(model: Model, before: Calibration) -> Model:
    """Its figures were measured under `before`. Those that can't be measured again are dropped."""
    after, results = model.calibration, model.results
    stale = set[str]()
    stale |= _OF_CONFIDENCE if after.temperature != before.temperature else set()
    stale |= _OF_LABELS if leans_otherwise(after, before, len(model.classes)) else set()
    stored = {name: metrics for name, metrics in model if name in ("metrics", "validation_metrics")}
    changes: dict[str, Any] = {
        name: metrics | dict.fromkeys(stale & metrics.keys()) for name, metrics in stored.items()
    }
    if results and (kept := results.answers):
        if after.novelty != before.novelty:
            kept = kept.model_copy(update={"novelty": None})
        return _with_results(model.model_copy(update=changes), measured_again(results, kept, model))
    if after == before:
        return model
    if results:
        figures = {name: one for name, one in results.figures.items() if name not in stale | _OF_REVIEW}
        classes = {} if stale else results.classes
        changes["results"] = results.model_copy(
            update={"figures": figures, "classes": classes, "subgroups": {}}
        )
    return _with_verdict(model.model_copy(update=changes), ())


def leans_otherwise(one: Calibration, other: Calibration, classes: int) -> bool:
    return bool((offsets(one.rule, classes) != offsets(other.rule, classes)).any())


def _with_results(model: Model, results: Results) -> Model:
    values = {name: figure.value for name, figure in results.figures.items() if name in model.metrics}
    model = model.model_copy(update={"results": results, "metrics": model.metrics | values})
    return _with_verdict(model, verdict(results, model.calibration))


def _with_verdict(model: Model, sentences: tuple[str, ...]) -> Model:
    """Only a run stores one."""
    return model.model_copy(update={"verdict": sentences}) if "verdict" in dict(model) else model
