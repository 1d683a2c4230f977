"""What the other classes' images tell of a new one: how it may look, and how readily it may be named.

A model reads an unknown class much as the nearest that it knows, so concepts alone find few of its images.
"""

from collections.abc import Sequence

import numpy as np

from gcbm_serve.records.contract import Array, Floats, unit_length
from gcbm_serve.records.edits import Prototypes
from gcbm_serve.records.packed import Packed
from training.editing.class_table import Description

_ENOUGH_CLASSES = 20  # From fewer, a description says too little of a state. With wbcatt's four it did harm.
_AFFORDABLE = 0.008  # Of the other classes' images.
_MOST_LIFT = 12  # In logits.


def fit_prototypes(
    states: Floats, labels: Array, profiles: Array, described: Sequence[Description]
) -> Prototypes | None:
    """A description counts as one image, which a ridge regression on the other classes imagines.

    `profiles` `[C, K]` end with those of the classes that are `described`.
    """
    known, mean = np.unique(labels[labels < len(profiles) - len(described)]), states.mean(0)
    points, directions = unit_length(states - mean), np.zeros((len(profiles), len(mean)))
    directions[known] = unit_length(np.array([points[labels == label].mean(0) for label in known]))
    centred, new = profiles - profiles[known].mean(0), directions[-len(described) :]
    if len(known) >= _ENOUGH_CLASSES:
        kernel = centred[known] @ centred[known].T
        weights = np.linalg.solve(kernel + kernel.diagonal().mean() * np.eye(len(known)), directions[known])
        new += unit_length(centred[-len(described) :] @ centred[known].T @ weights)
    for direction, one in zip(new, described, strict=True):
        direction += 0 if one.states is None else unit_length(one.states - mean).sum(0)
    return (
        Prototypes(mean=Packed.of(mean), directions=Packed.of(unit_length(directions))) if new.any() else None
    )


def fit_lift(logits: Floats, labels: Array, new: int) -> float:
    """In logits: the most that the last `new` classes can gain at an affordable cost to held-out images."""
    old, added = np.split(logits[labels < logits.shape[1] - new], [-new], axis=1)
    is_right = old.argmax(1) == labels[labels < old.shape[1]]
    leads, lost = np.sort((old.max(1) - added.max(1))[is_right]), int(_AFFORDABLE * (len(old) + 1))
    return float(np.clip(leads[lost - 1], 0, _MOST_LIFT)) if 0 < lost <= len(leads) else 0
