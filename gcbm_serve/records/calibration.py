"""Which predictions need a person: the unsure, those for an unfamiliar image, and those that overrule one."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt

from gcbm_serve.records.contract import Floats, Outputs, rank_classes
from gcbm_serve.records.novelty import Novelty, NoveltyModel
from gcbm_serve.records.packed import Packed
from gcbm_serve.records.record import Record

DISPUTED = "disputed"
NOVEL = "novel"
LOW_CONFIDENCE = "low_confidence"


class Evidence(Record):
    """How a model did on the images that it was calibrated on: enough to set another threshold."""

    images: int = Field(gt=0)
    right: Packed
    """The calibrated confidence of each right answer, sorted. Novel images are left out."""
    wrong: Packed
    logits: Packed | None = None
    """`[N, C]`. These three are None where they would be large, or the release kept none."""
    labels: Packed | None = None
    familiar: Packed | None = None
    out_of_fold: bool = False
    """Whether the answers are those of models that were each trained without some of the images."""

    @property
    def novel(self) -> int:
        return self.images - sum(self.right.shape) - sum(self.wrong.shape)


class Band(Record):
    """An answer needs review if this class's probability is above `low`, and not above `high`."""

    position: NonNegativeInt
    name: str
    low: float
    high: float


class Leaning(Record):
    """What is added to a class's logit as the label is chosen, so that it is missed no more than allowed."""

    position: NonNegativeInt
    name: str
    offset: float = Field(ge=0, allow_inf_nan=False)
    target_sensitivity: float
    images: int
    """Of this class, in the evidence. The two below were measured on that."""
    sensitivity: float
    specificity: float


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
    bands: tuple[Band, ...] = ()
    """For each class whose own answers would fall short of the target."""
    unprotected: tuple[str, ...] = ()
    """The classes whose answers fall short all the same."""
    unconfirmed: tuple[str, ...] = ()
    """Those with too few images to show one error in as many as the target allows."""


class Calibration(Record):
    """All that calibration fits. It is no part of `model_id`, as it changes no logit and no concept."""

    temperature: float = Field(gt=0, allow_inf_nan=False)
    """What the class logits are divided by."""
    threshold: Threshold
    novelty: NoveltyModel
    evidence: Evidence
    rule: tuple[Leaning, ...] = ()
    """Empty if the label is always the likeliest class."""

    def fits(self, classes: int) -> bool:
        parts: tuple[Band | Leaning, ...] = (*self.threshold.bands, *self.rule)
        return all(part.position < classes for part in parts)


def offsets(rule: Iterable[Leaning], classes: int) -> Floats:
    """`[C]`"""
    added = np.zeros(classes, np.float32)
    for leaning in rule:
        added[leaning.position] = leaning.offset
    return added


def decide(logits: Floats, rule: Iterable[Leaning]) -> NDArray[np.intp]:
    """`[B]`: each row's label."""
    return rank_classes(logits + offsets(rule, logits.shape[1]))[:, 0]


def in_bands(class_probs: NDArray[np.float64], bands: Iterable[Band]) -> NDArray[np.bool_]:
    within = np.zeros(len(class_probs), bool)
    for band in bands:
        within |= (band.low < class_probs[:, band.position]) & (class_probs[:, band.position] <= band.high)
    return within


class Assessment(NamedTuple):
    """How far each answer of a batch can be trusted."""

    class_probs: NDArray[np.float64]
    """`[B, C]`, calibrated."""
    novelty: NDArray[np.float64] | None
    """`[B]`. Above 1, an image is unlike the training images. None if the model has no measure of it."""
    reasons: list[str | None]
    """Why each row needs review: the first that holds of `DISPUTED`, `NOVEL` and `LOW_CONFIDENCE`."""
    labels: NDArray[np.intp]
    """`[B]`: the likeliest class, unless the model's rule chooses another."""
    labels_if_trusted: NDArray[np.intp]

    @property
    def confidence(self) -> NDArray[np.float64]:
        return self.class_probs[np.arange(len(self.labels)), self.labels]


class Assessor:
    """Applies a model's `Calibration`. A model that has none keeps its plain softmax."""

    def __init__(self, triage: Calibration | None) -> None:
        self._fitted = None if triage is None else (triage, Novelty(triage.novelty))

    def __call__(self, outputs: Outputs) -> Assessment:
        rule, trusted = self._fitted[0].rule if self._fitted else (), outputs.class_logits_if_trusted
        labels = decide(outputs.class_logits, rule)
        if_trusted = labels if trusted is None else decide(trusted, rule)
        doubts = {DISPUTED: labels != if_trusted}
        if self._fitted is None:
            class_probs, novelty = np.exp(outputs.class_log_probs()), None
        else:
            triage, measure_novelty = self._fitted
            class_probs = np.exp(outputs.class_log_probs(triage.temperature))
            novelty = measure_novelty(outputs.state)
            # Each test is one that NaN fails.
            doubts[NOVEL] = ~(novelty <= 1)
            doubts[LOW_CONFIDENCE] = ~(class_probs.max(1) > triage.threshold.confidence)
            doubts[LOW_CONFIDENCE] |= in_bands(class_probs, triage.threshold.bands)
            if rule:
                doubts[LOW_CONFIDENCE] |= labels != outputs.winners()
        reasons = [
            next((reason for reason, holds in doubts.items() if holds[row]), None)
            for row in range(len(class_probs))
        ]
        return Assessment(class_probs, novelty, reasons, labels, if_trusted)
