"""The headline metrics, and how far an answer's confidence can be trusted."""

import numpy as np

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.decision.rule import Rule
from gcbm_serve.records.calibration import NOVEL, UNCALIBRATED, Assessment, Assessor, Calibration
from gcbm_serve.records.contract import Floats, Outputs
from gcbm_serve.records.overrides import LEAVE_ALONE
from training.data import Dataset
from training.data.records.listing import ConceptLabels
from training.metrics.classes import Bools, Labels, balanced_accuracy, mean
from training.metrics.concepts import concept_metrics

_BINS = 10


def with_facts(model: ModelDescription, answers: Outputs, dataset: Dataset) -> Outputs:
    """The model's `answers` for the images, once it is given their facts. It may know other concepts."""
    if dataset.facts is None or not any(model.is_fact):
        return answers
    own = ConceptLabels(dataset.schema, dataset.facts).aligned(model).values
    return Rule(model, None).apply(answers, np.nan_to_num(own, nan=LEAVE_ALONE))


def summarise(
    outputs: Outputs, dataset: Dataset, calibration: Calibration = UNCALIBRATED
) -> dict[str, float | None]:
    """The headline metrics, as fractions. Those of concepts are None without concept labels."""
    return headlines(Assessor(calibration)(outputs), outputs.concept_probs, dataset)


def headlines(assessment: Assessment, concept_probs: Floats, dataset: Dataset) -> dict[str, float | None]:
    gaps = [b["images"] * abs(b["accuracy"] - b["confidence"]) for b in reliability(assessment, dataset)]
    return {
        "class_accuracy": float(np.mean(assessment.labels == dataset.labels)),
        "balanced_accuracy": balanced_accuracy(assessment.labels, dataset.labels),
        "calibration_error": sum(gaps) / len(dataset),
        **concept_metrics(concept_probs, dataset),
    }


def review_metrics(assessment: Assessment, right: Bools) -> dict[str, float | None]:
    """The share of answers that need no review, their accuracy, and the share of images that are novel."""
    if assessment.novelty is None:
        return dict.fromkeys(("coverage", "unmarked_accuracy", "novel_share"))
    unmarked = right[[reason is None for reason in assessment.reasons]]
    return {
        "coverage": len(unmarked) / len(right),
        "unmarked_accuracy": mean(unmarked),
        "novel_share": assessment.reasons.count(NOVEL) / len(right),
    }


def calibration_bins(assessment: Assessment) -> Labels:
    return (assessment.confidence * _BINS).astype(int).clip(max=_BINS - 1)


def reliability(assessment: Assessment, dataset: Dataset) -> list[dict[str, float]]:
    """Mean confidence against accuracy, in each tenth of confidence that holds any image."""
    confidence, right = assessment.confidence, assessment.labels == dataset.labels
    bins = calibration_bins(assessment)
    return [
        {
            "confidence": float(confidence[rows].mean()),
            "accuracy": float(right[rows].mean()),
            "images": int(rows.sum()),
        }
        for rows in (bins == b for b in np.unique(bins))
    ]
