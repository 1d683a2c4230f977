"""What `gcbm compare` finds. Metrics are fractions, and `max_drop` is in points."""

from gcbm_serve.model.record import Record
from training.measuring.paired import Change


class Side(Record):
    name: str
    model_id: str
    coverage: float | None
    """The share of its answers that need no review. None if it is not calibrated."""
    unmarked_accuracy: float | None
    novel_share: float | None


class Part(Record):
    """A class's accuracy, or an attribute's macro F1."""

    name: str
    images: int
    change: Change


class Flip(Record):
    """An image to which the two models give different classes."""

    path: str
    true: str
    old: str
    new: str


class SchemaChanges(Record):
    classes_added: list[str]
    classes_removed: list[str]
    concepts_added: list[str]
    concepts_removed: list[str]
    groups_changed: list[str]
    """Exclusive in one model, and not in the other."""


class Comparison(Record):
    passed: bool
    failures: list[str]
    """The metrics that fell by more than `max_drop`."""
    max_drop: float
    old: Side
    new: Side
    images: int
    metrics: dict[str, Change]
    classes: list[Part]
    """The worst change first, as in `concepts`."""
    concepts: list[Part]
    flipped: list[Flip]
    """First those that the new model broke, then those that it mended, then those wrong in both."""
    schema_changes: SchemaChanges
