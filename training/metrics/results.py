"""A model's `Results`: every figure that is printed of it, with its interval and its count of images."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit, logit

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.bundle.results import CLASS_FIGURES, Figure, Figures, KeptAnswers, Results
from gcbm_serve.monitoring.gate import Bootstrap, Measure
from gcbm_serve.records.calibration import NOVEL, Assessment, Assessor
from gcbm_serve.records.contract import Array, Floats, Outputs
from gcbm_serve.records.packed import Packed
from gcbm_serve.tables.cells import Names
from training.data import Dataset
from training.metrics import intervals
from training.metrics.classes import Estimate, Labels, balanced, class_figures, share
from training.metrics.concepts import LEAST_AUC, concept_aucs, concept_metrics
from training.metrics.summary import calibration_bins

_MOST_KEPT = 1_000_000  # Logits.
_WIDTH = 2.2  # In standard errors, of which few groups give only an estimate.
_JUDGEABLE = 5  # Images.
_OF_CONCEPTS = {
    "concept_auc": lambda bootstrap, probs, dataset: intervals.mean_auc(bootstrap, probs, dataset.concepts),
    "concept_macro_f1": intervals.concept_macro_f1,
    "hamming_score": intervals.hamming_score,
    "exact_match": intervals.exact_match,
    "worst_group_exact_match": intervals.worst_group_exact_match,
}


def measure(model: ModelDescription, answers: Outputs, dataset: Dataset, by: Sequence[str] = ()) -> Results:
    """With the answers themselves. The data need not have the columns that subgroups go `by`."""
    assessment = Assessor(model.calibration)(answers)
    columns = {name: cells_of(dataset, name) for name in by if Names(dataset.columns).find(name)}
    kept = KeptAnswers(
        logits=Packed.of(answers.class_logits),
        labels=Packed.of(dataset.labels),
        units=Packed.of(dataset.units()),
        novelty=None if assessment.novelty is None else Packed.of(assessment.novelty),
        subgroups=columns,
    )
    results = results_of(assessment, answers.concept_probs, dataset, columns)
    return results.model_copy(update={"answers": kept if answers.class_logits.size <= _MOST_KEPT else None})


def cells_of(dataset: Dataset, column: str) -> tuple[str, ...]:
    return tuple(str(cell).strip() for cell in dataset.column(column))


def results_of(
    assessment: Assessment,
    concept_probs: Floats,
    dataset: Dataset,
    subgroups: Mapping[str, Sequence[str]] | None = None,
) -> Results:
    bootstrap, labelled = Bootstrap(dataset.units()), int((~np.isnan(dataset.concepts)).any(1).sum())
    of_concepts = {
        name: _resampled(bootstrap, _OF_CONCEPTS[name](bootstrap, concept_probs, dataset), labelled, value)
        for name, value in concept_metrics(concept_probs, dataset).items()
        if value is not None
    }
    weak = tuple(
        one.name
        for one in concept_aucs(concept_probs, dataset)
        if one.auc < LEAST_AUC and min(one.present, one.images - one.present) >= _JUDGEABLE
    )
    results = _of_classes(assessment, dataset.labels, dataset.units(), dataset.classes, subgroups or {})
    return results.model_copy(update={"figures": results.figures | of_concepts, "weak_concepts": weak})


def measured_again(results: Results, kept: KeptAnswers, model: ModelDescription) -> Results:
    """Under the model's present calibration, which changes nothing of the concepts."""
    logits, nothing = kept.logits.unpack().astype(np.float32), np.zeros((results.images, 0), np.float32)
    assessment = Assessor(model.calibration.model_copy(update={"novelty": None}))(
        Outputs(logits, nothing, nothing)
    )
    if kept.novelty:
        novelty = kept.novelty.unpack()
        reasons = [NOVEL if far > 1 else why for far, why in zip(novelty, assessment.reasons, strict=True)]
        assessment = assessment._replace(novelty=novelty, reasons=reasons)
    labels, units = (array.unpack().astype(np.int64) for array in (kept.labels, kept.units))
    new = _of_classes(assessment, labels, units, model.classes, kept.subgroups)
    figures = new.figures | {name: one for name, one in results.figures.items() if name in _OF_CONCEPTS}
    changes = {"figures": figures, "classes": new.classes, "subgroups": new.subgroups, "answers": kept}
    return results.model_copy(update=changes)


def _of_classes(
    assessment: Assessment,
    truth: Labels,
    units: Labels,
    classes: Sequence[str],
    subgroups: Mapping[str, Sequence[str]],
) -> Results:
    per_class = class_figures(assessment.labels, assessment.class_probs, truth, classes, units)["per_class"]
    right, bootstrap = assessment.labels == truth, Bootstrap(units)
    figures = _of_answers(assessment, truth, units, np.ones(len(truth), bool))
    if len(np.unique(truth)) > 1:
        areas = intervals.mean_auc(bootstrap, assessment.class_probs, np.eye(len(classes))[truth])
        figures["macro_auc"] = _resampled(bootstrap, areas, len(truth))
    in_bins = np.eye(1 + (bins := calibration_bins(assessment)).max())[bins]
    gaps = np.abs(bootstrap.sums(in_bins * (right - assessment.confidence)[:, None])).sum(1)
    error = Measure(gaps / bootstrap.sums(np.ones(len(truth))))
    figures["calibration_error"] = _resampled(bootstrap, error, len(truth))

    def of_class(at: int) -> Figures:
        one, own = per_class[at], int(np.sum(truth == at))
        counts = own, len(truth) - own, int(np.sum(assessment.labels == at)), len(truth)
        estimates = ((one[name], one[f"{name}_interval"]) for name in CLASS_FIGURES)
        return _figures(dict(zip(CLASS_FIGURES, zip(estimates, counts, strict=True), strict=True)))

    def of_values(cells: Array) -> dict[str, Figures]:
        return {value: _of_answers(assessment, truth, units, cells == value) for value in sorted({*cells})}

    return Results(
        images=len(truth),
        groups=len(np.unique(units)),
        figures=figures,
        classes={name: of_class(at) for at, name in enumerate(classes) if at in truth},
        subgroups={column: of_values(np.array(cells, object)) for column, cells in subgroups.items()},
    )


def _of_answers(assessment: Assessment, truth: Labels, units: Labels, rows: Array) -> Figures:
    right, truth, units = (assessment.labels == truth)[rows], truth[rows], units[rows]
    found = {
        "class_accuracy": (share(right, units), len(right)),
        "balanced_accuracy": (balanced(right, truth, units), len(right)),
    }
    if assessment.novelty is not None:
        unmarked = np.array([reason is None for reason in assessment.reasons])[rows]
        found["coverage"] = share(unmarked, units), len(right)
        found["unmarked_accuracy"] = share(right[unmarked], units[unmarked]), int(unmarked.sum())
    return _figures(found)


def _figures(found: Mapping[str, tuple[Estimate, int]]) -> Figures:
    return {
        name: Figure(value=value, low=interval[0], high=interval[1], images=images)
        for name, ((value, interval), images) in found.items()
        if value is not None and interval
    }


def _resampled(bootstrap: Bootstrap, measure: Measure, images: int, value: float | None = None) -> Figure:
    """`value` is the measure's own in full precision.

    Near 1, a lucky sample also varies less, so the lower end allows for as much as the log-odds vary.
    """
    low, high = bootstrap.interval(measure)
    odds = logit(measure.compressed().clip(0.5 / (images + 1), 1 - 0.5 / (images + 1)))
    low = min(low, float(expit(odds[0] - _WIDTH * odds.std())))
    value = measure[0] if value is None else value
    return Figure(value=value, low=max(low, 0), high=min(high, 1), images=images)
