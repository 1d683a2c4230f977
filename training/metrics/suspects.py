"""The labels that are likely wrong, by the answers of a model that never learned from them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gcbm_serve.records.concepts import SEPARATOR
from gcbm_serve.records.contract import Array, Floats
from training.data import Dataset
from training.metrics.classes import Probs

_CONCEPTS_LEAD = 0.5  # An image has many concepts, so a narrow miss among them says little.


class Suspect(NamedTuple):
    row: int
    concept: str | None
    """An exclusive group or any other concept. None for the class."""
    given: str
    likelier: str
    doubt: float
    """The chance that the label is wrong."""


def suspect_classes(class_probs: Probs, dataset: Dataset) -> list[Suspect]:
    """The most doubtful first."""
    return _ranked(
        _suspects(None, dataset.classes, class_probs, dataset.labels, np.arange(len(dataset)), lead=0)
    )


def suspect_concepts(concept_probs: Floats, dataset: Dataset) -> list[Suspect]:
    """Where concepts are labelled by class, an image's own label is not to blame, so there are none."""
    labels = np.nan_to_num(dataset.concepts, nan=-1)
    if len(np.unique(np.column_stack([dataset.labels, labels]), axis=0)) == len(np.unique(dataset.labels)):
        return []
    return _ranked(_of_concepts(concept_probs, dataset))


def _of_concepts(probs: Floats, dataset: Dataset) -> Iterator[Suspect]:
    schema = dataset.schema
    for question in schema.questions:
        positions = schema.positions(question)
        if question.exclusive:
            rows = np.flatnonzero((dataset.concepts[:, positions] == 1).any(1))
            values = tuple(name.removeprefix(question.name + SEPARATOR) for name in question.concepts)
            given = np.nan_to_num(dataset.concepts[rows][:, positions]).argmax(1)
            yield from _suspects(question.name, values, probs[rows][:, positions], given, rows)
        for k in () if question.exclusive else positions:
            rows = np.flatnonzero(np.isin(dataset.concepts[:, k], (0, 1)))
            both = np.column_stack([1 - probs[rows, k], probs[rows, k]])
            yield from _suspects(
                schema.concepts[k], ("no", "yes"), both, dataset.concepts[rows, k] == 1, rows
            )


def _suspects(
    concept: str | None,
    values: tuple[str, ...],
    probs: Array,
    given: Array,
    rows: Array,
    lead: float = _CONCEPTS_LEAD,
) -> Iterator[Suspect]:
    """Those of `rows` where another of the `values` is likelier than the `given` one by over `lead`."""
    own = probs[np.arange(len(given)), given.astype(int)]
    for at in np.flatnonzero(probs.max(1, initial=0) - own > lead):
        yield Suspect(
            rows[at], concept, values[int(given[at])], values[probs[at].argmax()], 1 - float(own[at])
        )


def _ranked(suspects: Iterator[Suspect]) -> list[Suspect]:
    return sorted(suspects, key=lambda one: -one.doubt)
