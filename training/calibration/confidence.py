"""Making confidence mean what it says, and finding how much of it is enough."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.stats import binomtest

from gcbm_serve.model.calibration import Evidence, Threshold
from gcbm_serve.model.contract import Floats, log_softmax

_TEMPERATURES = (0.05, 20)
# A threshold lies under the last answer that passes, by more than rounding moves that from run to bundle.
_SHARE_OF_DOUBT, _HAIR = 0.02, 1e-6


def fit_temperature(logits: Floats, labels: NDArray[np.int64]) -> float:
    """Temperature scaling (Guo et al. 2017): the divisor of `logits` under which `labels` are likeliest.

    As in Platt's scaling, each of N labels cedes 1 / (N + 2), here to its strongest rival. Otherwise a set
    without one error would drive the temperature to 0, and every confidence to 1.
    """
    doubt, rows = 1 / (len(labels) + 2), np.arange(len(labels))
    rivals = np.where(np.arange(logits.shape[1]) == labels[:, None], -np.inf, logits).argmax(1)

    def loss(log_temperature: float) -> float:
        log_probs = log_softmax(logits, np.exp(log_temperature))
        return -float(np.mean((1 - doubt) * log_probs[rows, labels] + doubt * log_probs[rows, rivals]))

    return float(np.exp(minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded").x))


def choose_threshold(evidence: Evidence, target_accuracy: float) -> Threshold:
    """The lowest threshold above which the answers meet the target, by their labels and by their confidence.

    A few hundred labels hold a handful of errors, or none, so the lowest threshold that they pass is often a
    lucky one. The mean of a calibrated confidence estimates the same accuracy, and varies far less.
    """
    right, wrong = evidence.right.unpack(), evidence.wrong.unpack()
    confidence = np.sort(np.concatenate([right, wrong]))
    levels = np.unique(confidence - _SHARE_OF_DOUBT * (1 - confidence) - _HAIR).clip(min=0)
    kept = len(confidence) - np.searchsorted(confidence, levels, side="right")
    errors = len(wrong) - np.searchsorted(wrong, levels, side="right")
    by_labels = (kept - errors) / kept >= target_accuracy
    by_confidence = np.cumsum(confidence[::-1])[kept - 1] / kept >= target_accuracy
    passing = np.flatnonzero(by_labels & by_confidence)
    if not len(passing):
        return Threshold(
            confidence=1, target_accuracy=target_accuracy, coverage=0, accuracy=None, accuracy_interval=None
        )
    lowest = passing[0]
    outcome = binomtest(int(kept[lowest] - errors[lowest]), int(kept[lowest]))
    return Threshold(
        confidence=levels[lowest],
        target_accuracy=target_accuracy,
        coverage=outcome.n / evidence.images,
        accuracy=outcome.statistic,
        accuracy_interval=tuple(outcome.proportion_ci()),
    )
