"""How well each class is found, with 95% intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

Labels = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Probs = NDArray[np.float64]
Estimate = tuple[float | None, list[float] | None]
"""A figure and its interval, or None for both if no image bears on it."""


def mean(values: ArrayLike) -> float | None:
    """None, and not NaN, of no values."""
    return float(np.asarray(values).mean()) if np.size(values) else None


def balanced_accuracy(decided: Labels, truth: Labels) -> float:
    """The mean sensitivity of the classes that have any image."""
    return float(np.average(decided == truth, weights=1 / np.bincount(truth)[truth]))


def class_figures(decided: Labels, probs: Probs, truth: Labels, classes: Sequence[str]) -> dict[str, Any]:
    """`probs` is `[N, C]`."""
    per_class: list[dict[str, Any]] = []
    for at, name in enumerate(classes):
        own, named = truth == at, decided == at
        figures = {
            "sensitivity": share(named[own]),
            "specificity": share(~named[~own]),
            "precision": share(own[named]),
            "auc": auc(probs[:, at], own),
        }
        per_class.append(
            {"name": name, "images": int(own.sum())}
            | {key: value for key, (value, _) in figures.items()}
            | {f"{key}_interval": interval for key, (_, interval) in figures.items()}
        )
    accuracy, interval = share(decided == truth)
    return {
        "images": len(truth),
        "class_accuracy": accuracy,
        "class_accuracy_interval": interval,
        "balanced_accuracy": balanced_accuracy(decided, truth),
        "macro_auc": mean([one["auc"] for one in per_class if one["auc"] is not None]),
        "per_class": per_class,
    }


def share(holds: Bools) -> Estimate:
    """With Wilson's interval."""
    if not len(holds):
        return None, None
    low, high = binomtest(int(holds.sum()), len(holds)).proportion_ci(method="wilson")
    return float(holds.mean()), [float(low), float(high)]


def auc(scores: Probs, positive: Bools) -> Estimate:
    """With Hanley and McNeil's standard error, on the logit scale so that the interval stays within 0..1."""
    n, m = int(positive.sum()), int((~positive).sum())
    if not n or not m:
        return None, None
    area = float(roc_auc_score(positive, scores))
    margin = 0.5 / (min(n, m) + 1) if area in (0, 1) else 0  # The logit of either is infinite.
    a = np.clip(area, margin, 1 - margin)
    spread = a * (1 - a) + (n - 1) * (a / (2 - a) - a**2) + (m - 1) * (2 * a**2 / (1 + a) - a**2)
    low, high = expit(logit(a) + np.array([-1.96, 1.96]) * np.sqrt(spread / (n * m)) / (a * (1 - a)))
    return area, [min(float(low), area), max(float(high), area)]
