"""From a model's states and answers to the `Calibration` that its run or bundle stores."""

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.model.calibration import Calibration, Evidence
from gcbm_serve.model.contract import Floats, log_softmax, rank_classes
from gcbm_serve.model.novelty import Novelty, NoveltyModel
from gcbm_serve.model.packed import Packed
from training.calibration.confidence import choose_threshold, fit_temperature
from training.calibration.novelty import fit_novelty

TARGET_ACCURACY = 0.99


def fit_triage(
    train_states: Floats,
    val_states: Floats,
    val_logits: Floats,
    val_labels: NDArray[np.int64],
    earlier: Calibration | None = None,
    blank_states: Floats | None = None,
) -> Calibration:
    """Fit everything, for the target of the `earlier` record if there is one.

    States are `[N, S]`, logits `[N, C]` and labels `[N]`. The model must not have learned from the
    validation images. `novelty.sample_rows` says how many training images are enough. `blank_states` are
    those of `blanks.blank_frames`.
    """
    novelty = fit_novelty(train_states, val_states, blank_states)
    return calibrated(novelty, val_states, val_logits, val_labels, target_of(earlier))


def target_of(triage: Calibration | None) -> float:
    return triage.threshold.target_accuracy if triage else TARGET_ACCURACY


def calibrated(
    novelty: NoveltyModel, states: Floats, logits: Floats, labels: NDArray[np.int64], target_accuracy: float
) -> Calibration:
    """Fit the temperature and the threshold on held-out images, beside a given `novelty` model."""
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
