"""The difference between two models on the same images, with its uncertainty."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from typing_extensions import Self

from gcbm_serve.model.record import Record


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

    @property
    def difference(self) -> float:
        return self.new - self.old

    def __str__(self) -> str:
        """In points."""
        return f"{100 * self.difference:+.2f} ({100 * self.low:+.2f} to {100 * self.high:+.2f})"
