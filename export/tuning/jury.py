"""Judging other features for the pool's images against the original's."""

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.backends.cascade import sureness
from gcbm_serve.bundle.tuning import Differences
from gcbm_serve.model.contract import Floats, Outputs
from gcbm_serve.model.overrides import LEAVE_ALONE
from training.measuring.intervals import Bootstrap, Measure
from training.measuring.metrics import decisions
from training.measuring.search_set import SearchSet, fold_heads
from training.run import Run

_DRAWS = 2  # Of the groups that are corrected.


class Jury:
    """It judges the first `size` images of the pool, each by a model that never learned from it."""

    def __init__(self, run: Run, pool: SearchSet) -> None:
        self.by_labels = pool.has_concept_labels
        validation = pool.dataset.rows("val")
        if not self.by_labels:  # Agreement needs no stranger's model.
            self._folds = [(run.head, validation), (run.head, pool.dataset.rows("train"))]
        elif run.index.settings.fine_tune:  # Its encoder has learned the training images too.
            self._folds = [(run.head, validation)]
        else:
            self._folds = [(run.head, validation), *fold_heads(run, pool)]
        self.size = sum(len(rows) for _, rows in self._folds)
        self._dataset = pool.dataset.take(np.arange(self.size))

        rng, schema = np.random.default_rng(0), self._dataset.schema
        self._original = self.answers(pool.features)
        truth = np.nan_to_num(self._dataset.concepts, nan=LEAVE_ALONE)
        if not self.by_labels:
            truth = decisions(self._original.concept_probs, schema).astype(np.float32)
        count = len(schema.questions)
        ranks = rng.random((_DRAWS, self.size, count)).argsort(-1)[..., schema.question_of]
        self._overrides = np.where(ranks < max(1, round(count / 4)), truth, LEAVE_ALONE).astype(np.float32)
        passes = self._passes(pool.features)
        self._labels = self._dataset.labels if self.by_labels else _classes(passes)

        self._bootstrap = Bootstrap(self.size)
        self._baseline = self._measures(passes)

    def answers(self, features: Floats, override: Floats | None = None) -> Outputs:
        return Outputs.joined(
            head(head.states(features[rows]), None if override is None else override[rows])
            for head, rows in self._folds
        )

    def least_sure(self, features: Floats, share: float) -> tuple[NDArray[np.bool_], float]:
        """That `share` of each fold, and the threshold at which the run's own model would pick as many.

        Each fold's model is sure on a scale of its own, so no one threshold suits them all.
        """
        sure = sureness(self.answers(features))
        thresholds = [float(np.quantile(sure[rows], share)) for _, rows in self._folds]
        return sure < np.repeat(thresholds, [len(rows) for _, rows in self._folds]), thresholds[0]

    def differences(self, features: Floats) -> Differences:
        classes, concepts, corrected = map(
            self._bootstrap.difference, self._measures(self._passes(features)), self._baseline
        )
        return Differences(classes=classes, concepts=concepts, corrected=corrected)

    def _passes(self, features: Floats) -> list[Outputs]:
        """Before any correction, and under each draw of them."""
        return [self.answers(features, each) for each in (None, *self._overrides)]

    def _measures(self, passes: list[Outputs]) -> tuple[Measure, Measure, Measure]:
        right, probs = _classes(passes) == self._labels, passes[0].concept_probs
        if self.by_labels:
            concepts = self._bootstrap.concept_macro_f1(probs, self._dataset)
        else:
            concepts = self._bootstrap.mean(1 - np.abs(probs - self._original.concept_probs).mean(1))
        return self._bootstrap.mean(right[0]), concepts, self._bootstrap.mean(right[1:].mean(0))


def _classes(passes: list[Outputs]) -> NDArray[np.int64]:
    return np.stack([outputs.winners() for outputs in passes])
