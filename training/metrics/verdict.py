"""Three plain sentences about a model: how good it is, how sure that is, and what to fix first."""

from typing import Any

import numpy as np

from gcbm_serve.records.calibration import Assessment, Calibration
from gcbm_serve.records.contract import Floats
from training.data import Dataset
from training.data.records.findings import some
from training.metrics.classes import class_figures
from training.metrics.concepts import LEAST_AUC, concept_aucs
from training.metrics.summary import review_metrics

_WEAK = 0.1  # A class's sensitivity lies this far below the mean of the others.
_WIDE = 0.1  # An interval.
_JUDGEABLE = 5  # Images.


def verdict(
    assessment: Assessment,
    concept_probs: Floats,
    dataset: Dataset,
    calibration: Calibration,
    kind: str,
) -> tuple[str, str, str]:
    """`kind` says what the images are, such as "test"."""
    figures = class_figures(
        assessment.labels, assessment.class_probs, dataset.labels, dataset.classes, dataset.units()
    )
    low, high = figures["class_accuracy_interval"]
    good = (
        f"It is right on {figures['class_accuracy']:.1%} of {len(dataset):,} {kind} images, and on "
        f"{figures['balanced_accuracy']:.1%} if each class counts alike"
        f"{_against_target(assessment, dataset, calibration)}."
    )
    sure = f"On more images like these, its accuracy would very likely lie between {low:.1%} and {high:.1%}."
    classes = [one for one in figures["per_class"] if one["images"]]
    has_target = any(leaning.target_sensitivity for leaning in calibration.rule)
    first = (
        (not has_target and _weak_class(classes))  # A target weakens others by design.
        or _weak_concepts(concept_probs, dataset)
        or (high - low > _WIDE and "First, label more images: these are too few to say how good it is.")
        or "No class or concept stands out as weak."
    )
    return good, sure, first


def _against_target(assessment: Assessment, dataset: Dataset, calibration: Calibration) -> str:
    if not calibration.is_fitted:
        return ""
    review = review_metrics(assessment, assessment.labels == dataset.labels)
    target = f"{100 * calibration.threshold.target_accuracy:g}%"
    if review["unmarked_accuracy"] is None:
        return f"; no answer is sure enough for the target of {target}, so all need review"
    return (
        f"; {review['coverage']:.1%} of its answers need no review, and "
        f"{review['unmarked_accuracy']:.1%} of those are right, against a target of {target}"
    )


def _weak_class(classes: list[dict[str, Any]]) -> str | None:
    """The class that is most surely weak, so that one miss among three images hides no larger fault."""
    worst, *others = sorted(classes, key=lambda one: one["sensitivity_interval"][1])
    if not others or worst["sensitivity"] > np.mean([one["sensitivity"] for one in others]) - _WEAK:
        return None
    missed = round(worst["images"] * (1 - worst["sensitivity"]))
    return (
        f"First, look at {worst['name']}: it misses {missed:,} of its {worst['images']:,} images, "
        "so add more of them, or set a target for it with gcbm calibrate --sensitivity."
    )


def _weak_concepts(probs: Floats, dataset: Dataset) -> str | None:
    weak = [
        one.name
        for one in concept_aucs(probs, dataset)
        if one.auc < LEAST_AUC and min(one.present, one.images - one.present) >= _JUDGEABLE
    ]
    if not weak:
        return None
    return (
        f"First, look at the concepts that it reads little better than chance, {some(weak, 3)}: "
        "check their labels, or show them larger with --roi or --image-size."
    )
