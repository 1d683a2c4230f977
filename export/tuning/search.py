"""Trying candidates, alone and before the whole model, and keeping the plans that come of them.

Tried on DINOv2-small and left out: pruning or merging tokens keeps no more of the state than a lower
resolution, dropping blocks costs points, dynamic int8 ties an answer to its batch, and fused attention is
no faster.
"""

import time
from collections.abc import Callable, Iterable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from export.tuning.candidate import Adapter, Candidate, fit_adapter
from export.tuning.judging import Judge, NoveltyCheck
from export.tuning.profiler import Profiler
from gcbm_serve.bundle.tuning import Cascade, Difference, Differences, Plan, Stage, Tuning
from gcbm_serve.errors import EncoderError, ExportError
from gcbm_serve.monitoring.gate import Change, failures, least_drop
from gcbm_serve.options.export import TuneOptions
from gcbm_serve.records.contract import Floats
from gcbm_serve.system.terminal import notice
from training.runs.search_set import Fresh, SearchSet

LEAST_NOVEL_KEPT = 0.98
_SENT_ON = (0.02, 0.04, 0.06, 0.08, 0.1, 0.12, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
_WORTHWHILE = 0.95  # A plan must cost less than this share of the best so far to be worth its time.


class Fitted(NamedTuple):
    """A candidate's adapter, and the pool's features from adapters that hadn't seen them."""

    adapter: Adapter | None
    features: Floats
    alone: Plan


def keeps_novelty(novel_kept: float | None) -> bool:
    """See `Plan.novel_kept`."""
    return novel_kept is None or novel_kept >= LEAST_NOVEL_KEPT


def _in_points(changes: dict[str, Change]) -> Differences:
    return Differences(**{name: change.in_points() for name, change in changes.items()})


class Search:
    def __init__(self, profiler: Profiler, pool: SearchSet, options: TuneOptions, began: float) -> None:
        """The minutes count from `began`, on `time.monotonic`."""
        self.profiler, self.pool, self.options = profiler, pool, options
        self._deadline = began + 60 * options.minutes
        self._judge = cache(
            partial(Judge.of_search, profiler.run, pool)
        )  # Its folds are paid for only if need be.
        self._files, self._features = pool.dataset.images()[: pool.judged], pool.features[: pool.judged]
        same = Difference(points=0, low=0, high=0)
        unchanged = Differences(classes=same, concepts=same, corrected=same, fallible=same)
        plain = Plan(main=profiler.plain, cost=1, slowest=1, differences=unchanged, passed=True)
        concept_drop = options.max_drop if options.max_concept_drop is None else options.max_concept_drop
        self.tuning = Tuning(
            chosen=plain,
            tried=(plain,),
            original_model_id=profiler.run.index.model_id,
            judged_on="labels" if pool.by_labels else "agreement",
            images=pool.judged,
            fresh_images=len(pool.fresh.dataset) if pool.fresh else 0,
            max_drop=options.max_drop,
            max_concept_drop=concept_drop,
            plain_ms=1000 * profiler.seconds(profiler.plain)[0],
            batch_size=1,
            max_latency=options.max_latency,
            decoding_ms=1000 * profiler.decoding_seconds(),
        )
        """The record so far. Its choice is the plain export until `run` ends."""
        self.fitted: dict[Stage, Fitted] = {}
        self.checkpoints: list[Path] = []
        """Those of the students that were taught."""
        self.whole, self._whole_cost = profiler.plain, 1.0
        # In int8, the whole model sees only those images that some plan sends on to it.
        self._whole_features, self._whole_known = self._features.copy(), np.ones(len(self._files), bool)

    @property
    def best(self) -> Plan:
        """The plain export, if no plan that passed is in time."""
        good = (plan for plan in self.tuning.tried if plan.passed and self.tuning.is_in_time(plan.slowest))
        return min(good, key=lambda plan: plan.cost, default=self.tuning.tried[0])

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def seconds_for(self, images: int, cost: float) -> float:
        return images * cost * self.tuning.plain_ms / 1000

    def run(self, explorers: Iterable[Callable[["Search"], None]]) -> None:
        """Each of the `explorers` tries its own kind of candidate, and may go by how the last one did."""
        if (least := least_drop(self.pool.judged)) > min(self._limits.values()):
            notice(
                f"{self.pool.judged:,} images can't rule out a drop of less than {least:.2g} points, so "
                "no plan can pass. Raise --max-drop, or give more images with --unlabelled."
            )
        self._choose_precision()
        for explore in explorers:
            explore(self)
        if self._may_win(self._whole_cost) and self._affords(self.whole, self._whole_cost):
            everything = np.ones(self._judge(False).size, bool)
            self._add(self._judged(self.whole, self._whole_cost, self.mixed(self._features, everything)))
        if self.pool.fresh:
            self._confirm(self.pool.fresh)
        images = max(plan.images or 0 for plan in self.tuning.tried) or self.pool.judged
        batch_size = self.profiler.best_batch_size(self.best.first)
        self._record(chosen=self.best, images=images, batch_size=batch_size)

    def mixed(self, features: Floats, sent_on: NDArray[np.bool_]) -> Floats:
        """`features`, with those of the whole model for the images that are `sent_on` to it."""
        rows = np.flatnonzero(sent_on)
        if len(new := rows[~self._whole_known[rows]]):
            self._whole_features[new] = self.profiler.features(self.whole, [self._files[row] for row in new])
            self._whole_known[new] = True
        mixed: Floats = features.copy()
        mixed[rows] = self._whole_features[rows]
        return mixed

    def _choose_precision(self) -> None:
        if not self.options.int8 or self.seconds_left <= 0 or not self.profiler.int8_holds():
            return
        stage = self.profiler.plain.model_copy(update={"precision": "int8"})
        if (cost := self._cost(stage)) < _WORTHWHILE:
            self.whole, self._whole_cost = stage, cost
            self._whole_known[:] = False
        else:
            notice("Leaving int8 out. It is no faster here.")

    def try_alone(self, stage: Candidate) -> Plan | None:
        """None if it is not worth a trial, or can't be built. A student is tried even after the deadline."""
        if stage in self.fitted:
            return self.fitted[stage].alone
        # Windows at one size cost the same, and compete on quality alone. Other sizes must promise a gain.
        twins = (one for one in self.fitted if one.model_copy(update={"window": stage.window}) == stage)
        cost = next((self.fitted[one].alone.cost for one in twins), None)
        estimate = cost or self._whole_cost * stage.work(self.whole)
        if not stage.student and not ((cost or self._may_win(estimate)) and self._affords(stage, estimate)):
            return None
        notice(f"Trying {stage}")
        try:
            cost = cost or self._cost(stage)
            features = self.profiler.features(stage, self._files)
        except (EncoderError, ExportError) as error:
            notice(f"Leaving it out. {error}")
            return None
        adapter, novel_kept = None, None
        if stage.student:  # It needs no adapter, but tends to take a strange image for a familiar one.
            novel_kept = self._novelty_check.share_kept(stage, features)
        else:
            adapter, features = fit_adapter(
                features, self._features, self.pool.dataset.units()[: len(features)]
            )
        alone = self._add(self._judged(stage, cost, features, novel_kept))
        self.fitted[stage] = Fitted(adapter, features, alone)
        return alone

    def try_cascades(self, alone: Plan | None) -> None:
        """Send on more and more of the least sure images, until that passes or no longer pays."""
        if alone is None or alone.passed or not keeps_novelty(alone.novel_kept):
            return
        first, slowest, plan = alone.main, alone.cost + self._whole_cost, None
        is_tried = any(one.cascade and one.first == first for one in self.tuning.tried)
        if is_tried or not self.tuning.is_in_time(slowest):
            return
        features = self.fitted[first].features
        for share in _SENT_ON:
            sent_on, threshold = self._judge(bool(first.student)).least_sure(features, share)
            cost = alone.cost + sent_on.mean() * self._whole_cost
            if cost >= min(self.best.cost, self._whole_cost) or not (first.student or self.seconds_left > 0):
                break
            cascade = Cascade(first=first, threshold=threshold, sent_on=sent_on.mean())
            plan = self._judged(first, cost, self.mixed(features, sent_on), alone.novel_kept)
            plan = plan.model_copy(update={"main": self.whole, "cascade": cascade, "slowest": slowest})
            if plan.passed:
                break
        if plan:
            self._add(plan)

    @cached_property
    def _novelty_check(self) -> NoveltyCheck:
        return NoveltyCheck(self.profiler, self.pool)

    def _judged(self, first: Stage, cost: float, features: Floats, novel_kept: float | None = None) -> Plan:
        judge = self._judge(bool(first.student))
        changes = judge.changes(features)
        return Plan(
            main=first,
            cost=cost,
            slowest=cost,
            differences=_in_points(changes),
            passed=not failures(changes, self._limits, surely=True) and keeps_novelty(novel_kept),
            images=judge.size,
            novel_kept=novel_kept,
        )

    def _confirm(self, fresh: Fresh) -> None:
        """The best of many plans may owe its pass to luck, so it must hold on images that chose nothing."""
        judge = cache(partial(Judge.of_choice, self.profiler.run, self.pool, fresh))
        while (plan := self.best) != self.tuning.tried[0] and plan.confirmation is None:
            notice(f"Confirming {plan} on {len(fresh.dataset):,} fresh images")
            files = fresh.dataset.images()
            features = self.profiler.features(plan.first, files)
            if plan.first in self.fitted and (adapter := self.fitted[plan.first].adapter):
                features = adapter(torch.from_numpy(features)).numpy()
            if (
                plan.cascade
                and (rows := np.flatnonzero(judge().least_sure(features, plan.cascade.sent_on)[0])).size
            ):
                features[rows] = self.profiler.features(self.whole, [files[row] for row in rows])
            changes = judge().changes(features)
            outcome = {
                "confirmation": _in_points(changes),
                "passed": plan.passed and not failures(changes, self._limits),
            }
            self._record(
                tried=tuple(
                    one.model_copy(update=outcome) if one is plan else one for one in self.tuning.tried
                )
            )

    @property
    def _limits(self) -> dict[str, float]:
        return dict.fromkeys(Differences.model_fields, self.tuning.max_drop) | {
            "concepts": self.tuning.max_concept_drop
        }

    def _add(self, plan: Plan) -> Plan:
        outcome = "passes" if plan.passed else "falls short"
        notice(f"{plan}: {1 / plan.cost:.1f} times as fast, and it {outcome}.")
        self._record(tried=(*self.tuning.tried, plan))
        return plan

    def _record(self, **fields: object) -> None:
        self.tuning = self.tuning.model_copy(update=fields)

    def _cost(self, stage: Stage) -> float:
        ours, plain = self.profiler.seconds(stage, self.profiler.plain)
        return ours / plain

    def _may_win(self, cost: float) -> bool:
        return cost < _WORTHWHILE * self.best.cost and self.tuning.is_in_time(cost / 2)  # It may be a guess.

    def _affords(self, stage: Stage, cost: float) -> bool:
        if not (affords := self.seconds_for(len(self._files), cost) < self.seconds_left):
            notice(f"There is no time left for {stage}. Raise --minutes to try it.")
        return affords
