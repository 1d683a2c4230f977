"""What each question adds to a class's score.

The sizes are B images, C classes, K concepts, Q questions and U variables. A *variable* has exactly one
value: it is an exclusive group, or any other concept, which is present or absent. Export traces this code and
`rule.py` into the ONNX graphs, so neither has a branch on a value.
"""

from typing import Any, NamedTuple

import numpy as np

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.records.contract import Array
from gcbm_serve.records.weighing import Weighing

TINY = 1e-30
_UNSURE = {"probability": 0.005, "score": 0.1}
"""No reading is nearer than this to 0 or 1. A score's ends are only its 5th and 95th percentile."""


class Evidence(NamedTuple):
    """`[B, K]`: how well each concept's presence, and its absence, fits an image or an answer.

    In an exclusive group `absent` is 0, since the other values stand for that.
    """

    present: Array
    absent: Array

    def times(self, other: "Evidence") -> "Evidence":
        return Evidence(self.present * other.present, self.absent * other.absent)


class Terms:
    def __init__(self, model: ModelDescription, log_odds: Array, shares: Array, weights: Array) -> None:
        """The arrays are a `Weighing`'s."""
        self.question_of, self.shares = np.array(model.question_of), floats(shares)
        exclusive = np.array([question.exclusive for question in model.questions])[self.question_of]
        firsts = np.array([model.index[question.concepts[0]] for question in model.questions])
        owners = np.where(exclusive, firsts[self.question_of], np.arange(len(exclusive)))
        leaders, self.variable_of = np.unique(owners, return_inverse=True)
        self.alone, self._unsure = floats(~exclusive), _UNSURE[model.concept_kind]
        self._variables = floats(np.eye(len(leaders))[self.variable_of])
        self._questions = floats(np.eye(len(firsts))[self.question_of[leaders]])

        self.is_fact = np.array(model.is_fact)
        # The concepts were learned from the trained classes, so those alone say what is usual.
        trained = self.shares * (np.arange(len(shares)) < len(model.trained_classes))
        trained = trained if trained.all() else trained / trained.sum()

        present = 1 / (1 + np.exp(-log_odds))
        self.profiles = self._normalised(present, 1 - present)
        """`[C, K]`: p(v | y), as it was counted."""
        # A sparse head has no weight for most concepts. Measured from a half, those have no pull either.
        is_score = model.concept_kind == "score"
        even = np.ones((1, len(exclusive)))
        average = self._normalised(even, even)[0] if is_score else trained @ self.profiles
        average = average.clip(1e-6, 1 - 1e-6)

        # Questions overlap, so each has a weight. As far as the class settles a question, it is the image's
        # readings that repeat each other, and they are softened. Otherwise the findings themselves do.
        within = self.per_question(self.per_variable(trained @ (self.profiles * (1 - self.profiles))))
        overall = self.per_question(self.per_variable(average * (1 - average)))
        settled, weights = (1 - within / overall).clip(0, 1)[self.question_of], weights[self.question_of]
        self._sharpness = floats(np.where(self.is_fact, 0, weights**settled))
        power = np.where(self.is_fact, 1, weights ** (1 - settled))
        self.table = self._normalised(
            average * (self.profiles / average) ** power,
            (1 - average) * ((1 - self.profiles) / (1 - average)) ** power,
        )
        """`[C, K]`: p(v | y), as it counts for the class."""
        self.average = floats(average if is_score else (trained @ self.table).clip(1e-6, 1 - 1e-6))

        self.ignored = np.zeros(self.table.shape, bool)
        """`[C, K]`: where an expert's rule makes a concept as usual in a class as in any."""
        for one in (one for one in model.rules if one.rule == "ignored"):
            self.ignored[model.classes.index(one.class_) if one.class_ else ..., model.index[one.concept]] = (
                True
            )
        if self.ignored.any():
            left, others = 1 - self.of_variable(self.ignored * self.average), ~self.ignored * self.table
            shared = np.where(exclusive, left * others / (self.of_variable(others) + TINY), self.table)
            self.table = floats(np.where(self.ignored, self.average, shared))

    @classmethod
    def of(cls, model: ModelDescription, weighing: Weighing) -> "Terms":
        assert weighing.profiles is not None
        assert weighing.weights is not None
        shares = weighing.class_shares(len(model.classes))
        return cls(model, weighing.profiles.unpack(), shares, weighing.weights.unpack())

    def reading(self, probs: Array) -> Evidence:
        """image(v) = [p(v | image) / p(v)] ^ beta, scaled so that it is 1 on average."""
        probs, average = self._unsure + (1 - 2 * self._unsure) * probs, self.average
        present = np.exp(self._sharpness * np.log(probs / average))
        absent = np.exp(self._sharpness * np.log((1 - probs) / (1 - average))) * self.alone
        total = self.of_variable(present * average + absent * (1 - average))
        return Evidence(present / total, absent / total)

    def answer(self, override: Array) -> Evidence:
        """An answer of 0.8 is 4 to 1 for its value, so that one of 0.5 says nothing. No answer is 1."""
        given = override >= 0
        present = np.where(given, override, np.maximum(self._left(override), self.alone))
        return Evidence(present, np.where(given, 1 - override, 1) * self.alone)

    def log_fit(self, evidence: Evidence, table: Array = None) -> Array:
        """`[B, C, U]`: log of the sum over v of p(v | y) evidence(v). A `table` `[B, N, K]` has N classes."""
        table = self.table if table is None else table
        present, absent = evidence.present[:, None, :], evidence.absent[:, None, :]
        return np.log(self.per_variable(present * table + absent * (1 - table)) + TINY)

    def pinned(self, probs: Array, override: Array) -> Array:
        """`probs` with the overrides. The free values of an exclusive group share what is left of 1."""
        given = override >= 0
        free = np.where(given, 0, probs + 1e-12)
        shared = self._left(override) * free / (self.of_variable(free) + TINY)
        return np.where(given, override, np.where(self.alone > 0, probs, shared))

    def per_variable(self, values: Array) -> Array:
        """`[..., K]` summed to `[..., U]`"""
        return _summed(values, self._variables)

    def per_question(self, values: Array) -> Array:
        """`[..., U]` summed to `[..., Q]`"""
        return _summed(values, self._questions)

    def of_variable(self, values: Array) -> Array:
        """`[B, K]`: for each concept, the sum over its variable."""
        return np.take(self.per_variable(values), self.variable_of, axis=1)

    def _left(self, override: Array) -> Array:
        return np.maximum(1 - self.of_variable(np.maximum(override, 0)), 0)

    def _normalised(self, present: Array, absent: Array) -> Array:
        return floats(present / self.of_variable(present + absent * self.alone))


def _summed(values: Array, members: Array) -> Array:
    return values if len(members) == members.shape[1] else values @ members


def floats(values: Any) -> Array:
    return np.asarray(values, np.float32)


def log_sum_exp(values: Array, axis: int) -> Array:
    """It keeps the axis."""
    most = values.max(axis, keepdims=True)
    return most + np.log(np.exp(values - most).sum(axis, keepdims=True))
