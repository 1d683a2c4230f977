"""Measures in points, on a set of images and on resamples of it, and their paired differences."""

import numpy as np
from numpy.typing import ArrayLike

from gcbm_serve.bundle.tuning import Difference
from gcbm_serve.model.contract import Floats
from training.data import Dataset
from training.measuring.metrics import attributes
from training.measuring.resampling import macro_f1, resample_weights

_INTERVAL = (5, 95)
UNSEEN_IMAGES = 3
"""If no image changed, as many as this could have, 19 times in 20 (the rule of three)."""

Measure = np.ma.MaskedArray
"""Its value on the images, and then on each resample."""


class Bootstrap:
    def __init__(self, images: int) -> None:
        self._weights, self._images = resample_weights(images), images

    def mean(self, scores: ArrayLike) -> Measure:
        """Of a score in 0..1 for each image."""
        return Measure(self._weights @ np.asarray(scores, np.float32) * np.float64(100 / self._images))

    def concept_macro_f1(self, probs: Floats, dataset: Dataset) -> Measure:
        scores = [macro_f1(attribute, self._weights) for attribute in attributes(probs, dataset)]
        return Measure(100 * np.ma.stack(scores).mean(0))

    def difference(self, new: Measure, old: Measure) -> Difference:
        """Resampling can't show a change that no image had, so an interval has a least width."""
        found, reach = float(new[0] - old[0]), 100 * UNSEEN_IMAGES / self._images
        low, high = np.percentile((new - old)[1:].compressed(), _INTERVAL)
        return Difference(points=found, low=min(low, found - reach), high=max(high, found + reach))
