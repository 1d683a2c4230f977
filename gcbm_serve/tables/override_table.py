"""Tables of per-image overrides: a path column, and concept columns where blank leaves a concept alone."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gcbm_serve.errors import DataError, OverrideError, quoted
from gcbm_serve.model.concepts import ConceptSchema
from gcbm_serve.model.overrides import parse_overrides
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables import roles
from gcbm_serve.tables.cells import clean_path, fold
from gcbm_serve.tables.concept_columns import ConceptColumns
from gcbm_serve.tables.table import Table, TableSource, open_table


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
