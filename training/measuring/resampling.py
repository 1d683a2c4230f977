"""The bootstrap. Measuring two models under the same resamples gives a paired interval."""

import numpy as np

from gcbm_serve.model.contract import Floats
from training.measuring.metrics import Attribute

_DRAWS = 1000
_MOST_WEIGHTS = 20_000_000  # Past 20,000 images, fewer draws keep the memory down.


def resample_weights(images: int) -> Floats:
    """`[1 + D, N]`: how often each image counts. Row 0 is the images as they are, the rest are draws."""
    draws = max(100, min(_DRAWS, _MOST_WEIGHTS // images))
    weights = np.ones((1 + draws, images), np.float32)
    weights[1:] = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), draws)
    return weights


def macro_f1(attribute: Attribute, weights: Floats) -> np.ma.MaskedArray:
    """`[D, N]` to `[D]`. As in scikit-learn, a value that is neither true nor predicted doesn't count."""
    values = np.union1d(attribute.truth, attribute.predicted)
    true, predicted = np.zeros((2, len(attribute.known), len(values)), np.float32)
    true[attribute.known] = attribute.truth[:, None] == values
    predicted[attribute.known] = attribute.predicted[:, None] == values
    hits, mentions = weights @ (true * predicted), weights @ (true + predicted)
    scores: np.ma.MaskedArray = np.ma.divide(2 * hits.astype(np.float64), mentions).mean(1)
    return scores
