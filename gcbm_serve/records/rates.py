"""How often an image is novel, is given each class, and shows each concept."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import NonNegativeInt, PositiveInt, model_validator
from typing_extensions import Self

from gcbm_serve.records.calibration import Calibration, decide
from gcbm_serve.records.record import Record

Kind = Literal["novel", "class", "concept"]
Subject = tuple[Kind, str]

NOVEL: Subject = ("novel", "novel")
_PRESENT = 0.5


class Rate(Record):
    """It was so in `count` of `images`."""

    kind: Kind
    name: str
    count: NonNegativeInt
    images: PositiveInt

    @model_validator(mode="after")
    def _is_a_share(self) -> Self:
        if self.count > self.images:
            raise ValueError(f"{self.name!r} is counted in {self.count} of {self.images} images")
        return self

    @property
    def subject(self) -> Subject:
        return self.kind, self.name

    @property
    def share(self) -> float:
        return self.count / self.images


class Tally:
    """The rates of the answers that are added to it."""

    def __init__(self, classes: Sequence[str], concepts: Sequence[str]) -> None:
        self.subjects: list[Subject] = [NOVEL]
        self.subjects += [("class", name) for name in classes]
        self.subjects += [("concept", name) for name in concepts]
        self._classes = np.arange(len(classes))
        self._counts, self._images = np.zeros((2, len(self.subjects)), np.int64)

    def observe(
        self, labels: ArrayLike, concept_probs: ArrayLike, novelty: ArrayLike | None
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """For each image and subject: whether it is so, and whether that is known, which for NaN it isn't."""
        given = np.asarray(labels)[:, None] == self._classes
        has_class = np.broadcast_to(~np.isnan(labels)[:, None], given.shape)
        novel = np.full(len(given), np.nan) if novelty is None else np.asarray(novelty)
        probs = np.asarray(concept_probs)
        holds = np.column_stack([novel > 1, given, probs > _PRESENT])
        return holds, np.column_stack([~np.isnan(novel), has_class, ~np.isnan(probs)])

    def add(self, labels: ArrayLike, concept_probs: ArrayLike, novelty: ArrayLike | None) -> None:
        """The classes' positions `[B]`, the concepts' probabilities `[B, K]` and the novelty `[B]`."""
        holds, known = self.observe(labels, concept_probs, novelty)
        self._counts += holds.sum(0)
        self._images += known.sum(0)

    def rates(self) -> tuple[Rate, ...]:
        counted = zip(self.subjects, self._counts.tolist(), self._images.tolist(), strict=True)
        return tuple(
            Rate(kind=kind, name=name, count=count, images=images)
            for (kind, name), count, images in counted
            if images
        )


def recounted(baseline: Sequence[Rate], classes: Sequence[str], calibration: Calibration) -> tuple[Rate, ...]:
    """With the classes as the calibration now labels its evidence. Without its logits, they are left out."""
    logits, others = calibration.evidence.logits, [rate for rate in baseline if rate.kind != "class"]
    if logits is None or not baseline:
        return tuple(others)
    counts = np.bincount(decide(logits.unpack(), calibration.rule), minlength=len(classes))
    named = zip(classes, counts.tolist(), strict=True)
    return *others, *(Rate(kind="class", name=name, count=n, images=counts.sum()) for name, n in named)
