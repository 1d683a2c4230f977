"""Which predictions need a person: the unsure, those for an unfamiliar image, and those that overrule one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from gcbm_serve.model.contract import Outputs
from gcbm_serve.model.novelty import Novelty, NoveltyModel
from gcbm_serve.model.packed import Packed
from gcbm_serve.model.record import Record

DISPUTED = "disputed"
NOVEL = "novel"
LOW_CONFIDENCE = "low_confidence"


class Evidence(Record):
    """How a model did on the images that it was calibrated on: enough to set another threshold."""

    images: int = Field(gt=0)
    right: Packed
    """The calibrated confidence of each right answer, sorted. Novel images are left out."""
    wrong: Packed

    @property
    def novel(self) -> int:
        return self.images - sum(self.right.shape) - sum(self.wrong.shape)


class Threshold(Record):
    """The confidence up to which an answer needs review, and what came of it on the evidence."""

    confidence: float = Field(ge=0, le=1)
    target_accuracy: float
    coverage: float
    """The share of the answers that need no review."""
    accuracy: float | None
    """Of those answers. None if there is none, as the target is out of reach."""
    accuracy_interval: tuple[float, float] | None
    """95%, by Clopper and Pearson."""


class Calibration(Record):
    """All that calibration fits. It is no part of `model_id`, as it changes no class and no concept."""

    temperature: float = Field(gt=0, allow_inf_nan=False)
    """What the class logits are divided by."""
    threshold: Threshold
    novelty: NoveltyModel
    evidence: Evidence


class Assessment(NamedTuple):
    """How far each answer of a batch can be trusted."""

    class_probs: NDArray[np.float64]
    """`[B, C]`, calibrated."""
    novelty: NDArray[np.float64] | None
    """`[B]`. Above 1, an image is unlike the training images. None if the model has no measure of it."""
    reasons: list[str | None]
    """Why each row needs review: the first that holds of `DISPUTED`, `NOVEL` and `LOW_CONFIDENCE`."""


class Assessor:
    """Applies a model's `Calibration`. A model that has none keeps its plain softmax."""

    def __init__(self, triage: Calibration | None) -> None:
        self._fitted = None if triage is None else (triage, Novelty(triage.novelty))

    def __call__(self, outputs: Outputs) -> Assessment:
        doubts = {DISPUTED: outputs.winners() != outputs.winners_if_trusted()}
        if self._fitted is None:
            class_probs, novelty = np.exp(outputs.class_log_probs()), None
        else:
            triage, measure_novelty = self._fitted
            class_probs = np.exp(outputs.class_log_probs(triage.temperature))
            novelty = measure_novelty(outputs.state)
            # Each test is one that NaN fails.
            doubts[NOVEL] = ~(novelty <= 1)
            doubts[LOW_CONFIDENCE] = ~(class_probs.max(1) > triage.threshold.confidence)
        reasons = [
            next((reason for reason, holds in doubts.items() if holds[row]), None)
            for row in range(len(class_probs))
        ]
        return Assessment(class_probs, novelty, reasons)
