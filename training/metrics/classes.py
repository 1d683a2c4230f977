"""How well each class is found, with 95% intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit
from scipy.stats import beta, rankdata
from sklearn.metrics import roc_auc_score

_Z = 1.959964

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


def class_figures(
    decided: Labels, probs: Probs, truth: Labels, classes: Sequence[str], units: Labels
) -> dict[str, Any]:
    """`probs` is `[N, C]`. The images of one of the `units`, such as a patient, are not independent."""
    per_class: list[dict[str, Any]] = []
    for at, name in enumerate(classes):
        own, named = truth == at, decided == at
        figures = {
            "sensitivity": share(named[own], units[own]),
            "specificity": share(~named[~own], units[~own]),
            "precision": share(own[named], units[named]),
            "auc": auc(probs[:, at], own, units),
        }
        per_class.append(
            {"name": name, "images": int(own.sum())}
            | {key: value for key, (value, _) in figures.items()}
            | {f"{key}_interval": interval for key, (_, interval) in figures.items()}
        )
    accuracy, interval = share(decided == truth, units)
    return {
        "images": len(truth),
        "class_accuracy": accuracy,
        "class_accuracy_interval": interval,
        "balanced_accuracy": balanced_accuracy(decided, truth),
        "macro_auc": mean([one["auc"] for one in per_class if one["auc"] is not None]),
        "per_class": per_class,
    }


def share(holds: Bools, units: Labels) -> Estimate:
    return _estimate(float(holds.mean()), worth(holds, units)) if len(holds) else (None, None)


def balanced(right: Bools, truth: Labels, units: Labels) -> Estimate:
    """Balanced accuracy is about as sure as if every class were as small as their harmonic mean."""
    classes = [truth == label for label in np.unique(truth)]
    images = len(classes) ** 2 / sum(1 / worth(right[own], units[own]) for own in classes)
    return _estimate(float(np.mean([right[own].mean() for own in classes])), images)


def _estimate(found: float, images: float) -> Estimate:
    """With Clopper and Pearson's interval, which Korn and Graubard take to a count that need not be whole."""
    hits, misses = found * images, (1 - found) * images
    low = float(beta.ppf(0.025, hits, misses + 1)) if found > 0 else 0.0
    return found, [low, float(beta.ppf(0.975, hits + 1, misses)) if found < 1 else 1.0]


def worth(values: NDArray[Any], units: Labels) -> float:
    """As many independent images would give a mean that is as sure. It is at least the number of units."""
    deviations = values - values.mean()
    names, unit_of = np.unique(units, return_inverse=True)
    together = np.square(np.bincount(unit_of, deviations)).sum()
    found = len(units) * np.square(deviations).sum() / together if together > 1e-12 else 0
    return float(np.clip(found, len(names), len(units)))


def auc(scores: Probs, positive: Bools, units: Labels) -> Estimate:
    """With Hanley and McNeil's standard error, on the logit scale so that the interval stays within 0..1."""
    if positive.all() or not positive.any():
        return None, None
    ranks = rankdata(scores)
    n, m = (worth(ranks[side], units[side]) for side in (positive, ~positive))
    area = float(roc_auc_score(positive, scores))
    margin = 0.5 / (min(n, m) + 1)  # Nearer to 0 or 1, the logit's standard error grows without bound.
    a = np.clip(area, margin, 1 - margin)
    spread = a * (1 - a) + (n - 1) * (a / (2 - a) - a**2) + (m - 1) * (2 * a**2 / (1 + a) - a**2)
    low, high = expit(logit(a) + np.array([-_Z, _Z]) * np.sqrt(spread / (n * m)) / (a * (1 - a)))
    return area, [min(float(low), area), max(float(high), area)]
