"""A table's columns as the concepts of a model that exists, and tables of per-image overrides."""

import math
from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

from gcbm_serve.errors import DataError, OverrideError, did_you_mean, quoted
from gcbm_serve.model.concepts import SEPARATOR, ConceptSchema
from gcbm_serve.model.overrides import parse_overrides
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables import roles
from gcbm_serve.tables.cells import Names, clean_path, fold, is_unknown, parse_number, parse_probability
from gcbm_serve.tables.table import Table, open_table
from gcbm_serve.tables.text import TableSource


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

    def parse(self, name: str, cell: str) -> float | str | None:
        """A cell under `name`: a concept's probability, a group's value, or None for unknown."""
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
        if value is None and not is_unknown(cell):
            raise DataError(
                f"{quoted(name)} has no value {quoted(cell)}.{did_you_mean(cell, self._values[name])}"
            )
        return value


class OverrideRow(NamedTuple):
    number: int
    path: str
    overrides: dict[str, float | str]
    """Spelled as in the schema, and accepted by `parse_overrides`."""


def read_override_table(
    source: TableSource, schema: ConceptSchema, name: str | None = None, image_column: str | None = None
) -> Iterator[OverrideRow]:
    """Stream the rows. One that can't be applied is a `DataError` that gives its number."""
    columns = ConceptColumns(schema)
    parse = lru_cache(maxsize=4096)(columns.parse)
    with open_table(source, name) as table:
        image = table.image_column(image_column)
        positions = _concept_positions(table, image, columns)
        for row in table:
            try:
                cells = ((key, parse(key, row.cells[at])) for key, at in positions.items() if row.cells[at])
                overrides = {key: value for key, value in cells if value is not None}
                parse_overrides(overrides, schema)
            except (DataError, OverrideError) as error:
                raise DataError(f"{table.place(row)}: {error}") from error
            if row.cells[image]:
                yield OverrideRow(row.number, clean_path(row.cells[image]), overrides)
            elif overrides:
                raise DataError(f"{table.place(row)}: there are overrides but no image path.")


def _concept_positions(table: Table, image: int, columns: ConceptColumns) -> dict[str, int]:
    positions: dict[str, int] = {}
    others = []
    for position, column in enumerate(table.columns):
        name = columns.find(column)
        if position == image or (name is None and fold(column) in roles.ALL):
            continue
        if name is None and columns.resembles(column):
            raise DataError(f"{table.name}: {quoted(column)} is not a concept.{columns.suggest(column)}")
        if name is None:
            others.append(column)
        elif positions.setdefault(name, position) != position:
            raise DataError(f"{table.name} has two columns for {quoted(name)}. Remove one.")
    if not positions:
        hint = columns.suggest(others[0]) if others else ""
        raise DataError(f"{table.name} has no column named as one of the model's concepts.{hint}")
    if others:
        notice(f"{table.name}: left out {', '.join(map(quoted, others))}, as the model has no such concept.")
    return positions
