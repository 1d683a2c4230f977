"""What a model, as it now decides, did on test images that had no part in making it."""

from pydantic import Field

from gcbm_serve.records.packed import Packed
from gcbm_serve.records.record import Record

CLASS_FIGURES = ("sensitivity", "specificity", "precision", "auc")


class Figure(Record):
    """A fraction with its 95% interval, which allows for how alike the images of a group are."""

    value: float
    low: float
    high: float
    images: int

    def cells(self) -> tuple[str, str, str]:
        return f"{self.value:.4f}", f"{self.low:.3f} to {self.high:.3f}", f"{self.images:,}"

    def __str__(self) -> str:
        return f"{self.value:.1%} ({100 * self.low:.1f} to {100 * self.high:.1f})"


Figures = dict[str, Figure]
"""By their names in `metrics.json`. One that no image bears on is absent."""


class KeptAnswers(Record):
    """Enough of them to measure another calibration, without the images."""

    logits: Packed
    labels: Packed
    units: Packed
    novelty: Packed | None
    """None once the model's novelty is another."""
    subgroups: dict[str, tuple[str, ...]]
    """Each image's cell, by the column."""


class Results(Record):
    images: int
    groups: int
    figures: Figures
    classes: dict[str, Figures]
    subgroups: dict[str, dict[str, Figures]] = Field(default_factory=dict)
    """By the column, and then by its value."""
    weak_concepts: tuple[str, ...] = ()
    """Those that it reads little better than chance."""
    answers: KeptAnswers | None = None
    is_of_another_site: bool = False
    """Whether the model was since calibrated on other data, which had no test images."""
