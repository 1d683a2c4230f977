"""The change of concept macro F1. It is no mean over images, so a paired bootstrap gives its intervals."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from training.evaluation.metrics import Attribute
from training.evaluation.paired import Change

_DRAWS = 1000
_MOST_WEIGHTS = 20_000_000  # Past 20,000 images, fewer draws keep the memory down.


def f1_changes(old: Sequence[Attribute], new: Sequence[Attribute]) -> tuple[Change, list[Change]]:
    """For the same attributes under two models: the change of their mean F1, and of each one's."""
    images = len(old[0].known)
    draws = max(100, min(_DRAWS, _MOST_WEIGHTS // images))
    # How often each image counts: once in row 0, and in each other row as often as it was drawn.
    weights = np.ones((1 + draws, images), np.float32)
    weights[1:] = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), draws)
    before, after = (np.ma.stack([_macro_f1(one, weights) for one in side]) for side in (old, new))
    return _change(before.mean(0), after.mean(0)), list(map(_change, before, after))


def _macro_f1(attribute: Attribute, weights: NDArray[np.float32]) -> np.ma.MaskedArray:
    """`[D, N]` to `[D]`. As in scikit-learn, a value that is neither true nor predicted doesn't count."""
    values = np.union1d(attribute.truth, attribute.predicted)
    true, predicted = np.zeros((2, len(attribute.known), len(values)), np.float32)
    true[attribute.known] = attribute.truth[:, None] == values
    predicted[attribute.known] = attribute.predicted[:, None] == values
    hits, mentions = weights @ (true * predicted), weights @ (true + predicted)
    scores: np.ma.MaskedArray = np.ma.divide(2 * hits.astype(np.float64), mentions).mean(1)
    return scores


def _change(before: np.ma.MaskedArray, after: np.ma.MaskedArray) -> Change:
    low, high = np.quantile((after - before)[1:].compressed(), (0.025, 0.975))
    return Change(old=before[0], new=after[0], low=low, high=high)
