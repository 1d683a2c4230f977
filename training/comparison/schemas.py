"""Two models' classes and concepts, side by side."""

from collections.abc import Sequence

import numpy as np

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.model.concepts import ConceptSchema
from gcbm_serve.model.contract import Floats
from training.comparison.result import SchemaChanges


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
    return [*old.classes, *changes.classes_added], schema


def shared_attributes(old: ConceptSchema, new: ConceptSchema) -> set[str]:
    """The names of the concepts and groups that both have."""
    return {*old.concepts, *old.group_by_name} & {*new.concepts, *new.group_by_name}


def spread_over(probs: Floats, own: ConceptSchema, schema: ConceptSchema) -> Floats:
    """A model's concept probabilities as those of a wider `schema`. What it lacks, it never finds."""
    wide = np.zeros((len(probs), len(schema.concepts)), np.float32)
    wide[:, [schema.index[name] for name in own.concepts]] = probs
    return wide


def _beyond(names: Sequence[str], others: Sequence[str]) -> list[str]:
    known = set(others)
    return [name for name in names if name not in known]
