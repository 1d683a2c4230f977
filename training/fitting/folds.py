"""Cross-validation: each image is answered by a model that never learned from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.decision.rule import Rule
from gcbm_serve.records.contract import Floats, Outputs
from gcbm_serve.records.trust import Trust
from training.features.batches import Rows
from training.fitting.procedure import UNHURRIED, Sitting, Trained, train_model
from training.models.inference import TorchHead
from training.models.inputs import Inputs
from training.settings.run import Settings


@dataclass(frozen=True)
class Folded:
    """A model for each fold. Together they are one head, whose states end with the number of their fold."""

    trained: list[Trained]
    folds: NDArray[np.intp]
    """It is -1 for an image that no model answers for."""
    states: Floats
    """Of the images that are in a fold, in their order."""

    @classmethod
    def train(
        cls, inputs: Inputs, settings: Settings, folds: NDArray[np.intp], sitting: Sitting = UNHURRIED
    ) -> "Folded":
        trained, states, count = [], [], folds.max() + 1
        for number in range(count):
            splits = np.where(folds == number, "", inputs.dataset.splits)
            splits = splits if "train" in splits else np.where(splits == "val", "train", splits)
            trained.append(
                train_model(inputs.with_splits(splits), settings, sitting.part(1 / (count - number)))
            )
            own = trained[-1].answers(np.flatnonzero(folds == number)).state
            states.append(np.pad(own, [(0, 0), (0, 1)], constant_values=number))
        return cls(trained, folds, np.concatenate(states)[restoring(folds[folds >= 0])])

    def __call__(self, states: Floats) -> Outputs:
        answers = _by_fold(states, lambda at, rows: TorchHead(self.trained[at].model)(states[rows, :-1]))
        return replace(answers, state=states)

    def seen_and_held_out(self) -> list[tuple[Floats, Floats]]:
        """For each fold, its model's states of the images that it learned, and of its own."""
        held_out = self.folds[self.folds >= 0]
        return [
            (one.answers(one.inputs.dataset.rows("train")).state, self.states[held_out == number, :-1])
            for number, one in enumerate(self.trained)
        ]

    def maps(self, rows: Rows) -> Floats:
        folds = self.folds[rows]
        parts = [
            TorchHead(model).maps(inputs.features[rows[folds == number]])
            for number, (model, inputs, _) in enumerate(self.trained)
            if number in folds
        ]
        return np.concatenate(parts)[restoring(folds)]


@dataclass(frozen=True)
class FoldedRules:
    """A rule for each fold, on the states of a `Folded`."""

    rules: list[Rule]

    def __call__(self, states: Floats, override: Floats | None = None, trust: Trust = 1) -> Outputs:
        def answer(number: int, rows: NDArray[np.bool_]) -> Outputs:
            return self.rules[number](states[rows], None if override is None else override[rows], trust)

        return _by_fold(states, answer)


AnyRule = Rule | FoldedRules


def rule_for(rules: AnyRule, state: Floats) -> Rule:
    return rules if isinstance(rules, Rule) else rules.rules[int(state[-1])]


def _by_fold(states: Floats, answer: Callable[[int, NDArray[np.bool_]], Outputs]) -> Outputs:
    folds = states[:, -1].round().astype(np.intp)
    return Outputs.joined(answer(number, folds == number) for number in np.unique(folds)).take(
        restoring(folds)
    )


def restoring(folds: NDArray[np.intp]) -> NDArray[np.intp]:
    """The order that takes rows that were joined fold by fold back to where they were."""
    return np.argsort(np.argsort(folds, kind="stable"))
