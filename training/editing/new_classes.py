"""What the other classes' images tell of a new one: how it may look, and how readily it may be named.

A model reads an unknown class much as the nearest that it knows, so concepts alone find few of its images.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.covariance import ledoit_wolf

from gcbm_serve.records.contract import Array, Floats, Outputs
from gcbm_serve.records.edits import Discriminant
from gcbm_serve.records.packed import Packed
from training.data import Dataset
from training.editing.class_table import Description

# An imagined mean is less sure than a counted one. The first was chosen on cub100, wbcatt and drawn signs.
_TEMPERINGS = (0.5, 0.2, 0.05)
_FOLDS, _MOST_TAKEN = 4, 0.05  # The latter is a share of the other classes' images.
_AFFORDABLE = 0.008  # The same.
_MOST_LIFT = 12  # In logits.


def fit_discriminant(
    answers: Outputs, dataset: Dataset, profiles: Array, described: Sequence[Description], temperature: float
) -> Discriminant | None:
    """`answers` are the edited model's without one, and `profiles` those of the new classes.

    From few images, the other classes' means are so noisy that a new one would fit most images best. So it
    counts only as far as it takes few of them, out of fold.
    """
    old = len(dataset.classes) - len(described)
    rows = np.flatnonzero(dataset.labels < old)
    answers, dataset = answers.take(rows), dataset.take(rows)
    folds, fits = dataset.units() % _FOLDS, np.zeros((len(rows), len(dataset.classes)))
    if len(np.unique(folds)) < _FOLDS:
        return None
    for held in (folds == fold for fold in range(_FOLDS)):
        weights, biases = _gaussians(
            answers.take(~held), dataset.take(np.flatnonzero(~held)), profiles, described
        )
        fits[held] = answers.state[held] @ weights.T + biases
    gains, leads = (
        scores[:, old:] - scores[:, :old].max(1, keepdims=True) for scores in (fits, answers.class_logits)
    )

    def taken(tempering: float) -> float:
        return float(np.mean((leads + tempering * temperature * gains).max(1) > 0))

    tempering = next((one for one in _TEMPERINGS if taken(one) <= taken(0) + _MOST_TAKEN), 0)
    weights, biases = (
        Packed.of(tempering * part) for part in _gaussians(answers, dataset, profiles, described)
    )
    return Discriminant(weights=weights, biases=biases) if tempering else None


def _gaussians(
    answers: Outputs, dataset: Dataset, profiles: Array, described: Sequence[Description]
) -> tuple[Array, Array]:
    """Each class's states are taken as a Gaussian, and all of one shape.

    A description counts as one image, which a ridge regression of the states on the concepts imagines.
    """
    concepts = np.where(np.isnan(dataset.concepts), answers.concept_probs, dataset.concepts)
    usual, mean = concepts.mean(0, np.float64), answers.state.mean(0, np.float64)
    concepts, states, known = concepts - usual, answers.state - mean, np.unique(dataset.labels)
    means = np.zeros((len(dataset.classes), len(mean)))
    means[known] = [states[dataset.labels == label].mean(0) for label in known]
    gram = concepts.T @ concepts
    effects = np.linalg.solve(gram + (1 + gram.trace() / len(known)) * np.eye(len(gram)), concepts.T @ states)
    for own, profile, one in zip(means[-len(described) :], profiles, described, strict=True):
        seen = () if one.states is None else one.states - mean
        own += np.mean([(profile - usual) @ effects, *seen], 0)
    shape = ledoit_wolf(states - means[dataset.labels])[0] + 1e-6 * np.eye(len(mean))
    weights = np.linalg.solve(shape, means.T).T
    return weights, -(weights * (mean + means / 2)).sum(1)


def fit_lift(logits: Floats, labels: Array, new: int) -> float:
    """In logits: the most that the last `new` classes can gain at an affordable cost to held-out images."""
    old, added = np.split(logits[labels < logits.shape[1] - new], [-new], axis=1)
    is_right = old.argmax(1) == labels[labels < old.shape[1]]
    leads, lost = np.sort((old.max(1) - added.max(1))[is_right]), int(_AFFORDABLE * (len(old) + 1))
    return float(np.clip(leads[lost - 1], 0, _MOST_LIFT)) if 0 < lost <= len(leads) else 0
