"""Judging other features for the pool's images against the original's."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from export.tuning.pool import Pool
from gcbm_serve.contract import Floats, Outputs
from gcbm_serve.overrides import LEAVE_ALONE
from gcbm_serve.terminal import notice
from gcbm_serve.tuning import Difference, Differences
from training.evaluation.metrics import attributes, decisions
from training.fitting.examples import Rows, in_batches
from training.fitting.procedure import train_model
from training.inference import TorchHead
from training.inputs import Inputs
from training.models.model import ConceptModel
from training.run import Run

_FOLDS = 4
_DRAWS = 2  # Of the groups that are corrected.
_RESAMPLES = 1000
_INTERVAL = (5, 95)
_BATCH = 256


class _Ratios(NamedTuple):
    """A measure that any resample of the images can recompute: a mean, over parts, of means of ratios."""

    hits: NDArray[np.floating]
    """`[N, V]`"""
    totals: NDArray[np.floating]
    """`[N, V]`"""
    parts: NDArray[np.floating]
    """`[V, P]`: 1 where a column belongs to a part."""

    @classmethod
    def mean(cls, scores: NDArray[np.generic]) -> "_Ratios":
        return cls(scores[:, None].astype(np.float32), np.ones((len(scores), 1)), np.ones((1, 1)))

    def under(self, weights: Floats) -> NDArray[np.float64]:
        """`[R]` in points, for `[R, N]` weights of the images. What never occurs counts nowhere."""
        hits, totals = weights @ self.hits, weights @ self.totals
        sums, counts = hits / np.maximum(totals, 1) @ self.parts, (totals > 0) @ self.parts
        means = (sums / np.maximum(counts, 1)).sum(1) / np.maximum((counts > 0).sum(1), 1)
        return np.asarray(100 * means, np.float64)


class Jury:
    """It judges the first `size` images of the pool, each by a model that never learned from it."""

    def __init__(self, run: Run, pool: Pool) -> None:
        self.by_labels = pool.has_concept_labels
        everything, validation = np.arange(len(pool.dataset)), pool.dataset.rows("val")
        if not self.by_labels:  # Agreement needs no stranger's model.
            self._folds = [(run.model, everything)]
        elif run.index.settings.fine_tune:  # Its encoder has learned the training images too.
            self._folds = [(run.model, validation)]
        else:
            self._folds = [(run.model, validation), *_fold_models(run, pool)]
        self.size = sum(len(rows) for _, rows in self._folds)
        self._dataset, self._concept_count = (
            pool.dataset.take(everything[: self.size]),
            len(run.index.concepts),
        )

        rng, schema = np.random.default_rng(0), self._dataset.schema
        self._original = self.answers(pool.features)
        truth = np.nan_to_num(self._dataset.concepts, nan=LEAVE_ALONE)
        if not self.by_labels:
            truth = decisions(self._original.concept_probs, schema).astype(np.float32)
        count = len(schema.questions)
        ranks = rng.random((_DRAWS, self.size, count)).argsort(-1)[..., schema.question_of]
        self._overrides = np.where(ranks < max(1, round(count / 4)), truth, LEAVE_ALONE).astype(np.float32)
        self._labels = (
            [self._dataset.labels] * (1 + _DRAWS) if self.by_labels else self._classes(pool.features)
        )

        resamples = rng.multinomial(self.size, np.full(self.size, 1 / self.size), _RESAMPLES)
        self._weights = np.vstack([np.ones(self.size), resamples]).astype(np.float32)
        self._baseline = self._scores(pool.features)

    def answers(self, features: Floats, override: Floats | None = None) -> Outputs:
        parts = []
        for model, rows in self._folds:
            for batch in in_batches(rows, _BATCH):
                states = model.states([torch.from_numpy(features[batch])]).numpy()
                head = TorchHead(model, self._concept_count)
                parts.append(head(states, None if override is None else override[batch]))
        return Outputs(*map(np.concatenate, zip(*parts, strict=True)))

    def differences(self, features: Floats) -> Differences:
        """With paired bootstrap intervals."""
        classes, concepts, corrected = (
            Difference.of(change[0], *np.percentile(change[1:], _INTERVAL))
            for change in self._scores(features) - self._baseline
        )
        return Differences(classes=classes, concepts=concepts, corrected=corrected)

    def _classes(self, features: Floats) -> list[NDArray[np.int64]]:
        """Before any correction, and under each draw of them."""
        return [self.answers(features, each).class_logits.argmax(1) for each in (None, *self._overrides)]

    def _scores(self, features: Floats) -> NDArray[np.float64]:
        right = np.equal(self._classes(features), self._labels)
        probs = self.answers(features).concept_probs
        closeness = 1 - np.abs(probs - self._original.concept_probs).mean(1)
        concepts = self._macro_f1(probs) if self.by_labels else _Ratios.mean(closeness)
        measures = _Ratios.mean(right[0]), concepts, _Ratios.mean(right[1:].mean(0))
        return np.stack([measure.under(self._weights) for measure in measures])

    def _macro_f1(self, probs: Floats) -> _Ratios:
        """A value's F1 is twice its hits over how often it is true or predicted."""
        hits, totals = [], []
        for attribute in attributes(probs, self._dataset):
            values = np.arange(1 + max(attribute.truth.max(), attribute.predicted.max()))
            true, predicted = np.zeros((2, self.size, len(values)), np.float32)
            true[attribute.known] = attribute.truth[:, None] == values
            predicted[attribute.known] = attribute.predicted[:, None] == values
            hits.append(2 * true * predicted)
            totals.append(true + predicted)
        parts = np.repeat(np.eye(len(hits)), [columns.shape[1] for columns in hits], axis=0)
        return _Ratios(np.hstack(hits), np.hstack(totals), parts)


def _fold_models(run: Run, pool: Pool) -> list[tuple[ConceptModel, Rows]]:
    """For each part of the training images, the run's model as it would be without that part."""
    folds, training = [], pool.dataset.rows("train")
    for number, rows in enumerate(np.array_split(training, min(_FOLDS, len(training))), 1):
        notice(f"Cross-validation, fold {number} of {_FOLDS}")
        splits = pool.dataset.splits.copy()
        splits[rows] = ""
        trained = train_model(Inputs(replace(pool.dataset, splits=splits), pool.features), run.index.settings)
        folds.append((trained.model.cpu(), rows))
    return folds
