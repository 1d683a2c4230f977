"""What `gcbm compare` finds. Metrics are fractions, and `max_drop` is in points."""

from collections.abc import Sequence

import numpy as np

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.monitoring.gate import Change
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.record import Record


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

    @property
    def has_collapsed(self) -> bool:
        """It lost half of what it had, in more than one image, or surely lost 20 points."""
        lost = -self.change.difference
        return (lost >= self.change.old / 2 and lost * self.images > 1.5) or (
            lost >= 0.2 and self.change.high < 0
        )


class ChangedAnswer(Record):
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
    missed_sensitivities: dict[str, float]
    """The classes of which the new model finds less than was asked, and what was asked."""
    removed: list[str]
    """The classes and concepts that the new model has lost, unless that is allowed."""
    collapsed: list[str]
    """The classes that lost much, whether or not the new model passed."""
    max_drop: float
    old: Side
    new: Side
    images: int
    metrics: dict[str, Change]
    classes: list[Part]
    """The worst change first, as in `concepts`."""
    concepts: list[Part]
    flipped: list[ChangedAnswer]
    """First those that the new model broke, then those that it mended, then those wrong in both."""
    schema_changes: SchemaChanges


def schema_changes(old: ModelDescription, new: ModelDescription) -> SchemaChanges:
    return SchemaChanges(
        classes_added=_beyond(new.classes, old.classes),
        classes_removed=_beyond(old.classes, new.classes),
        concepts_added=_beyond(new.concepts, old.concepts),
        concepts_removed=_beyond(old.concepts, new.concepts),
        groups_changed=[
            group.name
            for group in old.groups
            if group.exclusive != new.group_by_name.get(group.name, group).exclusive
        ],
    )


def united(old: ModelDescription, new: ModelDescription) -> tuple[list[str], ConceptSchema]:
    """The classes and concepts of either. A group is exclusive unless one of them says that it isn't."""
    changes = schema_changes(old, new)
    exclusive = {group.name for group in (*old.groups, *new.groups) if group.exclusive}
    concepts = [*old.concepts, *changes.concepts_added]
    schema = ConceptSchema.from_names(concepts, exclusive.difference(changes.groups_changed))
    return [*old.classes, *changes.classes_added], schema.with_kinds([*old.groups, *new.groups])


def shared_attributes(old: ConceptSchema, new: ConceptSchema) -> set[str]:
    """The names of the concepts and groups that both have."""
    return {*old.concepts, *old.group_by_name} & {*new.concepts, *new.group_by_name}


def shared_questions(old: ConceptSchema, new: ConceptSchema) -> ConceptSchema | None:
    """The groups and lone concepts that are the same in both."""
    others = {(frozenset(question.concepts), question.exclusive) for question in new.questions}
    same = [one for one in old.questions if (frozenset(one.concepts), one.exclusive) in others]
    concepts = [name for question in same for name in question.concepts]
    return ConceptSchema.from_names(concepts, {one.name for one in same if one.exclusive}) if same else None


def reindexed(values: Floats, source: ConceptSchema, target: ConceptSchema, missing: float) -> Floats:
    """`values` `[..., K]` of the `source`'s concepts, in the columns of the `target`'s."""
    padded = np.concatenate([values, np.full_like(values[..., :1], missing)], axis=-1)
    return padded[..., [source.index.get(name, -1) for name in target.concepts]]


def _beyond(names: Sequence[str], others: Sequence[str]) -> list[str]:
    known = set(others)
    return [name for name in names if name not in known]
