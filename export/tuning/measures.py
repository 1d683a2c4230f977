"""Measures that any resample of the images can recompute quickly, and so their paired intervals."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.contract import Floats
from gcbm_serve.tuning import Difference
from training.data import Dataset
from training.evaluation.metrics import attributes

_RESAMPLES = 1000
_INTERVAL = (5, 95)
UNSEEN_IMAGES = 3
"""If no image changed, as many as this could have, 19 times in 20 (the rule of three)."""


class Measure(NamedTuple):
    """A mean, over P parts, of the mean of each part's ratios. The V ratios are of sums over N images."""

    hits: NDArray[np.floating]
    """`[N, V]`"""
    totals: NDArray[np.floating]
    """`[N, V]`"""
    parts: NDArray[np.floating]
    """`[V, P]`: 1 where a ratio belongs to a part."""

    @classmethod
    def mean(cls, scores: NDArray[np.generic]) -> Self:
        return cls(scores[:, None].astype(np.float32), np.ones((len(scores), 1), np.float32), np.ones((1, 1)))

    @classmethod
    def macro_f1(cls, probs: Floats, dataset: Dataset) -> Self:
        """`concept_macro_f1`. A value's F1 is twice its hits, over how often it is true or predicted."""
        hits, totals = [], []
        for attribute in attributes(probs, dataset):
            values = np.arange(1 + max(attribute.truth.max(), attribute.predicted.max()))
            true, predicted = np.zeros((2, len(dataset), len(values)), np.float32)
            true[attribute.known] = attribute.truth[:, None] == values
            predicted[attribute.known] = attribute.predicted[:, None] == values
            hits.append(2 * true * predicted)
            totals.append(true + predicted)
        parts = np.repeat(np.eye(len(hits)), [columns.shape[1] for columns in hits], axis=0)
        return cls(np.hstack(hits), np.hstack(totals), parts)

    def under(self, weights: Floats) -> NDArray[np.float64]:
        """`[R]` in points, for `[R, N]` weights of the images. What never occurs counts nowhere."""
        hits, totals = weights @ self.hits, weights @ self.totals
        sums, counts = hits / np.maximum(totals, 1) @ self.parts, (totals > 0) @ self.parts
        means = (sums / np.maximum(counts, 1)).sum(1) / np.maximum((counts > 0).sum(1), 1)
        return np.asarray(100 * means, np.float64)


class Bootstrap:
    """One set of resamples of `images` images, for every comparison on them."""

    def __init__(self, images: int) -> None:
        resamples = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), _RESAMPLES)
        self._weights = np.vstack([np.ones(images), resamples]).astype(np.float32)
        self._least_reach = 100 * UNSEEN_IMAGES / images

    def difference(self, new: Measure, old: Measure) -> Difference:
        """Resampling can't show a change that no image had, so an interval has a least width."""
        found, *resampled = new.under(self._weights) - old.under(self._weights)
        low, high = np.percentile(resampled, _INTERVAL)
        reach = self._least_reach
        return Difference(points=found, low=min(low, found - reach), high=max(high, found + reach))
