"""How two models differ on the same images, how sure that is, and whether the new one may replace the old.

Comparing, tuning and the export of a lower precision all judge by this.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from gcbm_serve.bundle.tuning import Difference
from gcbm_serve.records.record import Record

_DRAWS = 1000
_MOST_WEIGHTS = 10_000_000  # Past 10,000 images, fewer draws keep the memory down.
_ROUNDING = 1e-9  # In points. A drop of exactly the limit passes.

ONE_SIDED = 0.9
"""The interval whose lower end holds 19 times in 20."""

Measure = np.ma.MaskedArray
"""Its value on the images, and then on each resample."""


class Change(Record):
    """A measure under an old model and a new one, and the interval of new less old."""

    old: float
    new: float
    low: float
    high: float

    @property
    def difference(self) -> float:
        return self.new - self.old

    def in_points(self) -> Difference:
        return Difference(points=100 * self.difference, low=100 * self.low, high=100 * self.high)

    def __str__(self) -> str:
        """In points."""
        return f"{100 * self.difference:+.2f} ({100 * self.low:+.2f} to {100 * self.high:+.2f})"


def least_drop(images: int) -> float:
    """In points. If no image changed, three could have, 19 times in 20 (the rule of three)."""
    return 100 * min(1, 3 / images)


class Bootstrap:
    """Resamples of whole groups. Measuring two models under the same ones gives a paired interval.

    Each resample is a row of weights, so a measure of them all is one matrix product.
    """

    def __init__(self, units: ArrayLike) -> None:
        """`units` has a number for each image, which those of one group share."""
        names, unit_of = np.unique(units, return_inverse=True)
        self.images, groups = len(unit_of), len(names)
        draws = max(100, min(_DRAWS, _MOST_WEIGHTS // self.images))
        drawn = np.random.default_rng(0).multinomial(groups, np.full(groups, 1 / groups), draws)
        self._weights = np.vstack([np.ones(groups), drawn])[:, unit_of]

    def sums(self, values: ArrayLike) -> Measure:
        """Of a value, or a row of them, for each image."""
        return Measure(self._weights @ np.asarray(values, np.float64))

    def mean(self, scores: ArrayLike) -> Measure:
        return Measure(self.sums(scores).data / self._weights.sum(1))

    def interval(self, measure: Measure, level: float = 0.95) -> tuple[float, float]:
        """Resampling can't show what no image had, so it is never narrower than the rule of three."""
        found, reach = float(measure[0]), least_drop(self.images) / 100
        low, high = np.quantile(measure.compressed(), ((1 - level) / 2, (1 + level) / 2))
        return min(float(low), found - reach), max(float(high), found + reach)

    def change(self, old: Measure, new: Measure, level: float = 0.95) -> Change:
        """Of a measure in 0..1."""
        low, high = self.interval(new - old, level)
        return Change(old=old[0], new=new[0], low=max(low, -1), high=min(high, 1))

    def paired(self, old: ArrayLike, new: ArrayLike, level: float = 0.95) -> Change:
        """Of the mean of a score for each image, such as whether its class is right."""
        return self.change(self.mean(old), self.mean(new), level)


def failures(changes: Mapping[str, Change], limits: Mapping[str, float], surely: bool = False) -> list[str]:
    """The gate: the measures that fall by more than their limits, in points. NaN fails.

    With `surely`, one fails unless its whole interval is within the limit. A search needs that, or it would
    keep whichever candidate was lucky.
    """
    worst = {name: change.low if surely else change.difference for name, change in changes.items()}
    return [name for name, fall in worst.items() if not -100 * fall <= limits[name] + _ROUNDING]
