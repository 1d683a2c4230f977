"""How well the concepts are read. Unknown labels count nowhere."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import f1_score, roc_auc_score

from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.record import Record
from training.data import Dataset
from training.metrics.classes import Bools, mean

LEAST_AUC = 0.6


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


class ConceptAuc(Record):
    name: str
    images: int
    present: int
    """In how many of the labelled `images`."""
    auc: float
    near_chance: bool
    """It is under 0.6, or its 95% interval reaches down to a half."""


def concept_aucs(probs: Floats, dataset: Dataset) -> list[ConceptAuc]:
    """Of the concepts that are labelled both present and absent. The worst comes first."""
    found = []
    for name, scores, labels in zip(dataset.schema.concepts, probs.T, dataset.concepts.T, strict=True):
        known, present, absent = ~np.isnan(labels), (labels >= 0.5).sum(), (labels < 0.5).sum()
        if present and absent:
            auc = roc_auc_score(labels[known] >= 0.5, scores[known])
            by_chance = 1.96 * np.sqrt((present + absent + 1) / (12 * present * absent))  # Mann and Whitney
            near = bool(auc < max(LEAST_AUC, 0.5 + by_chance))
            found.append(
                ConceptAuc(name=name, images=known.sum(), present=present, auc=auc, near_chance=near)
            )
    return sorted(found, key=lambda one: one.auc)


def concept_metrics(probs: Floats, dataset: Dataset) -> dict[str, float | None]:
    """Each is None if no label bears on it."""
    errors, known = concept_errors(probs, dataset), ~np.isnan(dataset.concepts)

    def exact_match(columns: list[int] | slice) -> float | None:
        """ViP eq. 9"""
        return mean(~errors[known[:, columns].any(1)][:, columns].any(1))

    groups = map(exact_match, map(dataset.schema.positions, dataset.schema.questions))
    return {
        "hamming_score": mean(~errors[known]),  # ViP eq. 8
        "exact_match": exact_match(slice(None)),
        "worst_group_exact_match": min((share for share in groups if share is not None), default=None),
        "concept_macro_f1": mean(list(attribute_f1(probs, dataset).values())),
        "concept_auc": mean([one.auc for one in concept_aucs(probs, dataset)]),
    }
