"""Whether rates differ from their baseline by more than chance."""

from collections.abc import Iterable

import numpy as np
from scipy import stats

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
    kinds = np.array([new.kind for _, new in pairs])
    unadjusted, p_values = np.array([p_value(*pair) for pair in pairs]), np.ones(len(pairs))
    for kind in set(kinds):
        p_values[kinds == kind] = stats.false_discovery_control(unadjusted[kinds == kind], method="bh")
    moves = np.array([abs(new.share - old.share) for old, new in pairs])
    each_kind = false_alarms / len(set(kinds))
    alarm = ((moves > max_change) & (p_values < each_kind)).any()
    drifted = alarm & (moves > max_change) & (p_values < false_alarms)
    changes = [
        RateChange(kind=new.kind, name=new.name, before=old.share, after=new.share, p_value=p, drifted=flag)
        for (old, new), p, flag in zip(pairs, p_values, drifted.tolist(), strict=True)
    ]
    images, baseline_images = max(new.images for _, new in pairs), min(old.images for old, _ in pairs)
    deviations = stats.norm.isf(each_kind / len(pairs) / 2)
    return Drift(
        passed=not alarm,
        images=images,
        baseline_images=baseline_images,
        noticeable=min(1.0, max(max_change, deviations * np.sqrt(1 / images + 1 / baseline_images) / 2)),
        # The p-values of very sure changes are all 0, and then the largest comes first.
        changes=tuple(changes[at] for at in np.lexsort((-moves, unadjusted))),
    )


def p_value(before: Rate, after: Rate) -> float:
    """By Fisher's exact test, which holds for a count of 0. Two-sided, but a fall in novelty is no fault."""
    table = [[rate.count, rate.images - rate.count] for rate in (after, before)]
    fell, rose = (float(stats.fisher_exact(table, alternative=side).pvalue) for side in ("less", "greater"))
    return rose if after.kind == "novel" else min(1.0, 2 * fell, 2 * rose)
