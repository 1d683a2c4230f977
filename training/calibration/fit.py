"""From a model's answers to its `Calibration`: confidence that means what it says, and how much is enough."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.stats import binomtest

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.model.calibration import Calibration, Evidence, Threshold
from gcbm_serve.model.contract import Floats, Outputs, log_softmax, rank_classes
from gcbm_serve.model.novelty import Novelty, NoveltyModel
from gcbm_serve.model.packed import Packed
from training.calibration.baseline import fit_baseline

TARGET_ACCURACY = 0.99
_TEMPERATURES = (0.05, 20)
# A threshold lies under the last answer that passes, by more than rounding moves that from run to bundle.
_SHARE_OF_DOUBT, _HAIR = 0.02, 1e-6


def recalibrated(
    model: ModelDescription,
    novelty: NoveltyModel,
    held_out: Outputs,
    labels: NDArray[np.int64],
    train_labels: NDArray[np.int64],
    target_accuracy: float | None = None,
) -> dict[str, Any]:
    """The fields of `model` that depend on its answers for held-out images. Its target stays, by default."""
    target = target_accuracy or target_of(model.triage)
    fitted = fit_calibration(novelty, held_out.state, held_out.class_logits, labels, target)
    return {
        "triage": fitted,
        "baseline": fit_baseline(model.classes, model.concepts, fitted, held_out, labels, train_labels),
    }


def target_of(calibration: Calibration | None) -> float:
    return calibration.threshold.target_accuracy if calibration else TARGET_ACCURACY


def fit_calibration(
    novelty: NoveltyModel, states: Floats, logits: Floats, labels: NDArray[np.int64], target_accuracy: float
) -> Calibration:
    """Fit the temperature and the threshold on images that the model never learned from.

    Their states are `[N, S]`, their logits `[N, C]` and their labels `[N]`.
    """
    temperature = fit_temperature(logits, labels)
    confidence = np.exp(log_softmax(logits, temperature).max(1))
    right, familiar = rank_classes(logits)[:, 0] == labels, Novelty(novelty)(states) <= 1
    evidence = Evidence(
        images=len(labels),
        right=Packed.of(np.sort(confidence[familiar & right])),
        wrong=Packed.of(np.sort(confidence[familiar & ~right])),
    )
    threshold = choose_threshold(evidence, target_accuracy)
    return Calibration(temperature=temperature, threshold=threshold, novelty=novelty, evidence=evidence)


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
