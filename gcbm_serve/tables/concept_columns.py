"""Reading a table's columns as the concepts of a model that already exists."""

import math
from difflib import get_close_matches

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.records.concepts import SEPARATOR, ConceptSchema, Group
from gcbm_serve.tables.cells import Names, fold, is_unknown, parse_number, parse_probability
from gcbm_serve.tables.several_values import known_values

_NOTES = ("note", "comment", "remark")


class ConceptColumns(Names):
    """A column is named as a concept and holds probabilities, or as a group and holds its values."""

    def __init__(self, schema: ConceptSchema) -> None:
        super().__init__([*schema.concepts, *schema.group_by_name])
        self._schema = schema
        self._values = {
            group.name: Names(concept.removeprefix(group.name + SEPARATOR) for concept in group.concepts)
            for group in schema.groups
        }

    def resembles(self, column: str) -> bool:
        """Whether `column` looks like a misspelt concept, and not like something else altogether."""
        if fold(column).removesuffix("s") in _NOTES:  # `Remarks` is no misspelt `marks`.
            return False
        return SEPARATOR in column or bool(get_close_matches(fold(column), self._folded, 1, 0.75))

    def overrides(self, name: str, cell: str) -> dict[str, float | str]:
        """A cell as `parse_overrides` takes it. Some of a group's values say nothing of the rest."""
        if name not in self._schema.index:
            return self._of_group(self._schema.group_by_name[name], cell)
        probability = parse_probability(cell)
        if probability is None:
            raise DataError(f"{quoted(name)} is {quoted(cell)}, not yes, no, a number from 0 to 1 or blank.")
        return {} if math.isnan(probability) else {name: probability}

    def _of_group(self, group: Group, cell: str) -> dict[str, float | str]:
        known = self._values[group.name]
        value = known.find(cell) if cell else None
        if value is None and (number := parse_number(cell)) is not None:
            value = group.value_at(number) if group.cuts else known.find(f"{number:.15g}")
        if value is None and group.fact and (holds := parse_probability(cell)) in (0, 1):
            value = known.find("yes" if holds else "no")
        if value is None and is_unknown(cell):
            return {}
        match [value] if value else known_values(cell, known.find):
            case [one]:
                return {group.name: one}
            case [] if not group.exclusive:
                return dict.fromkeys(group.concepts, 0.0)
            case [*values] if not group.exclusive:
                return {group.name + SEPARATOR + one: 1.0 for one in values}
            case [_, *_]:
                raise DataError(f"{quoted(group.name)} is {quoted(cell)}, but takes one value.")
        raise DataError(f"{quoted(group.name)} has no value {quoted(cell)}.{known.suggest(cell)}")
