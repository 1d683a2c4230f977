"""From a model's answers to its `Calibration`: confidence that means what it says, and how much is enough."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.stats import binomtest

from gcbm_serve.records.calibration import TARGET_ACCURACY, Calibration, Evidence, Threshold, decide, in_bands
from gcbm_serve.records.contract import Floats, Outputs, log_softmax, rank_classes
from gcbm_serve.records.novelty import Novelty, NoveltyModel
from gcbm_serve.records.packed import Packed
from training.calibration.classes import fit_bands, fit_rule

_MOST_KEPT = 100_000  # Logits, which the manifest holds so that another goal needs no data.
_TEMPERATURES = (0.05, 20)
# A threshold lies under the last answer that passes, by more than rounding moves that from run to bundle.
_SHARE_OF_DOUBT, _HAIR = 0.02, 1e-6


@dataclass(frozen=True)
class Goals:
    accuracy: float = TARGET_ACCURACY
    """Of the answers that need no review."""
    sensitivity: Mapping[str, float] = field(default_factory=dict)
    preferences: Mapping[str, float] = field(default_factory=dict)
    """What a rare class's logit gains in any case."""

    @classmethod
    def of(cls, calibration: Calibration) -> "Goals":
        sensitivity = {one.name: one.target_sensitivity for one in calibration.rule if one.target_sensitivity}
        preferences = {one.name: one.preference for one in calibration.rule if one.preference}
        return cls(calibration.threshold.target_accuracy, sensitivity, preferences)

    def __str__(self) -> str:
        sensitivities = (f"a sensitivity of {goal:g} for {name}" for name, goal in self.sensitivity.items())
        return ", ".join([f"an accuracy of {self.accuracy:g}", *sensitivities])

    def among(self, classes: Sequence[str]) -> "Goals":
        sensitivity, preferences = (
            {name: value for name, value in each.items() if name in classes}
            for each in (self.sensitivity, self.preferences)
        )
        return Goals(self.accuracy, sensitivity, preferences)


def fit_calibration(
    novelty: NoveltyModel,
    answers: Outputs,
    labels: NDArray[np.int64],
    classes: Sequence[str],
    goals: Goals,
    out_of_fold: bool,
    temperature: float | None = None,
) -> Calibration:
    """Fit the temperature, the rule and the threshold on images that the model never learned from."""
    logits, temperature = answers.class_logits, temperature or fit_temperature(answers.class_logits, labels)
    confidence = np.exp(log_softmax(logits, temperature).max(1))
    right, familiar = logits.argmax(1) == labels, Novelty(novelty)(answers.state) <= 1
    kept: dict[str, NDArray[Any]] = {"logits": logits, "labels": labels, "familiar": familiar}
    evidence = _evidence(confidence, right, familiar).model_copy(
        update={name: Packed.of(array) for name, array in kept.items()} | {"out_of_fold": out_of_fold}
    )
    threshold = choose_threshold(evidence, goals.accuracy)
    plain = Calibration(temperature=temperature, threshold=threshold, novelty=novelty, evidence=evidence)
    fitted = with_goals(plain, classes, goals)
    if logits.size > _MOST_KEPT and not out_of_fold:
        return fitted.model_copy(update={"evidence": evidence.model_copy(update=dict.fromkeys(kept))})
    return fitted


def with_goals(calibration: Calibration, classes: Sequence[str], goals: Goals) -> Calibration:
    """From the evidence alone. Without its logits, only the overall threshold can be set."""
    evidence, target = calibration.evidence, goals.accuracy
    if not (evidence.logits and evidence.labels and evidence.familiar):
        return calibration.model_copy(update={"threshold": choose_threshold(evidence, target)})
    logits, labels = evidence.logits.unpack().astype(np.float32), evidence.labels.unpack().astype(np.int64)
    rule = fit_rule(logits, labels, classes, goals.sensitivity, goals.preferences)
    probs, winners = np.exp(log_softmax(logits, calibration.temperature)), rank_classes(logits)[:, 0]
    eligible = evidence.familiar.unpack().astype(bool) & (decide(logits, rule) == winners)
    right = winners == labels
    threshold = choose_threshold(_evidence(probs.max(1), right, eligible), target)
    unmarked = eligible & (probs.max(1) > threshold.confidence)
    bands, unprotected = fit_bands(probs, labels, unmarked, classes, target)
    unmarked &= ~in_bands(probs, bands)
    few = np.bincount(labels, minlength=len(classes)) * (1 - target) < 1 - 1e-9
    threshold = _threshold(threshold.confidence, target, right[unmarked], len(labels)).model_copy(
        update={
            "bands": bands,
            "unprotected": unprotected,
            "unconfirmed": tuple(compress(classes, few)) if unmarked.any() else (),
        }
    )
    return calibration.model_copy(update={"threshold": threshold, "rule": rule})


def _evidence(
    confidence: NDArray[np.float64], right: NDArray[np.bool_], eligible: NDArray[np.bool_]
) -> Evidence:
    return Evidence(
        images=len(right),
        right=Packed.of(np.sort(confidence[eligible & right])),
        wrong=Packed.of(np.sort(confidence[eligible & ~right])),
    )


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
    level = levels[passing[0]] if len(passing) else 1
    unmarked = np.repeat([True, False], [np.sum(right > level), np.sum(wrong > level)])
    return _threshold(level, target_accuracy, unmarked, evidence.images)


def _threshold(level: float, target: float, unmarked: NDArray[np.bool_], images: int) -> Threshold:
    """`unmarked` says of each answer that needs no review whether it is right."""
    if not len(unmarked):
        return Threshold(
            confidence=1, target_accuracy=target, coverage=0, accuracy=None, accuracy_interval=None
        )
    outcome = binomtest(int(unmarked.sum()), len(unmarked))
    return Threshold(
        confidence=level,
        target_accuracy=target,
        coverage=outcome.n / images,
        accuracy=outcome.statistic,
        accuracy_interval=tuple(outcome.proportion_ci()),
    )
