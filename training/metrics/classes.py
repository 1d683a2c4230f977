"""How well each class is found, with 95% intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit
from scipy.stats import binomtest, rankdata

Labels = NDArray[np.integer[Any]]
Interval = tuple[float, float]


def balanced_accuracy(decided: Labels, truth: Labels) -> float:
    """The mean sensitivity of the classes that have any image."""
    return float(np.average(decided == truth, weights=1 / np.bincount(truth)[truth]))


def class_figures(
    decided: Labels, probs: NDArray[np.float64], truth: Labels, classes: Sequence[str]
) -> dict[str, Any]:
    """`probs` is `[N, C]`. A figure that no image bears on is None."""
    per_class = []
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
            | {f"{key}_interval": interval and list(interval) for key, (_, interval) in figures.items()}
        )
    accuracy, interval = share(decided == truth)
    areas = [one["auc"] for one in per_class if one["auc"] is not None]
    return {
        "images": len(truth),
        "class_accuracy": accuracy,
        "class_accuracy_interval": interval and list(interval),
        "balanced_accuracy": balanced_accuracy(decided, truth),
        "macro_auc": float(np.mean(np.array(areas))) if areas else None,
        "per_class": per_class,
    }


def share(holds: NDArray[np.bool_]) -> tuple[float | None, Interval | None]:
    """With Wilson's interval."""
    if not len(holds):
        return None, None
    low, high = binomtest(int(holds.sum()), len(holds)).proportion_ci(method="wilson")
    return float(holds.mean()), (float(low), float(high))


def auc(
    scores: NDArray[np.floating[Any]], positive: NDArray[np.bool_]
) -> tuple[float | None, Interval | None]:
    """With Hanley and McNeil's standard error, on the logit scale so that the interval stays within 0..1."""
    n, m = int(positive.sum()), int((~positive).sum())
    if not n or not m:
        return None, None
    area = float((rankdata(scores)[positive].sum() - n * (n + 1) / 2) / (n * m))
    a = np.clip(area, 0.5 / (min(n, m) + 1), 1 - 0.5 / (min(n, m) + 1)) if area in (0, 1) else area
    variance = (a * (1 - a) + (n - 1) * (a / (2 - a) - a**2) + (m - 1) * (2 * a**2 / (1 + a) - a**2)) / (
        n * m
    )
    low, high = expit(logit(a) + np.array([-1.96, 1.96]) * np.sqrt(variance) / (a * (1 - a)))
    return area, (min(float(low), area), max(float(high), area))
