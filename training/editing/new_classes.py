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

_TEMPERING = 0.5  # An imagined mean is less sure than a counted one. Chosen on cub100, wbcatt and signs.
_AFFORDABLE = 0.008  # Of the other classes' images.
_MOST_LIFT = 12  # In logits.


def fit_discriminant(
    answers: Outputs, dataset: Dataset, profiles: Array, described: Sequence[Description]
) -> Discriminant | None:
    """Each class's states are taken as a Gaussian of one shape. `profiles` are those of the new classes.

    A description counts as one image, which a ridge regression of the states on the concepts imagines.
    """
    is_old = dataset.labels < len(dataset.classes) - len(described)
    if len(known := np.unique(labels := dataset.labels[is_old])) < 2:
        return None
    concepts = np.where(np.isnan(dataset.concepts), answers.concept_probs, dataset.concepts)[is_old]
    usual, mean = concepts.mean(0, np.float64), answers.state[is_old].mean(0, np.float64)
    concepts, states = concepts - usual, answers.state[is_old] - mean
    means = np.zeros((len(dataset.classes), len(mean)))
    means[known] = [states[labels == label].mean(0) for label in known]
    gram = concepts.T @ concepts
    effects = np.linalg.solve(gram + (1 + gram.trace() / len(known)) * np.eye(len(gram)), concepts.T @ states)
    for own, profile, one in zip(means[-len(described) :], profiles, described, strict=True):
        seen = () if one.states is None else one.states - mean
        own += np.mean([(profile - usual) @ effects, *seen], 0)
    shape = ledoit_wolf(states - means[labels])[0] + 1e-6 * np.eye(len(mean))
    weights = _TEMPERING * np.linalg.solve(shape, means.T).T
    return Discriminant(weights=Packed.of(weights), biases=Packed.of(-(weights * (mean + means / 2)).sum(1)))


def fit_lift(logits: Floats, labels: Array, new: int) -> float:
    """In logits: the most that the last `new` classes can gain at an affordable cost to held-out images."""
    old, added = np.split(logits[labels < logits.shape[1] - new], [-new], axis=1)
    is_right = old.argmax(1) == labels[labels < old.shape[1]]
    leads, lost = np.sort((old.max(1) - added.max(1))[is_right]), int(_AFFORDABLE * (len(old) + 1))
    return float(np.clip(leads[lost - 1], 0, _MOST_LIFT)) if 0 < lost <= len(leads) else 0
