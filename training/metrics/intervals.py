"""How two models differ on the same images, and how sure that is."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from typing_extensions import Self

from gcbm_serve.bundle.tuning import Difference
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.record import Record
from training.data import Dataset
from training.metrics.concepts import Attribute, attributes

_DRAWS = 1000
_MOST_WEIGHTS = 20_000_000  # Past 20,000 images, fewer draws keep the memory down.

Measure = np.ma.MaskedArray
"""Its value on the images, and then on each resample."""


def least_drop(images: int) -> float:
    """In points. If no image changed, three could have, 19 times in 20 (the rule of three)."""
    return 100 * 3 / images


class Change(Record):
    """A mean under an old model and a new one, and the 95% interval of new less old."""

    old: float
    new: float
    low: float
    high: float

    @classmethod
    def paired(cls, old: ArrayLike, new: ArrayLike) -> Self:
        """Student's interval, from a score in 0..1 for each image, such as whether its class is right."""
        before, after = np.asarray(old, np.float64), np.asarray(new, np.float64)
        differences = after - before
        count, mean = len(differences), differences.mean()
        if np.ptp(differences):
            reach = stats.t.ppf(0.975, count - 1) * stats.sem(differences)
        else:  # No spread was seen, yet a share of the images this large could differ (the rule of three).
            reach = 1 - 0.05 ** (1 / count)
        return cls(old=before.mean(), new=after.mean(), low=max(mean - reach, -1), high=min(mean + reach, 1))

    @classmethod
    def resampled(cls, old: Measure, new: Measure) -> Self:
        """For a measure that is no mean over images, such as macro F1."""
        low, high = np.quantile((new - old)[1:].compressed(), (0.025, 0.975))
        return cls(old=old[0], new=new[0], low=low, high=high)

    @property
    def difference(self) -> float:
        return self.new - self.old

    def __str__(self) -> str:
        """In points."""
        return f"{100 * self.difference:+.2f} ({100 * self.low:+.2f} to {100 * self.high:+.2f})"


class Bootstrap:
    """Measuring two models under the same resamples gives a paired interval.

    Each resample is a row of weights, so a measure of them all is one matrix product.
    """

    def __init__(self, images: int) -> None:
        draws = max(100, min(_DRAWS, _MOST_WEIGHTS // images))
        self._images, self._weights = images, np.ones((1 + draws, images), np.float32)
        self._weights[1:] = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), draws)

    def mean(self, scores: ArrayLike) -> Measure:
        """Of a score in 0..1 for each image."""
        return Measure(self._weights @ np.asarray(scores, np.float32) / np.float64(self._images))

    def macro_f1(self, attribute: Attribute) -> Measure:
        """As in scikit-learn, a value that is neither true nor predicted doesn't count."""
        values = np.union1d(attribute.truth, attribute.predicted)
        true, predicted = np.zeros((2, len(attribute.known), len(values)), np.float32)
        true[attribute.known] = attribute.truth[:, None] == values
        predicted[attribute.known] = attribute.predicted[:, None] == values
        hits, mentions = self._weights @ (true * predicted), self._weights @ (true + predicted)
        return Measure(np.ma.divide(2 * hits.astype(np.float64), mentions).mean(1))

    def concept_macro_f1(self, probs: Floats, dataset: Dataset) -> Measure:
        return Measure(np.ma.stack(list(map(self.macro_f1, attributes(probs, dataset)))).mean(0))

    def difference(self, new: Measure, old: Measure) -> Difference:
        """In points. Resampling can't show a change that no image had, so an interval has a least width."""
        changes, reach = 100 * (new - old), least_drop(self._images)
        found, (low, high) = float(changes[0]), np.percentile(changes[1:].compressed(), (5, 95))
        return Difference(points=found, low=min(low, found - reach), high=max(high, found + reach))


def f1_changes(old: Sequence[Attribute], new: Sequence[Attribute]) -> tuple[Change, list[Change]]:
    """For the same attributes under two models: the change of their mean F1, and of each one's."""
    bootstrap = Bootstrap(len(old[0].known))
    before, after = (np.ma.stack(list(map(bootstrap.macro_f1, side))) for side in (old, new))
    return Change.resampled(before.mean(0), after.mean(0)), list(map(Change.resampled, before, after))
