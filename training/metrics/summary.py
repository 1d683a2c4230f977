"""How good a set of answers is. Unknown concept labels count nowhere."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import f1_score, roc_auc_score

from gcbm_serve.records.calibration import NOVEL, UNCALIBRATED, Assessment, Assessor, Calibration
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Floats, Outputs
from training.data import Dataset
from training.metrics.classes import balanced_accuracy

Bools = NDArray[np.bool_]

_CONCEPT_METRICS = (
    "hamming_score",
    "exact_match",
    "worst_group_exact_match",
    "concept_macro_f1",
    "concept_auc",
)
_BINS = 10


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
        **_concept_metrics(concept_probs, dataset),
    }


def class_accuracy(outputs: Outputs, dataset: Dataset) -> float:
    """Of the likeliest class."""
    return float(np.mean(outputs.winners() == dataset.labels))


def review_metrics(assessment: Assessment, right: Bools) -> dict[str, float | None]:
    """The share of answers that need no review, their accuracy, and the share of images that are novel."""
    if assessment.novelty is None:
        return dict.fromkeys(("coverage", "unmarked_accuracy", "novel_share"))
    unmarked = right[[reason is None for reason in assessment.reasons]]
    return {
        "coverage": len(unmarked) / len(right),
        "unmarked_accuracy": float(unmarked.mean()) if len(unmarked) else None,
        "novel_share": assessment.reasons.count(NOVEL) / len(right),
    }


def reliability(assessment: Assessment, dataset: Dataset) -> list[dict[str, float]]:
    """Mean confidence against accuracy, in each tenth of confidence that holds any image."""
    confidence, right = assessment.confidence, assessment.labels == dataset.labels
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return [
        {
            "confidence": float(confidence[rows].mean()),
            "accuracy": float(right[rows].mean()),
            "images": int(rows.sum()),
        }
        for rows in (bins == b for b in np.unique(bins))
    ]


def decisions(probs: Floats, schema: ConceptSchema) -> Bools:
    """Present or not: the likeliest value of an exclusive group, and elsewhere whatever passes a half."""
    present = probs >= 0.5
    for positions in schema.exclusive_positions:
        present[:, positions] = probs[:, positions].argmax(1)[:, None] == np.arange(len(positions))
    return present


def concept_errors(probs: Floats, dataset: Dataset) -> Bools:
    """`[N, K]`: where a known label disagrees with the decision."""
    truth = decisions(np.nan_to_num(dataset.concepts), dataset.schema) & (dataset.concepts > 0)
    errors: Bools = (decisions(probs, dataset.schema) != truth) & ~np.isnan(dataset.concepts)
    return errors


class Attribute(NamedTuple):
    """An exclusive group, or any other single concept: its value in each image where that is known."""

    name: str
    known: Bools
    """`[N]`"""
    truth: NDArray[np.intp]
    predicted: NDArray[np.intp]


def attributes(probs: Floats, dataset: Dataset) -> Iterator[Attribute]:
    """Those that are labelled in any image."""
    schema, labels = dataset.schema, dataset.concepts
    for question in schema.questions:
        positions = schema.positions(question)
        if question.exclusive:
            group = np.nan_to_num(labels[:, positions])
            if (known := group.sum(1) > 0.5).any():  # Denials alone don't say which value it is.
                yield Attribute(
                    question.name, known, group[known].argmax(1), probs[known][:, positions].argmax(1)
                )
            continue
        for k in positions:
            if (known := ~np.isnan(labels[:, k])).any():
                truth, predicted = ((values[known, k] >= 0.5).astype(np.intp) for values in (labels, probs))
                yield Attribute(schema.concepts[k], known, truth, predicted)


def attribute_f1(probs: Floats, dataset: Dataset) -> dict[str, float]:
    """The macro F1 over the values of each attribute."""
    return {
        a.name: float(f1_score(a.truth, a.predicted, average="macro")) for a in attributes(probs, dataset)
    }


def _concept_metrics(probs: Floats, dataset: Dataset) -> dict[str, float | None]:
    known = ~np.isnan(dataset.concepts)
    if not known.any():
        return dict.fromkeys(_CONCEPT_METRICS)
    errors, schema = concept_errors(probs, dataset), dataset.schema

    def exact_match(columns: list[int] | slice) -> float:
        """ViP eq. 9"""
        return float(1 - errors[:, columns].any(1).sum() / known[:, columns].any(1).sum())

    groups = [schema.positions(question) for question in schema.questions]
    truths = [dataset.concepts[known[:, k], k] >= 0.5 for k in range(len(schema.concepts))]
    areas = [roc_auc_score(t, probs[known[:, k], k]) for k, t in enumerate(truths) if t.any() and not t.all()]
    scores = list(attribute_f1(probs, dataset).values())
    return {
        "hamming_score": float(1 - errors.sum() / known.sum()),  # ViP eq. 8
        "exact_match": exact_match(slice(None)),
        "worst_group_exact_match": min(exact_match(group) for group in groups if known[:, group].any()),
        "concept_macro_f1": float(np.mean(scores)) if scores else None,
        "concept_auc": float(np.mean(areas)) if areas else None,
    }
