"""What single classes need: a rule that finds enough of one, and review that lets too few slip past."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import DataError
from gcbm_serve.records.calibration import Band, Leaning, in_bands
from gcbm_serve.records.contract import Floats, rank_classes

_HAIR = 1e-3  # In logits: more than rounding moves one from run to bundle.
_ROUNDS = 50
_JUDGEABLE = 20  # Images of a class.
_MOST_COST = 0.5  # The share of the unmarked answers that one class's band may send to review.

Labels = NDArray[np.int64]


def fit_rule(
    logits: Floats,
    labels: Labels,
    classes: Sequence[str],
    targets: Mapping[str, float],
    preferences: Mapping[str, float],
) -> tuple[Leaning, ...]:
    """The least offsets, from the `preferences` up, that give each class its sensitivity on new images.

    A new image is as likely to fall in any of the n + 1 gaps between n others, so the boundary goes under the
    image that has at most the allowed share of those gaps below it.
    """
    wanted = {classes.index(name): target for name, target in targets.items()}
    if absent := [classes[at] for at in wanted if at not in labels]:
        raise DataError(f"No held-out image is of the class {absent[0]}, so its sensitivity can't be set.")
    added = np.array([preferences.get(name, 0) for name in classes], np.float32)
    for _ in range(_ROUNDS):
        before = added.copy()
        for at, target in wanted.items():
            own = logits[labels == at] + added
            lead = np.sort(own[:, at] - np.delete(own, at, 1).max(1))
            boundary = lead[max(0, int((len(lead) + 1) * (1 - target) + 1e-9) - 1)]
            added[at] += _HAIR - boundary if boundary <= 0 else 0
        if (added == before).all():
            break
    else:
        raise DataError(f"No rule meets the sensitivities of {' and '.join(targets)} at once. Lower one.")
    decided = rank_classes(logits + added)[:, 0]
    return tuple(
        Leaning(
            position=at,
            name=classes[at],
            offset=added[at],
            preference=preferences.get(classes[at], 0),
            target_sensitivity=wanted.get(at, 0),
            images=np.count_nonzero(labels == at),
            sensitivity=np.mean(decided[labels == at] == at) if at in labels else 0,
            specificity=np.mean(decided[labels != at] != at) if (labels != at).any() else 1,
        )
        for at in {**wanted, **dict.fromkeys(map(classes.index, preferences))}
    )


def fit_bands(
    probs: NDArray[np.float64],
    labels: Labels,
    unmarked: NDArray[np.bool_],
    classes: Sequence[str],
    target: float,
) -> tuple[tuple[Band, ...], tuple[str, ...]]:
    """Bands under which the `unmarked` answers meet the target for each class, and the classes with none.

    The target holds both for the images of a class and for the answers that name it. Where all classes have
    only a few images, one error says nothing about any of them, and the overall threshold must do.
    """
    sizes, winners = np.bincount(labels, minlength=len(classes)), probs.argmax(1)
    bands, unprotected, unmarked = [], [], unmarked.copy()
    for at in np.argsort(sizes, kind="stable"):
        if not sizes[at] or (sizes[at] < _JUDGEABLE and 2 * sizes[at] >= sizes.mean()):
            continue
        share, named, own = probs[:, at], winners == at, labels == at
        high = _bar(share[unmarked & named], own[unmarked & named], target)
        found = unmarked & named & (share > high)
        low = _limit(share[unmarked & ~named], own[unmarked & ~named], (found & own).sum(), target)
        band = Band(position=at, name=classes[at], low=low, high=high)
        marked = unmarked & in_bands(probs, [band])
        if (marked & ~named).sum() > _MOST_COST * unmarked.sum():
            unprotected.append(classes[at])
        elif marked.any():
            bands.append(band)
            unmarked &= ~marked
    return tuple(bands), tuple(unprotected)


def _bar(shares: NDArray[np.float64], right: NDArray[np.bool_], target: float) -> float:
    """The probability that answers naming a class must exceed, for enough of them to be right."""
    order = np.argsort(-shares)
    kept = np.flatnonzero(np.cumsum(right[order]) >= target * np.arange(1, len(order) + 1))
    count = kept[-1] + 1 if len(kept) else 0
    first_failing = shares[order[count]] if count < len(order) else 0
    return float(max(0.5, first_failing + 0.02 * (1 - first_failing)))


def _limit(shares: NDArray[np.float64], missed: NDArray[np.bool_], found: int, target: float) -> float:
    """The probability that a class may have in answers naming another, for few enough of it to be missed.

    As for the overall threshold, the misses are counted both by their labels and by their probabilities.
    """
    order, allowed = np.argsort(shares), max(found, 1) * (1 - target) / target
    too_many = np.maximum(np.cumsum(missed[order]), np.cumsum(shares[order]) * missed.any()) > allowed
    return float(0.98 * shares[order[too_many.argmax()]]) if too_many.any() else 0.5
