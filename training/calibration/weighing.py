"""Fitting what a model needs to weigh answers: its classes' profiles, and how its reviewers err."""

from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, logsumexp, softmax

from gcbm_serve.inference.weighing import Weigher
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.packed import Packed
from gcbm_serve.records.trust import REVIEWERS, Weighing
from training.data import Dataset

Labels = NDArray[np.int64]
Doubles = NDArray[np.float64]

_PROFILES = (1, 2, 4, 8)
_SMOOTHING = (0.1, 0.5, 2.0, 8.0)  # In images' worth of the average image.
_MOST_VALUES = 50_000  # Of all profiles together, beyond one for each class. A correction reads them all.
_MOST_IMAGES = 2_000  # Of one class.
_ENOUGH_LABELS, _MOST_READ = 20, 200  # Of one class, too.
_ROUNDS = 25
_SURE = 1e-3
_POOLED_ANSWERS = 10  # A question's error rate starts from so many answers' worth of the overall rate.


def fit_weighing(dataset: Dataset, read: Callable[[NDArray[np.intp]], Floats], start: Weighing) -> Weighing:
    """`start` with the profiles of the classes in `dataset`, which has no test images.

    `read` gives the model's concepts for some rows, which stand in where labels are scarce. The number of
    profiles and their smoothing are those under which each half best predicts the other.
    """
    schema, classes, labels = dataset.schema, len(dataset.classes), dataset.labels
    concepts = _completed(dataset, read)
    order = np.random.default_rng(0).permutation(len(labels))
    by_class = [concepts[order[labels[order] == label][:_MOST_IMAGES]] for label in range(classes)]
    mixture = _Mixture(schema, concepts)

    def held_out(choice: tuple[int, float]) -> float:
        halves = ((rows[at::2], rows[1 - at :: 2]) for rows, at in product(by_class, (0, 1)))
        return sum(mixture.score(other, *mixture.fit(half, *choice)) for half, other in halves)

    smoothing = max(_SMOOTHING, key=lambda each: held_out((1, each)))
    count, best = 1, held_out((1, smoothing))
    for more in _PROFILES[1:]:
        too_large = more * classes * len(schema.concepts) > _MOST_VALUES
        if too_large or (score := held_out((more, smoothing))) < best + 0.01 * len(labels):
            break
        count, best = more, score
    profiles, shares = zip(*(mixture.fit(rows, count, smoothing) for rows in by_class), strict=True)
    sizes = np.bincount(labels, minlength=classes) + 1
    fitted = {
        "profiles": Packed.of(logit(np.array(profiles)), "<f2"),
        "shares": Packed.of(np.array(shares) * (sizes / sizes.sum())[:, None]),
    }
    return start.model_copy(update=fitted)


def _completed(dataset: Dataset, read: Callable[[NDArray[np.intp]], Floats]) -> Floats:
    """The concept labels, and the model's reading in a class that has few labels of a concept."""
    concepts: Floats = dataset.concepts.copy()
    for label in np.unique(dataset.labels):
        rows = np.flatnonzero(dataset.labels == label)[:_MOST_IMAGES]
        unknown = np.isnan(concepts[rows])
        wanted = unknown & ((~unknown).sum(0) < _ENOUGH_LABELS)
        if len(rows := rows[wanted.any(1)][:_MOST_READ]):
            wanted = wanted[wanted.any(1)][:_MOST_READ]
            concepts[rows] = np.where(wanted, read(rows), concepts[rows])
    return concepts


class _Mixture:
    """A class as a mixture of profiles, within each of which the questions are independent."""

    def __init__(self, schema: ConceptSchema, concepts: Floats) -> None:
        self._alone = ~np.array([question.exclusive for question in schema.questions])[schema.question_of]
        self._average = (np.nansum(concepts, 0) + 0.5) / (np.isfinite(concepts).sum(0) + 1)

    def fit(self, rows: Floats, count: int, smoothing: float) -> tuple[Doubles, Doubles]:
        """The profiles `[P, K]` and their shares `[P]`, by expectation and maximisation."""
        known, values = np.isfinite(rows), np.nan_to_num(rows)
        belonging = np.random.default_rng(0).dirichlet(np.full(count, 0.3), len(rows))
        for _ in range(_ROUNDS):
            profiles = (belonging.T @ values + smoothing * self._average) / (belonging.T @ known + smoothing)
            profiles = profiles.clip(_SURE, 1 - _SURE)
            shares = (belonging.sum(0) + 0.1) / (len(rows) + 0.1 * count)
            if count == 1 or not len(rows):
                break
            belonging = softmax(self._joint(rows, profiles, shares), axis=1)
        return profiles, shares

    def score(self, rows: Floats, profiles: Doubles, shares: Doubles) -> float:
        return float(np.logaddexp.reduce(self._joint(rows, profiles, shares), axis=1).sum())

    def _joint(self, rows: Floats, profiles: Doubles, shares: Doubles) -> Doubles:
        present, absent = np.nan_to_num(rows), np.nan_to_num(1 - rows) * self._alone
        return np.asarray(present @ np.log(profiles).T + absent @ np.log1p(-profiles).T + np.log(shares))


def learn_errors(schema: ConceptSchema, weighing: Weighing, overrides: Floats, labels: Labels) -> Weighing:
    """With each question's difficulty, and the reviewers' shares, from answers on images of known class.

    Nobody says which answers were wrong. One counts as wrong as far as it fits any image better than it
    fits its class, so a question whose answer the class doesn't settle stays near the overall rate.
    """
    even = Packed.of(np.zeros(len(schema.questions)))
    weigher = Weigher(schema, weighing.model_copy(update={"reviewers": REVIEWERS, "difficulty": even}), 1)
    shape = (len(REVIEWERS), *weigher.shares.shape, -1)
    own = np.stack(
        [
            weigher.evidence(override[None]).ratios.reshape(shape)[:, label]
            for override, label in zip(overrides, labels, strict=True)
        ]
    )  # [N, R, P, Q]
    within = np.log(weigher.shares / weigher.shares.sum(1, keepdims=True))[labels]
    asked = (overrides >= 0) @ weigher.members > 0
    errors = np.full(len(schema.questions), 0.2)
    for _ in range(_ROUNDS):
        likelihood = (1 - errors) * own[:, 0] + errors
        belonging = softmax(np.log(likelihood).sum(-1) + within, axis=1)[..., None]
        wrong = ((belonging * errors / likelihood).sum(1) * asked).sum(0)
        overall = (wrong.sum() + 1) / (asked.sum() + 2)
        errors = (wrong + _POOLED_ANSWERS * overall) / (asked.sum(0) + _POOLED_ANSWERS)
    difficulty = logit(errors) - logit(errors).mean()

    rates = expit(logit([reviewer.error for reviewer in REVIEWERS])[:, None] + difficulty)[:, None]
    fits = logsumexp(np.log((1 - rates) * own + rates).sum(-1) + within[:, None], axis=2)
    shares = default = np.array([reviewer.share for reviewer in REVIEWERS])
    for _ in range(_ROUNDS):
        shares = softmax(fits + np.log(shares), axis=1).sum(0) + default
    # The next person may be of another kind, so none becomes much rarer than it is by default.
    shares = np.maximum(shares / shares.sum(), default / default.sum() / 4)
    reviewers = [
        one.model_copy(update={"share": float(share)}) for one, share in zip(REVIEWERS, shares, strict=True)
    ]
    return weighing.model_copy(
        update={
            "reviewers": tuple(reviewers),
            "difficulty": Packed.of(difficulty),
            "descriptions": len(labels),
        }
    )
