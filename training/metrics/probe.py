"""The baselines that a concept model should be held against: a linear probe, and the majority class."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from training.data import Dataset, draw_folds
from training.features.batches import Rows
from training.features.encoding import Features
from training.metrics.classes import Labels, Probs

_STRENGTHS = (1e-3, 1e-2, 1e-1, 1, 10)
_FOLDS = 5
_ENOUGH = 400  # Held-out images, after which no further fold is tried.
_MOST_IMAGES = 10_000


def baselines(dataset: Dataset, features: Features, train: Rows, test: Rows) -> dict[str, Probs]:
    return {
        "linear_probe": probe(dataset, features, train, test),
        "majority_class": _majority(dataset, train, test),
    }


def probe(dataset: Dataset, features: Features, train: Rows, test: Rows) -> Probs:
    """`[len(test), C]`: class-weighted logistic regression on the pooled features.

    Its penalty is the one with the least log loss in a cross-validation within `train`.
    """
    pooled = np.asarray(features if features.ndim == 2 else features[:, 0], np.float32)
    train = np.random.default_rng(0).permutation(train)[:_MOST_IMAGES]
    labels, probs = dataset.labels[train], np.zeros((len(test), len(dataset.classes)))
    if not np.ptp(labels):
        return _majority(dataset, train, test)
    if splits := list(_splits(labels, draw_folds(dataset.take(train), _FOLDS, 0))):
        regression = LogisticRegressionCV(Cs=_STRENGTHS, cv=splits, scoring=_balanced_likelihood)
    else:
        regression = LogisticRegression(C=min(_STRENGTHS))
    model = make_pipeline(StandardScaler(), regression.set_params(class_weight="balanced", max_iter=300))
    with quiet_sklearn():
        model.fit(pooled[train], labels)
    probs[:, model.classes_] = model.predict_proba(pooled[test])
    return probs


def _majority(dataset: Dataset, train: Rows, test: Rows) -> Probs:
    """Always the commonest class of `train`."""
    return np.eye(len(dataset.classes))[np.full(len(test), np.bincount(dataset.labels[train]).argmax())]


@contextmanager
def quiet_sklearn() -> Iterator[None]:
    """It warns of slow convergence, of many classes in few images, and of defaults that we don't rely on."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")
        yield


def _splits(labels: Labels, folds: Rows) -> Iterator[tuple[Rows, Rows]]:
    """The rows to learn from and to hold out. A class that lies in one fold is never held out."""
    for number in np.unique(folds):
        held = (folds == number) & np.isin(labels, labels[folds != number])
        if held.any() and np.sum(folds < number) < _ENOUGH:
            yield np.flatnonzero(~held), np.flatnonzero(held)


def _balanced_likelihood(model: LogisticRegression, inputs: Features, labels: Labels) -> float:
    weights = compute_sample_weight("balanced", labels)
    return -float(log_loss(labels, model.predict_proba(inputs), labels=model.classes_, sample_weight=weights))
