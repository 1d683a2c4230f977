"""Cross-validation on frozen features: each image is answered by a model that never learned from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.decision.rule import Rule
from gcbm_serve.records.contract import Floats, Outputs
from gcbm_serve.records.trust import Trust
from training.features.encoding import Features
from training.fitting.procedure import train_model
from training.models.inference import TorchHead
from training.models.inputs import Inputs
from training.models.model import ConceptModel
from training.settings.run import Settings


@dataclass(frozen=True)
class Folded:
    """A model for each fold. Together they are one head, whose states end with the number of their fold."""

    models: list[ConceptModel]
    states: Floats
    """Of the images that are in a fold, in their order."""

    @classmethod
    def train(cls, inputs: Inputs, settings: Settings, folds: NDArray[np.intp]) -> "Folded":
        """`folds` is -1 for an image that no model is to answer for."""
        models, states = [], []
        for number in range(folds.max() + 1):
            splits = np.where(folds == number, "", inputs.dataset.splits)
            splits = splits if "train" in splits else np.where(splits == "val", "train", splits)
            models.append(train_model(inputs.with_splits(splits), settings).model)
            own = TorchHead(models[-1]).states(inputs.features[folds == number])
            states.append(np.pad(own, [(0, 0), (0, 1)], constant_values=number))
        return cls(models, np.concatenate(states)[restoring(folds[folds >= 0])])

    def __call__(self, states: Floats) -> Outputs:
        answers = _by_fold(states, lambda number, rows: TorchHead(self.models[number])(states[rows, :-1]))
        return replace(answers, state=states)

    def maps(self, features: Features, folds: NDArray[np.intp]) -> Floats:
        parts = [
            TorchHead(self.models[number]).maps(features[folds == number]) for number in np.unique(folds)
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
