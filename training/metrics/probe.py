"""The baselines that a concept model should be held against: a linear probe, and the majority class."""

import warnings

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from training.data import Dataset
from training.features.encoding import Features
from training.fitting.examples import Rows
from training.fitting.folds import draw_folds

_STRENGTHS = (1e-3, 1e-2, 1e-1, 1, 10)
_FOLDS = 5
_ENOUGH = 400  # Held-out images, after which no further fold is tried.
_MOST_IMAGES = 10_000

Probs = NDArray[np.float64]


def probe(dataset: Dataset, features: Features, train: Rows, test: Rows) -> Probs:
    """`[len(test), C]`: class-weighted logistic regression on the pooled features.

    Its penalty is the one with the least log loss in a cross-validation within `train`.
    """
    pooled = np.asarray(features if features.ndim == 2 else features[:, 0], np.float32)
    train = np.random.default_rng(0).permutation(train)[:_MOST_IMAGES]
    folds, losses, judged = draw_folds(dataset.take(train), _FOLDS, 0), np.zeros(len(_STRENGTHS)), 0
    weights = 1 / np.bincount(dataset.labels[train]).clip(min=1)
    for number in range(folds.max() + 1 if folds.any() else 0):
        held, labels = train[folds == number], dataset.labels[train[folds == number]]
        for at, strength in enumerate(_STRENGTHS):
            probs = _fitted(dataset, pooled, train[folds != number], held, strength)
            losses[at] -= weights[labels] @ np.log(probs[np.arange(len(held)), labels].clip(min=1e-9))
        if (judged := judged + len(held)) >= _ENOUGH:
            break
    return _fitted(dataset, pooled, train, test, _STRENGTHS[losses.argmin()])


def majority(dataset: Dataset, train: Rows, test: Rows) -> Probs:
    """Always the commonest class of `train`."""
    return np.eye(len(dataset.classes))[np.full(len(test), np.bincount(dataset.labels[train]).argmax())]


def _fitted(
    dataset: Dataset, features: NDArray[np.float32], train: Rows, test: Rows, strength: float
) -> Probs:
    if not np.ptp(dataset.labels[train]):
        return majority(dataset, train, test)
    scaler, probs = StandardScaler().fit(features[train]), np.zeros((len(test), len(dataset.classes)))
    model = LogisticRegression(C=strength, class_weight="balanced", max_iter=300)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        model.fit(scaler.transform(features[train]), dataset.labels[train])
    probs[:, model.classes_] = model.predict_proba(scaler.transform(features[test]))
    return probs
