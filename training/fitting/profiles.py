"""How each class looks: p(v | y), counted on the training labels."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit, xlogy

from gcbm_serve.records.contract import Array, Floats
from training.data import Dataset

_SMOOTHING = (0.01, 0.1, 0.5, 2.0, 8.0)  # In images' worth of the average image.
_ENOUGH_LABELS, _MOST_READ = 20, 200  # Of one class.
_SURE = 1e-3


def count_profiles(dataset: Dataset, read: Callable[[NDArray[np.intp]], Floats] | None = None) -> Floats:
    """`[C, K]`, in log-odds. The smoothing is that under which each half best predicts the other.

    `read` gives the model's concepts for some rows, which stand in where labels are scarce.
    """
    concepts = _completed(dataset, read) if read else dataset.concepts
    concepts = np.where(dataset.schema.is_fact, dataset.labels_and_facts(), concepts)
    known = np.isfinite(concepts) * dataset.certainties()
    values = known * np.nan_to_num(concepts)
    average = (values.sum(0) + 0.5) / (known.sum(0) + 1)
    present, counts = np.zeros((2, 2, len(dataset.classes), len(average)))
    half = np.empty(len(dataset), np.intp)
    half[np.argsort(dataset.labels, kind="stable")] = np.arange(len(dataset)) % 2
    np.add.at(present, (half, dataset.labels), values)
    np.add.at(counts, (half, dataset.labels), known)

    def profiles(present: Array, counts: Array, smoothing: float) -> Array:
        return ((present + smoothing * average) / (counts + smoothing)).clip(_SURE, 1 - _SURE)

    def held_out(smoothing: float) -> float:
        others = profiles(present[::-1], counts[::-1], smoothing)
        return float((xlogy(present, others) + xlogy(counts - present, 1 - others)).sum())

    best = max(_SMOOTHING, key=held_out)
    return np.asarray(logit(profiles(present.sum(0), counts.sum(0), best)), np.float32)


def class_shares(dataset: Dataset) -> NDArray[np.float64]:
    sizes = np.bincount(dataset.labels, minlength=len(dataset.classes)) + 1
    return np.asarray(sizes / sizes.sum())


def _completed(dataset: Dataset, read: Callable[[NDArray[np.intp]], Floats]) -> Floats:
    """The concept labels, and the model's reading in a class that has few labels of a concept."""
    concepts: Floats = dataset.concepts.copy()
    for label in np.unique(dataset.labels):
        rows = np.flatnonzero(dataset.labels == label)
        unknown = np.isnan(concepts[rows])
        wanted = unknown & ((~unknown).sum(0) < _ENOUGH_LABELS)
        if len(rows := rows[wanted.any(1)][:_MOST_READ]):
            wanted = wanted[wanted.any(1)][:_MOST_READ]
            concepts[rows] = np.where(wanted, read(rows), concepts[rows])
    return concepts
