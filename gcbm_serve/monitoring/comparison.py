"""Rates against their baseline."""

import math
from collections.abc import Iterable
from statistics import NormalDist

import numpy as np

from gcbm_serve.model.rates import Kind, Rate
from gcbm_serve.model.record import Record
from gcbm_serve.monitoring.significance import allowing_for_many, log_p_value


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
