"""Trying candidates, alone and before the whole model, and keeping the plans that come of them.

Tried on DINOv2-small and left out: pruning or merging tokens keeps no more of the state than a lower
resolution, dropping blocks costs points, dynamic int8 ties an answer to its batch, and fused attention is
no faster.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from export.tuning.candidate import Adapter, Candidate
from export.tuning.gate import Jury
from export.tuning.profiler import Workbench
from gcbm_serve.bundle.tuning import Cascade, Difference, Differences, Plan, Stage
from gcbm_serve.errors import EncoderError, ExportError
from gcbm_serve.records.contract import Floats
from gcbm_serve.system.terminal import notice
from training.metrics.intervals import UNSEEN_IMAGES
from training.runs.search_set import ENOUGH_LABELLED, SearchSet

LEAST_NOVEL_KEPT = 0.98
_SENT_ON = (0.02, 0.04, 0.06, 0.08, 0.1, 0.12, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
_WORTHWHILE = 0.95  # A plan must cost less than this share of the best so far to be worth its time.


@dataclass(frozen=True)
class Goal:
    max_drop: float
    max_concept_drop: float
    deadline: float
    """On `time.monotonic`."""
    int8: bool
    crop: bool
    max_latency: float | None = None
    """In milliseconds, from the file to the answer."""
    student: str | None = None
    checkpoint: Path | None = None
    """Where a student's training is kept until the bundle is written."""


@dataclass(frozen=True)
class Fitted:
    """A candidate's adapter, and the pool's features from adapters that hadn't seen them."""

    adapter: Adapter | None
    features: Floats
    alone: Plan
    work: float


def is_wary(novel_kept: float | None) -> bool:
    """Whether a stage marks enough strange frames as novel. See `Plan.novel_kept`."""
    return novel_kept is None or novel_kept >= LEAST_NOVEL_KEPT


class Search:
    def __init__(self, bench: Workbench, pool: SearchSet, jury: Callable[[bool], Jury], goal: Goal) -> None:
        """`jury` is told whether the plan has a student. Cross-validation is paid for only if need be."""
        self.bench, self.pool, self._jury, self.goal = bench, pool, cache(jury), goal
        self._files, self._features = pool.dataset.images()[: pool.judged], pool.features[: pool.judged]
        self.plain_seconds, self.decoding_seconds = bench.seconds(bench.plain)[0], bench.decoding_seconds()
        same = Difference(points=0, low=0, high=0)
        unchanged = Differences(classes=same, concepts=same, corrected=same, fallible=same)
        self.tried = [Plan(main=bench.plain, cost=1, slowest=1, differences=unchanged, passed=True)]
        self.fitted: dict[Stage, Fitted] = {}
        self.checkpoints: list[Path] = []
        """Those of the students that were taught."""
        self.whole, self._whole_cost = bench.plain, 1.0
        # In int8, the whole model sees only those images that some plan sends on to it.
        self._whole_features, self._whole_known = self._features.copy(), np.ones(len(self._files), bool)

    @property
    def best(self) -> Plan:
        """The plain export, if no plan that passed is in time."""
        good = (plan for plan in self.tried if plan.passed and self.is_in_time(plan.slowest))
        return min(good, key=lambda plan: plan.cost, default=self.tried[0])

    @property
    def seconds_left(self) -> float:
        return self.goal.deadline - time.monotonic()

    def is_in_time(self, cost: float) -> bool:
        limit = self.goal.max_latency
        return limit is None or 1000 * (self.decoding_seconds + cost * self.plain_seconds) <= limit

    def run(self, explorers: Iterable[Callable[["Search"], None]]) -> None:
        """Each of the `explorers` tries its own kind of candidate, and may go by how the last one did."""
        self._choose_precision()
        for explore in explorers:
            explore(self)
        if self._may_win(self._whole_cost) and self._affords(self.whole, self._whole_cost):
            everything = np.ones(self._jury(False).size, bool)
            self._add(self._judged(self.whole, self._whole_cost, self.mixed(self._features, everything)))

    def mixed(self, features: Floats, sent_on: NDArray[np.bool_]) -> Floats:
        """`features`, with those of the whole model for the images that are `sent_on` to it."""
        rows = np.flatnonzero(sent_on)
        if len(new := rows[~self._whole_known[rows]]):
            self._whole_features[new] = self.bench.features(self.whole, [self._files[row] for row in new])
            self._whole_known[new] = True
        mixed: Floats = features.copy()
        mixed[rows] = self._whole_features[rows]
        return mixed

    def _choose_precision(self) -> None:
        if not self.goal.int8 or not self._has_time(0) or not self.bench.int8_holds():
            return
        stage = self.bench.plain.model_copy(update={"precision": "int8"})
        if (cost := self._cost(stage)) < _WORTHWHILE:
            self.whole, self._whole_cost = stage, cost
            self._whole_known[:] = False
        else:
            notice("Leaving int8 out. It is no faster here.")

    def try_alone(self, stage: Candidate) -> Plan | None:
        """None if it is not worth a trial, or can't be built. A student is tried even after the deadline."""
        if stage in self.fitted:
            return self.fitted[stage].alone
        # Candidates of the same work cost the same, and compete on quality alone. Others must promise a gain.
        work = stage.work(self.whole)
        twins = (fit for other, fit in self.fitted.items() if type(other) is type(stage) and fit.work == work)
        cost = next((fit.alone.cost for fit in twins), None)
        estimate = cost or self._whole_cost * work
        if not (cost or self._may_win(estimate)) or not (stage.student or self._affords(stage, estimate)):
            return None
        notice(f"Trying {stage}")
        try:
            cost = cost or self._cost(stage)
            reduced = self.bench.features(stage, self._files)
        except (EncoderError, ExportError) as error:
            notice(f"Leaving it out. {error}")
            return None
        adapter, features = stage.adapt(reduced, self._features)
        alone = self._add(
            self._judged(stage, cost, features, stage.novel_kept(features, partial(self.bench.encode, stage)))
        )
        self.fitted[stage] = Fitted(adapter, features, alone, work)
        return alone

    def try_cascades(self, alone: Plan | None) -> None:
        """Send on more and more of the least sure images, until that passes or no longer pays."""
        if alone is None or alone.passed or any(p.cascade and p.first == alone.main for p in self.tried):
            return
        if not is_wary(alone.novel_kept) or not self.is_in_time(alone.cost + self._whole_cost):
            return
        features, plan = self.fitted[alone.main].features, None
        for share in _SENT_ON:
            sent_on, threshold = self._jury(bool(alone.main.student)).least_sure(features, share)
            cost = alone.cost + sent_on.mean() * self._whole_cost
            if cost >= min(self.best.cost, self._whole_cost) or not (alone.main.student or self._has_time(0)):
                break
            cascade = Cascade(first=alone.main, threshold=threshold, sent_on=sent_on.mean())
            plan = self._judged(alone.main, cost, self.mixed(features, sent_on), alone.novel_kept).model_copy(
                update={"main": self.whole, "cascade": cascade, "slowest": alone.cost + self._whole_cost}
            )
            if plan.passed:
                break
        if plan:
            self._add(plan)

    def _judged(self, first: Stage, cost: float, features: Floats, novel_kept: float | None = None) -> Plan:
        jury, goal = self._jury(bool(first.student)), self.goal
        found = jury.differences(features)
        limits = [(found.concepts, goal.max_concept_drop)]
        limits += [(one, goal.max_drop) for one in (found.classes, found.corrected, found.fallible) if one]
        # Few images can't rule out a small loss whatever they show, so then the loss that was seen decides.
        slack = 0 if jury.by_labels or jury.size >= ENOUGH_LABELLED else 100 * UNSEEN_IMAGES / jury.size
        passed = all(one.points >= -limit and one.low >= -(limit + slack) for one, limit in limits)
        passed &= is_wary(novel_kept)
        return Plan(
            main=first,
            cost=cost,
            slowest=cost,
            differences=found,
            passed=passed,
            images=jury.size,
            novel_kept=novel_kept,
        )

    def _add(self, plan: Plan) -> Plan:
        notice(
            f"{plan}: {1 / plan.cost:.1f} times as fast, and it {'passes' if plan.passed else 'falls short'}."
        )
        self.tried.append(plan)
        return plan

    def _cost(self, stage: Stage) -> float:
        ours, plain = self.bench.seconds(stage, self.bench.plain)
        return ours / plain

    def _may_win(self, cost: float) -> bool:
        return cost < _WORTHWHILE * self.best.cost and self.is_in_time(cost / 2)  # A cost may be a guess.

    def _affords(self, stage: Stage, cost: float) -> bool:
        if not (affords := self._has_time(cost * self.plain_seconds * len(self._files))):
            notice(f"There is no time left for {stage}. Raise --minutes to try it.")
        return affords

    def _has_time(self, seconds: float) -> bool:
        return seconds < self.seconds_left
