"""Reading a table's columns as the concepts of a model that already exists."""

import math
from difflib import get_close_matches

from gcbm_serve.errors import DataError, did_you_mean, quoted
from gcbm_serve.records.concepts import SEPARATOR, ConceptSchema
from gcbm_serve.tables.cells import Names, fold, is_unknown, parse_number, parse_probability
from gcbm_serve.tables.several_values import known_values


class ConceptColumns:
    """A column is named as a concept and holds probabilities, or as a group and holds its values."""

    def __init__(self, schema: ConceptSchema) -> None:
        self._schema = schema
        self._known = [*schema.concepts, *schema.group_by_name]
        self._names = Names(self._known)
        self._values = {
            group.name: [concept.removeprefix(group.name + SEPARATOR) for concept in group.concepts]
            for group in schema.groups
        }
        self._value_names = {group: Names(values) for group, values in self._values.items()}

    def find(self, column: str) -> str | None:
        """The concept or group that `column` is named for."""
        return self._names.find(column)

    def resembles(self, column: str) -> bool:
        """Whether `column` looks like a misspelt concept, and not like something else altogether."""
        return SEPARATOR in column or bool(get_close_matches(fold(column), map(fold, self._known), 1, 0.75))

    def suggest(self, column: str) -> str:
        return did_you_mean(column, self._known)

    def parse(self, name: str, cell: str) -> float | str | list[str] | None:
        """A cell under `name`: a concept's probability, a group's value, or None for unknown.

        A group whose values may hold together gives a list of them.
        """
        if name in self._schema.index:
            probability = parse_probability(cell)
            if probability is None:
                raise DataError(
                    f"{quoted(name)} is {quoted(cell)}, not yes, no, a number from 0 to 1 or blank."
                )
            return None if math.isnan(probability) else probability
        value = self._value_names[name].find(cell) if cell else None
        if value is None and (number := parse_number(cell)) is not None:
            value = self._value_names[name].find(f"{number:.15g}")
        if value is None and is_unknown(cell):
            return None
        values = [value] if value else known_values(cell, self._value_names[name].find)
        exclusive = self._schema.group_by_name[name].exclusive
        if values is None or (exclusive and not values):
            raise DataError(
                f"{quoted(name)} has no value {quoted(cell)}.{did_you_mean(cell, self._values[name])}"
            )
        if exclusive and len(values) > 1:
            raise DataError(f"{quoted(name)} is {quoted(cell)}, but takes one value.")
        return values[0] if exclusive else values

    def overrides(self, name: str, cell: str) -> dict[str, float | str]:
        """A cell as `parse_overrides` takes it. Some of a group's values say nothing of the rest."""
        match self.parse(name, cell):
            case None:
                return {}
            case []:
                return dict.fromkeys(self._schema.group_by_name[name].concepts, 0.0)
            case [value] | (str() | float() as value):
                return {name: value}
            case values:
                return {name + SEPARATOR + value: 1.0 for value in values}
