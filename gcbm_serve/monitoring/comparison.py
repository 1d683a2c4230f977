"""Whether rates differ from their baseline by more than chance."""

import math
from collections.abc import Iterable
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.records.rates import Kind, Rate
from gcbm_serve.records.record import Record


class RateChange(Record):
    kind: Kind
    name: str
    before: float
    after: float
    p_value: float
    """It allows for the number of rates of its kind."""
    drifted: bool

    def __str__(self) -> str:
        subject = {"novel": "The novel share", "class": f"The class `{self.name}`"}.get(self.kind)
        digits = 0 if abs(self.after - self.before) >= 0.05 else 1
        verb = "rose" if self.after > self.before else "fell"
        return (
            f"{subject or f'`{self.name}`'} {verb} from {self.before:.{digits}%} to {self.after:.{digits}%}"
        )


class Drift(Record):
    passed: bool
    images: int
    baseline_images: int
    noticeable: float
    """Roughly the least change of a rate near a half that so many images tell from chance."""
    changes: tuple[RateChange, ...]
    """Every rate, the surest change first."""


def compare_rates(
    baseline: Iterable[Rate], found: Iterable[Rate], false_alarms: float, max_change: float
) -> Drift:
    """Where nothing has changed, the chance that any rate is said to have drifted is under `false_alarms`.

    Each kind of rate has an equal part of that chance, so that many concepts don't drown the novel share.
    Once there is an alarm, each kind has the whole of it, to say what else has moved.
    """
    before = {rate.subject: rate for rate in baseline}
    pairs = [(before[rate.subject], rate) for rate in found if rate.subject in before]
    log_p = np.array([log_p_value(*pair) for pair in pairs])
    kinds = np.array([new.kind for _, new in pairs])
    p_values = np.ones(len(pairs))
    for kind in set(kinds):
        p_values[kinds == kind] = allowing_for_many(np.exp(log_p[kinds == kind]))
    moved = np.array([abs(new.share - old.share) > max_change for old, new in pairs])
    alarm = (moved & (p_values < false_alarms / len(set(kinds)))).any()
    drifted = alarm & moved & (p_values < false_alarms)
    changes = []
    for at in np.argsort(log_p, kind="stable"):
        old, new = pairs[at]
        shares = {"before": old.share, "after": new.share}
        changes.append(
            RateChange(
                kind=new.kind, name=new.name, **shares, p_value=p_values[at], drifted=bool(drifted[at])
            )
        )
    images, baseline_images = max(new.images for _, new in pairs), min(old.images for old, _ in pairs)
    deviations = -NormalDist().inv_cdf(false_alarms / len(set(kinds)) / len(pairs) / 2)
    return Drift(
        passed=not alarm,
        images=images,
        baseline_images=baseline_images,
        noticeable=min(1.0, max(max_change, deviations * math.sqrt(1 / images + 1 / baseline_images) / 2)),
        changes=tuple(changes),
    )


def log_tails(before: Rate, after: Rate) -> tuple[float, float]:
    """Fisher's exact test: the log of the chance that `after` is as low as it is, and as high.

    It allows for the size of both samples, and holds for a count of 0, where a normal approximation doesn't.
    """
    total = before.count + after.count
    counts = np.arange(max(0, total - before.images), min(total, after.images) + 1, dtype=np.float64)
    # Each hypergeometric probability from the one before it.
    k = counts[:-1]
    steps = np.log((after.images - k) * (total - k) / ((k + 1) * (before.images - total + k + 1)))
    weights = np.concatenate([[0], np.cumsum(steps)])
    low, high, whole = (
        np.logaddexp.reduce(part)
        for part in (weights[counts <= after.count], weights[counts >= after.count], weights)
    )
    return float(low - whole), float(high - whole)


def log_p_value(before: Rate, after: Rate) -> float:
    """Two-sided, but for the novel share, whose fall is no fault."""
    low, high = log_tails(before, after)
    return min(0.0, high if after.kind == "novel" else float(np.log(2)) + min(low, high))


def allowing_for_many(p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Benjamini and Hochberg's adjustment, by which several changes at once need less evidence each."""
    order = np.argsort(-p_values)
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.minimum.accumulate(p_values[order] * len(order) / np.arange(len(order), 0, -1))
    return adjusted
