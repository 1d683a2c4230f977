"""Simulated reviewers, who are sometimes wrong, and what a model makes of them."""

import numpy as np

from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Array, Floats, Outputs
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.records.record import Record
from gcbm_serve.records.trust import Trust
from training.data import Dataset
from training.fitting.folds import AnyRule

WRONG_SHARES = (0.0, 0.1, 0.2, 0.3)
GATED_SHARE = 0.1
"""That of the reviewer on whom `gcbm compare` and `gcbm tune` judge a model."""

_MOST_DRAWS, _ENOUGH_ROWS = 20, 10_000


class SimulatedReviews:
    """Several reviews of each of N images. They depend on the data alone, so all models get the same ones."""

    def __init__(self, concepts: Floats, schema: ConceptSchema, draws: int | None = None) -> None:
        """`concepts` `[N, K]` is the truth, and NaN where that is unknown."""
        images, questions = len(concepts), len(schema.questions)
        self.draws = draws or int(np.clip(round(_ENOUGH_ROWS / images), 1, _MOST_DRAWS))
        self.quarter = max(1, round(questions / 4))
        rng, self._question_of = np.random.default_rng(0), list(schema.question_of)
        self._truth = np.nan_to_num(concepts, nan=LEAVE_ALONE)
        self._order = rng.random((self.draws, images, questions)).argsort(-1)
        self._luck = rng.random(self._order.shape)
        self._mistakes = np.empty((self.draws, *concepts.shape), np.float32)
        for columns in map(schema.positions, schema.questions):
            self._mistakes[..., columns] = _different(self._truth[:, columns], self.draws, rng)

    def answers(self, count: int, wrong: float) -> Floats:
        """`[draws, N, K]`: overrides for `count` random questions, each wrong with the chance `wrong`.

        A wrong answer is another image's different answer.
        """
        said = np.where((self._luck < wrong)[..., self._question_of], self._mistakes, self._truth)
        return np.where((self._order < count)[..., self._question_of], said, np.float32(LEAVE_ALONE))


def _different(truth: Floats, draws: int, rng: np.random.Generator) -> Floats:
    """For one question, `[draws, N, values]`. An answer that is unknown, or that all images share, stays."""
    mistakes, known = np.tile(truth, (draws, 1, 1)), np.flatnonzero((truth >= 0).any(1))
    kinds, kind_of, counts = np.unique(truth[known], axis=0, return_inverse=True, return_counts=True)
    if len(kinds) > 1:
        # With the images sorted by their answer, draw among all but the stretch that has the same one.
        ends, own = counts.cumsum(), kind_of.ravel()
        drawn = rng.integers(len(known) - counts[own], size=(draws, len(known)))
        drawn += np.where(drawn >= (ends - counts)[own], counts[own], 0)
        mistakes[:, known] = kinds[np.searchsorted(ends, drawn, side="right")]
    return mistakes


class FallibleCurve(Record):
    wrong: float
    """The chance that an answer is wrong."""
    trust: Trust
    corrected: list[int]
    """How many groups were answered. A lone concept counts as one."""
    class_accuracy: list[float]
    class_accuracy_if_trusted: list[float]
    """Of the same answers, taken at their word."""
    disputed: list[float]
    """The share of the images for which those two give different classes."""


def reviewed(rule: AnyRule, states: Floats, answers: Floats, trust: Trust) -> Outputs:
    """The outputs for `answers` `[draws, N, K]`, one draw after another."""
    return rule(np.tile(states, (len(answers), 1)), np.concatenate(answers), trust)


def fallible_curve(
    rule: AnyRule, states: Floats, dataset: Dataset, reviews: SimulatedReviews, wrong: float, trust: Trust
) -> FallibleCurve:
    """With no group answered, an eighth of them, a quarter, a half and all."""
    questions, labels = len(dataset.schema.questions), np.tile(dataset.labels, reviews.draws)
    counts = sorted({0, reviews.quarter, *(round(questions / part) for part in (8, 2, 1))})
    passes = [reviews.answers(count, wrong) for count in counts]
    weighed, trusted = np.stack([_labels(rule, states, answers, trust) for answers in passes], axis=1)
    return FallibleCurve(
        wrong=wrong,
        trust=trust,
        corrected=counts,
        class_accuracy=(weighed == labels).mean(1).tolist(),
        class_accuracy_if_trusted=(trusted == labels).mean(1).tolist(),
        disputed=(weighed != trusted).mean(1).tolist(),
    )


def _labels(rule: AnyRule, states: Floats, answers: Floats, trust: Trust) -> tuple[Array, Array]:
    """As weighed, and at their word."""
    outputs = reviewed(rule, states, answers, trust)
    return outputs.labels, outputs.labels_if_trusted
