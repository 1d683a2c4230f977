"""Rates against their baseline."""

import math
from collections.abc import Iterable
from statistics import NormalDist

from gcbm_serve.monitoring.rates import Kind, Rate
from gcbm_serve.monitoring.significance import log_p_value
from gcbm_serve.record import Record


class Change(Record):
    kind: Kind
    name: str
    before: float
    after: float
    p_value: float
    """Already multiplied by the number of rates that were compared (Bonferroni)."""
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
    changes: tuple[Change, ...]
    """Every rate, the surest change first."""


def compare_rates(
    baseline: Iterable[Rate], found: Iterable[Rate], false_alarms: float, max_change: float
) -> Drift:
    """Where nothing has changed, the chance that any rate is said to have drifted is under `false_alarms`."""
    before = {rate.subject: rate for rate in baseline}
    pairs = [(before[rate.subject], rate) for rate in found if rate.subject in before]
    tested = sorted(((log_p_value(*pair), pair) for pair in pairs), key=lambda test: test[0])
    changes = []
    for log_p, (old, new) in tested:
        p_value = min(1.0, math.exp(log_p) * len(pairs))
        drifted = p_value < false_alarms and abs(new.share - old.share) > max_change
        changes.append(
            Change(
                kind=new.kind,
                name=new.name,
                before=old.share,
                after=new.share,
                p_value=p_value,
                drifted=drifted,
            )
        )
    images, baseline_images = max(new.images for _, new in pairs), min(old.images for old, _ in pairs)
    deviations = -NormalDist().inv_cdf(false_alarms / len(pairs) / 2)
    return Drift(
        passed=not any(change.drifted for change in changes),
        images=images,
        baseline_images=baseline_images,
        noticeable=min(1.0, max(max_change, deviations * math.sqrt(1 / images + 1 / baseline_images) / 2)),
        changes=tuple(changes),
    )
