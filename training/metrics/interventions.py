"""How accuracy grows as a person answers more questions: groups, or lone concepts."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.bundle.manifest import ModelDescription, edge_weights
from gcbm_serve.decision.outlook import Outlook
from gcbm_serve.decision.suggestions import expected_changes
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Floats, Outputs
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.records.record import Record
from gcbm_serve.records.trust import NEWCOMER, trust_input
from training.data import Dataset
from training.fitting.folds import AnyRule, rule_for
from training.metrics.classes import Bools
from training.metrics.concepts import concept_errors

DRAWS = 20
_DAMAGE_DRAWS = 3
_POINTS = 9  # Eighths, so that a quarter and a half are among them.

Ranks = NDArray[np.intp]
"""`[N, Q]`: for each image, each question's place in the order of asking."""


class Curve(Record):
    policy: str
    unit: str
    """"group", where a lone concept counts as one, or "concept"."""
    oracle: bool = False
    """Whether it reads the true class, which no person could."""
    images: int
    corrected: list[int]
    class_accuracy: list[float]
    other_concept_error: list[float | None]
    """The error rate of the labelled concepts that were left alone."""


class Interventions:
    """Corrections of one model's answers on one dataset, by group or by single concept."""

    def __init__(self, rule: AnyRule, states: Floats, dataset: Dataset, by_concept: bool = False) -> None:
        self._rule, self._states, self._dataset = rule, states, dataset
        self._unit = "concept" if by_concept else "group"
        self._schema = ConceptSchema(concepts=dataset.schema.concepts) if by_concept else dataset.schema
        self._question_of = np.array(self._schema.question_of)
        self._truth = np.nan_to_num(dataset.concepts, nan=LEAVE_ALONE)
        self._nothing = np.full_like(self._truth, LEAVE_ALONE)
        self._before = rule(states, self._nothing)
        self.questions = len(self._schema.questions)

    def random_ranks(self, draws: int = DRAWS) -> list[Ranks]:
        """They depend on the data alone, so every model is measured on the same ones."""
        return list(np.random.default_rng(0).random((draws, len(self._states), self.questions)).argsort(-1))

    def correct(self, ranks: Ranks, count: int, values: Floats | None = None) -> tuple[Outputs, Bools]:
        """The answers once each image's first `count` questions are set, and the concepts left alone."""
        alone = (ranks >= count)[:, self._question_of]
        override = np.where(alone, self._nothing, self._truth if values is None else values)
        return self._rule(self._states, override), alone

    def random(self, draws: int = DRAWS) -> Curve:
        return self._curve("random", self.random_ranks(draws))

    def uncertain_first(self) -> Curve:
        """UCP"""
        return self._curve("ucp", [self._ucp_ranks()])

    def expected_change(self) -> Curve:
        """The order is set once, from the uncorrected answer."""
        scores = []
        for row, state in enumerate(self._states):
            rule, plain = rule_for(self._rule, state), self._before.take(slice(row, row + 1))
            outlook = Outlook(rule, plain, self._nothing[row], rule.speaker(trust_input(1), NEWCOMER))
            scores.append(np.bincount(self._question_of, np.nan_to_num(expected_changes(outlook)[0])))
        return self._curve("expected-change", [_ranks(np.stack(scores))])

    def lazy(self) -> Curve:
        """Graph CBM appendix D, which needs no concept labels but is an oracle.

        A misclassified image's concepts move, in UCP order, by the difference between the mean concepts of
        its true class's rightly and wrongly classified images.
        """
        probs, labels = self._before.concept_probs, self._dataset.labels
        right = self._before.labels == labels
        values = self._nothing.copy()
        for label in np.intersect1d(labels[right], labels[~right]):
            good, bad = (labels == label) & right, (labels == label) & ~right
            values[bad] = (probs[bad] + probs[good].mean(0) - probs[bad].mean(0)).clip(0, 1)
        return self._curve("lazy", [self._ucp_ranks()], values).model_copy(update={"oracle": True})

    def damaged(self, model: ModelDescription) -> list[dict[str, Any]]:
        """Graph CBM appendix F: do concepts with edges stand damage better than isolated ones?

        Some random concepts of a pool are set to 0 (mask) or a random value (noise). Both go in as overrides,
        so the graph can't repair the concept itself, and may spread the damage, as the served model would.
        """
        rng, count, results = np.random.default_rng(0), max(1, len(model.concepts) // 10), []
        for attack, (name, pool) in product(("mask", "noise"), _pools(model, count).items()):
            right = []
            for _ in range(_DAMAGE_DRAWS):
                hit = pool[rng.random((len(self._states), len(pool))).argsort(1)[:, :count]]
                override = self._nothing.copy()
                np.put_along_axis(override, hit, 0 if attack == "mask" else rng.random(hit.shape), axis=1)
                right.append(self._rule(self._states, override).labels == self._dataset.labels)
            accuracy = float(np.mean(right))
            results.append({"attack": attack, "pool": name, "concepts": count, "class_accuracy": accuracy})
        return results

    def _ucp_ranks(self) -> Ranks:
        """By how near to a half a question's concepts are, on average."""
        doubt, schema = -np.abs(self._before.concept_probs - 0.5), self._schema
        return _ranks(np.stack([doubt[:, schema.positions(one)].mean(1) for one in schema.questions], axis=1))

    def _curve(self, policy: str, draws: list[Ranks], values: Floats | None = None) -> Curve:
        counts = np.unique(np.linspace(0, self.questions, _POINTS).round().astype(int)).tolist()
        known = ~np.isnan(self._dataset.concepts)
        accuracies, error_rates = [], []
        for count in counts:
            accuracy, errors, left = [], 0, 0
            for ranks in draws if 0 < count < self.questions else draws[:1]:
                outputs, alone = self.correct(ranks, count, values)
                accuracy.append(np.mean(outputs.labels == self._dataset.labels))
                errors += int((concept_errors(outputs.concept_probs, self._dataset) & alone).sum())
                left += int((known & alone).sum())
            accuracies.append(float(np.mean(accuracy)))
            error_rates.append(errors / left if left else None)
        return Curve(
            policy=policy,
            unit=self._unit,
            images=len(self._states),
            corrected=counts,
            class_accuracy=accuracies,
            other_concept_error=error_rates,
        )


def _ranks(scores: NDArray[np.floating]) -> Ranks:
    return np.argsort(-scores, axis=1, kind="stable").argsort(1)


def _pools(model: ModelDescription, least: int) -> dict[str, NDArray[np.intp]]:
    """The concepts by how connected they are, in pools of at `least` so many."""
    degree = np.zeros(len(model.concepts))
    for pair, weight in edge_weights(model.edges).items():
        degree[[model.index[name] for name in pair]] += abs(weight)
    pools = {"connected": np.flatnonzero(degree), "isolated": np.flatnonzero(degree == 0)}
    if len(pools["isolated"]) < least:  # As in most pruned graphs.
        lower, upper = np.array_split(np.argsort(degree, kind="stable"), 2)
        pools = {"most connected half": upper, "least connected half": lower}
    return {name: pool for name, pool in pools.items() if len(pool) >= least}
