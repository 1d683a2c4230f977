"""How often an epoch shows each image, so that rare classes and rare concept values are not drowned."""

import numpy as np
from numpy.typing import NDArray

from training.data import Dataset
from training.features.batches import Rows

_COMMON_VALUE = 0.02  # The share of the images from which a concept's value needs no help.
_MARGIN = 1.25


def repeat_factors(dataset: Dataset, least_share: float) -> NDArray[np.float64]:
    """`[N]`, from 1 up. Each class comes to at least `least_share` of the largest.

    Concept values get the milder repeat factor of Gupta, Dollar and Girshick (2019), since an image may have
    many of them.
    """
    if not least_share:
        return np.ones(len(dataset))
    sizes = np.bincount(dataset.labels)
    for_class = least_share * sizes.max() / sizes[dataset.labels]
    has = np.hstack([dataset.concepts >= 0.5, dataset.concepts < 0.5])
    known = np.tile((~np.isnan(dataset.concepts)).sum(0), 2)
    for_values = (has * np.sqrt(_COMMON_VALUE * known / has.sum(0).clip(min=1))).max(1)
    return np.asarray(np.maximum(for_class, for_values).clip(min=1))


def logit_adjustments(dataset: Dataset, least_share: float) -> NDArray[np.float32]:
    """`[C]`, from 0 down: what is added to each class's logit in training alone (Menon et al. 2021).

    A model learns a few images by heart however often it sees them, so they must also win by a margin.
    """
    sizes = np.bincount(dataset.labels, minlength=len(dataset.classes)).clip(min=1)
    return np.asarray(_MARGIN * np.log(sizes / np.maximum(sizes, least_share * sizes.max())), np.float32)


def draw_epoch(rows: Rows, repeats: NDArray[np.float64], rng: np.random.Generator) -> Rows:
    """As many rows as there are, in random order, each about in proportion to its `repeats`."""
    order = rng.permutation(len(rows))
    if np.ptp(repeats):  # Systematic sampling: no row's count is further than 1 from its due.
        due = np.cumsum(repeats[order]) * len(rows) / repeats.sum()
        order = rng.permutation(order[np.searchsorted(due[:-1], np.arange(len(rows)) + rng.random())])
    return rows[order]
