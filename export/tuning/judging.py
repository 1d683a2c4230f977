"""Judging a stage against the original: by its answers for the pool's images, and by what it finds novel."""

import numpy as np
from numpy.typing import NDArray

from export.tuning.ood_frames import ood_frames
from export.tuning.profiler import Profiler
from gcbm_serve.backends.cascade import sureness
from gcbm_serve.bundle.tuning import Differences, Stage
from gcbm_serve.monitoring.gate import ONE_SIDED, Bootstrap, Change, Measure
from gcbm_serve.records.contract import Floats, Outputs
from gcbm_serve.records.novelty import Novelty
from training.calibration.novelty import blank_frames, fit_novelty
from training.data import Dataset
from training.metrics.concepts import decisions
from training.metrics.intervals import concept_macro_f1
from training.metrics.reviewers import GATED_SHARE, SimulatedReviews
from training.runs.run import Run
from training.runs.search_set import Fresh, Heads, SearchSet, fold_heads, head_for, head_without

_DRAWS = 2  # Of the groups that are corrected.
_OOD_FRAMES = 150  # Of fewer than 50 that count, 98% would mean all, and one frame would decide.
_PLAINLY_NOVEL = 1.1  # Nearer to the limit, the original's own answer is a matter of chance.


class Judge:
    """It measures plans on the first `size` of some images, each by a model that never learned from it."""

    @classmethod
    def of_search(cls, run: Run, pool: SearchSet, unseen_only: bool = False) -> "Judge":
        """With `unseen_only`, on the images that are kept from a student."""
        count = pool.unseen if unseen_only or (pool.by_labels and not pool.can_fold) else pool.judged
        heads = fold_heads(run, pool, count) if pool.can_fold else [(head_for(run), np.arange(count))]
        return cls(run, pool.dataset, pool.features, heads, pool.by_labels)

    @classmethod
    def of_choice(cls, run: Run, pool: SearchSet, fresh: Fresh) -> "Judge":
        head = head_without(run, pool, np.zeros(len(pool.dataset), bool)) if pool.can_fold else head_for(run)
        return cls(run, *fresh, [(head, np.arange(len(fresh.dataset)))], pool.by_labels)

    def __init__(self, run: Run, dataset: Dataset, features: Floats, heads: Heads, by_labels: bool) -> None:
        self.by_labels, self._folds, self._rule = by_labels, heads, run.rule
        self.size = sum(len(rows) for _, rows in heads)
        self._dataset = dataset.take(np.arange(self.size))

        schema, truth = self._dataset.schema, self._dataset.concepts
        self._original = self.answers(features)
        if not self.by_labels:
            truth = decisions(self._original.concept_probs, schema).astype(np.float32)
        reviews, self._trust = SimulatedReviews(truth, schema, _DRAWS), run.index.trust
        self._true, self._fallible = (reviews.answers(reviews.quarter, wrong) for wrong in (0, GATED_SHARE))
        passes = self._passes(features)
        self._labels = self._dataset.labels if self.by_labels else _classes(passes)

        self._bootstrap = Bootstrap(self._dataset.units())
        self._baseline = self._measures(passes)

    def answers(self, features: Floats) -> Outputs:
        plain = Outputs.joined(head(head.states(features[rows])) for head, rows in self._folds)
        return self._rule.apply(plain)

    def least_sure(self, features: Floats, share: float) -> tuple[NDArray[np.bool_], float]:
        """That `share` of each fold, and the threshold at which the run's own model would pick as many.

        Each fold's model is sure on a scale of its own, so no one threshold suits them all.
        """
        sure = sureness(self.answers(features))
        thresholds = [float(np.quantile(sure[rows], share)) for _, rows in self._folds]
        return sure < np.repeat(thresholds, [len(rows) for _, rows in self._folds]), thresholds[0]

    def changes(self, features: Floats) -> dict[str, Change]:
        """By the fields of `Differences`."""
        measures = zip(
            Differences.model_fields, self._baseline, self._measures(self._passes(features)), strict=True
        )
        return {name: self._bootstrap.change(old, new, ONE_SIDED) for name, old, new in measures}

    def _passes(self, features: Floats) -> list[Outputs]:
        """Before any correction, under each draw of true ones, and under each draw of fallible ones."""
        plain, apply = self.answers(features), self._rule.apply
        return [
            plain,
            *(apply(plain, each) for each in self._true),
            *(apply(plain, each, self._trust) for each in self._fallible),
        ]

    def _measures(self, passes: list[Outputs]) -> tuple[Measure, ...]:
        right, probs = _classes(passes) == self._labels, passes[0].concept_probs
        if self.by_labels:
            concepts = concept_macro_f1(self._bootstrap, probs, self._dataset)
        else:
            concepts = self._bootstrap.mean(1 - np.abs(probs - self._original.concept_probs).mean(1))
        reviewed = right[1:].reshape(2, _DRAWS, -1).mean(1)
        return self._bootstrap.mean(right[0]), concepts, *map(self._bootstrap.mean, reviewed)


def _classes(passes: list[Outputs]) -> NDArray[np.int64]:
    return np.stack([outputs.labels for outputs in passes])


class NoveltyCheck:
    """Asks a student about frames that it has never seen, and that the original marks as novel."""

    def __init__(self, profiler: Profiler, pool: SearchSet) -> None:
        self._profiler, self._unseen = profiler, pool.unseen
        self._frames = ood_frames(profiler.check.pixels, _OOD_FRAMES, seed=1)
        self._frames = self._frames[self._novelty(profiler.plain, pool.features) > _PLAINLY_NOVEL]

    def share_kept(self, stage: Stage, features: Floats) -> float | None:
        """`features` are the stage's own, for the pool's images."""
        return float(np.mean(self._novelty(stage, features) > 1)) if len(self._frames) else None

    def _novelty(self, stage: Stage, features: Floats) -> NDArray[np.float64]:
        run = self._profiler.run
        held_out, others = np.split(run.head.states(features), [self._unseen])
        blanks, frames = (
            run.head.states(self._profiler.encode(stage, pixels))
            for pixels in (blank_frames(run.encoder().preprocessing.size), self._frames)
        )
        return Novelty(fit_novelty(others, held_out, blanks))(frames)
