"""Which predictions need a person: the unsure, those for an unfamiliar image, and those that overrule one."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt

from gcbm_serve.records.contract import Array, Floats, Outputs
from gcbm_serve.records.novelty import Novelty, NoveltyModel
from gcbm_serve.records.packed import Packed
from gcbm_serve.records.record import Record

DISPUTED = "disputed"
NOVEL = "novel"
UNCALIBRATED_CLASS = "uncalibrated"
LOW_CONFIDENCE = "low_confidence"
TARGET_ACCURACY = 0.99


class Evidence(Record):
    """How a model did on the images that it was calibrated on: enough to set another threshold."""

    images: NonNegativeInt
    right: Packed
    """The calibrated confidence of each right answer, sorted. Novel images are left out."""
    wrong: Packed
    logits: Packed | None = None
    """`[N, C]`. These three are None where none were kept, as they would be large."""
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
    """What is added to a class's logit as the label is chosen, so that it is missed less often."""

    position: NonNegativeInt
    name: str
    offset: float = Field(ge=0, allow_inf_nan=False)
    preference: float = Field(0, ge=0, allow_inf_nan=False)
    """The part of it that a rare class gets from `balance`, whatever its target."""
    target_sensitivity: float
    """0 if it has none."""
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
    novelty: NoveltyModel | None
    """None until it is fitted."""
    evidence: Evidence
    rule: tuple[Leaning, ...] = ()
    """Empty if the label is always the likeliest class."""
    uncalibrated: tuple[NonNegativeInt, ...] = Field(default=(), exclude_if=lambda classes: not classes)
    """The classes that were added by their description, and of which it has seen too few images."""

    @property
    def is_fitted(self) -> bool:
        return self.evidence.images > 0

    def fits(self, classes: int, state_size: int) -> bool:
        parts: tuple[Band | Leaning, ...] = (*self.threshold.bands, *self.rule)
        fits_states = self.novelty is None or self.novelty.fits(state_size)
        positions = *(part.position for part in parts), *self.uncalibrated
        return fits_states and all(position < classes for position in positions)


UNCALIBRATED = Calibration(
    temperature=1,
    threshold=Threshold(
        confidence=0, target_accuracy=TARGET_ACCURACY, coverage=1, accuracy=None, accuracy_interval=None
    ),
    novelty=None,
    evidence=Evidence(images=0, right=Packed.of([]), wrong=Packed.of([])),
)
"""It keeps the plain softmax, and marks no answer as unsure or novel."""


def offsets(rule: Iterable[Leaning], classes: int) -> Floats:
    """`[C]`"""
    added = np.zeros(classes, np.float32)
    for leaning in rule:
        added[leaning.position] = leaning.offset
    return added


def decide(logits: Array, rule: Iterable[Leaning], classes: int | None = None) -> NDArray[np.intp]:
    """`[B]`: each row's label. Inside a graph `logits` has no known shape, so it takes the `classes`."""
    labels: NDArray[np.intp] = (logits + offsets(rule, classes or logits.shape[1])).argmax(1)
    return labels


def in_bands(class_probs: Array, bands: Sequence[Band]) -> Array:
    """`[B, C]` to `[B]`"""
    probs = np.take(class_probs, np.array([band.position for band in bands], np.int64), axis=1)
    lows, highs = np.array([band.low for band in bands]), np.array([band.high for band in bands])
    return ((lows < probs) & (probs <= highs)).any(1)


class Assessment(NamedTuple):
    """How far each answer of a batch can be trusted."""

    class_probs: NDArray[np.float64]
    """`[B, C]`, calibrated."""
    novelty: NDArray[np.float64] | None
    """`[B]`. Above 1, an image is unlike the training images. None if the model has no measure of it."""
    reasons: list[str | None]
    """Why each row needs review: the first reason that holds, in the order of their constants."""
    labels: NDArray[np.intp]
    """`[B]`: the likeliest class, unless the model's rule chooses another."""
    labels_if_trusted: NDArray[np.intp]

    @property
    def confidence(self) -> NDArray[np.float64]:
        return self.class_probs[np.arange(len(self.labels)), self.labels]


class BatchDecision(NamedTuple):
    """An `Assessment` as arrays alone."""

    class_probs: Array
    novelty: Array | None
    doubts: dict[str, Array]
    """The rows for which each reason holds."""
    labels: Array
    labels_if_trusted: Array


class Assessor:
    """Applies a model's `Calibration`."""

    def __init__(self, calibration: Calibration) -> None:
        self._calibration, self._novelty = calibration, calibration.novelty and Novelty(calibration.novelty)

    def __call__(self, outputs: Outputs) -> Assessment:
        class_probs, novelty, doubts, labels, if_trusted = self.decision(outputs)
        reasons = [
            next((reason for reason, holds in doubts.items() if holds[row]), None)
            for row in range(len(class_probs))
        ]
        return Assessment(class_probs, novelty, reasons, labels, if_trusted)

    def decision(self, outputs: Outputs) -> BatchDecision:
        """Export traces this into the portable graph and Triton's. Each test is one that NaN fails."""
        calibration, trusted = self._calibration, outputs.class_logits_if_trusted
        labels = decide(outputs.class_logits, calibration.rule)
        if_trusted = labels if trusted is None else decide(trusted, calibration.rule)
        class_probs = np.exp(outputs.class_log_probs(calibration.temperature))
        doubts, novelty = {DISPUTED: labels != if_trusted}, None
        if self._novelty:
            novelty = self._novelty(outputs.state)
            doubts[NOVEL] = ~(novelty <= 1)
        if calibration.uncalibrated:
            doubts[UNCALIBRATED_CLASS] = (labels[:, None] == np.array(calibration.uncalibrated)).any(1)
        doubts[LOW_CONFIDENCE] = ~(class_probs.max(1) > calibration.threshold.confidence)
        if calibration.threshold.bands:
            doubts[LOW_CONFIDENCE] |= in_bands(class_probs, calibration.threshold.bands)
        if calibration.rule:
            doubts[LOW_CONFIDENCE] |= labels != outputs.class_logits.argmax(1)
        return BatchDecision(class_probs, novelty, doubts, labels, if_trusted)
