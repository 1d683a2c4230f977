"""How often an epoch shows each image, so that rare classes and rare concept values are not drowned."""

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.records.contract import Floats
from training.data import Dataset
from training.features.batches import Rows

_COMMON_VALUE = 0.02  # The share of the images from which a concept's value needs no help.
_MOST_REPEATS = 0.5  # Of all the images. Tiny classes would otherwise fill each epoch.
_LONG_TAIL = 20  # More rare classes than this gain nothing from repeats, which then only starve the others.
_STRENGTHS = np.arange(2.25, 0, -0.125)  # At 1 the classes count alike, but few images are learned by heart.
_AFFORDABLE = 0.01  # Of the accuracy.


def repeat_factors(dataset: Dataset, least_share: float) -> NDArray[np.float64]:
    """`[N]`, from 1 up. Each class comes to at least `least_share` of the largest, but for a long tail.

    Concept values get the milder repeat factor of Gupta, Dollar and Girshick (2019), since an image may have
    many of them.
    """
    if not least_share:
        return np.ones(len(dataset))
    sizes = np.bincount(dataset.labels)
    least = _least_size(sizes, least_share)
    is_long_tail = np.count_nonzero(sizes[sizes > 0] < least) > _LONG_TAIL
    for_class = 1 if is_long_tail else least / sizes[dataset.labels]
    has = np.hstack([dataset.concepts >= 0.5, dataset.concepts < 0.5])
    known = np.tile((~np.isnan(dataset.concepts)).sum(0), 2)
    for_values = (has * np.sqrt(_COMMON_VALUE * known / has.sum(0).clip(min=1))).max(1)
    return np.asarray(np.maximum(for_class, for_values).clip(min=1))


def _least_size(sizes: NDArray[np.int64], least_share: float) -> float:
    levels = least_share * sizes.max() * np.geomspace(1, 1e-3, 50)
    added = (levels[:, None] - sizes[sizes > 0]).clip(min=0).sum(1)
    return float(levels[np.argmax(added <= _MOST_REPEATS * sizes.sum())])


def logit_adjustments(dataset: Dataset, least_share: float) -> NDArray[np.float32]:
    """`[C]`: added to the logits in training alone, so that repeats don't inflate a probability."""
    classes, repeats = len(dataset.classes), repeat_factors(dataset, least_share)
    shown, there = (np.bincount(dataset.labels, weights, classes).clip(min=1) for weights in (repeats, None))
    return np.asarray(np.log(shown / there), np.float32)


def preferences(
    train: Dataset, least_share: float, logits: Floats, labels: NDArray[np.int64]
) -> dict[str, float]:
    """What each rare class's logit gains as the label is chosen (Menon et al. 2021).

    It is the most that costs little accuracy on the held-out `logits`. Up to where the classes count alike,
    it may also cost as much as the mean of their sensitivities gains.
    """
    sizes = np.bincount(train.labels, minlength=len(train.classes))
    lacking = np.log(np.maximum(_least_size(sizes, least_share) / sizes.clip(min=1), 1)) * (sizes > 0)
    for strength in _STRENGTHS:
        added = strength * lacking
        change = ((logits + added).argmax(1) == labels).astype(float) - (logits.argmax(1) == labels)
        gained = np.average(change, weights=1 / np.bincount(labels)[labels]) if strength <= 1 else 0
        if -change.mean() <= max(_AFFORDABLE, gained):
            return {name: float(gain) for name, gain in zip(train.classes, added, strict=True) if gain}
    return {}


def draw_epoch(rows: Rows, repeats: NDArray[np.float64], rng: np.random.Generator) -> Rows:
    """As many rows as there are, in random order, each about in proportion to its `repeats`."""
    order = rng.permutation(len(rows))
    if np.ptp(repeats):  # Systematic sampling: no row's count is further than 1 from its due.
        due = np.cumsum(repeats[order]) * len(rows) / repeats.sum()
        order = rng.permutation(order[np.searchsorted(due[:-1], np.arange(len(rows)) + rng.random())])
    return rows[order]
