"""Tables of what people said of each image: a path column, concept columns, and perhaps the class."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from gcbm_serve.errors import DataError, OverrideError, did_you_mean, quoted
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables import roles
from gcbm_serve.tables.cells import Names, Row, clean_path, fold, is_unknown
from gcbm_serve.tables.concept_columns import ConceptColumns
from gcbm_serve.tables.points import POINTS_COLUMN
from gcbm_serve.tables.table import Table, open_table
from gcbm_serve.tables.text import TableSource

NONE_OF_THESE = "none of these"


class OverrideRow(NamedTuple):
    number: int
    path: str
    overrides: dict[str, float | str]
    """Spelled as in the schema, and accepted by `parse_overrides`. A blank cell leaves a concept alone."""
    decision: str | None = None
    """The person's class, or "" for none of the classes. None if they didn't say."""


def read_override_table(
    source: TableSource, schema: ConceptSchema, name: str | None = None, classes: Sequence[str] = ()
) -> Iterator[OverrideRow]:
    """Stream the rows. One that can't be applied is a `DataError` that gives its number.

    Decisions are read if the model's `classes` are given.
    """
    columns, known = ConceptColumns(schema), Names(classes)
    parse = lru_cache(maxsize=4096)(columns.overrides)
    with open_table(source, name) as table:
        image = table.image_column()
        label = _class_position(table, columns, known) if classes else None
        positions = concept_positions(table, image, label, columns)
        for row in table:
            try:
                cells = (parse(key, row.cells[at]) for key, at in positions.items() if row.cells[at])
                overrides = {key: value for cell in cells for key, value in cell.items()}
                parse_overrides(overrides, schema)
                decision = None if label is None else _decision(row, label, known, classes)
            except (DataError, OverrideError) as error:
                raise DataError(f"{table.place(row)}: {error}") from error
            if row.cells[image]:
                yield OverrideRow(row.number, clean_path(row.cells[image]), overrides, decision)
            elif overrides or decision:
                raise DataError(f"{table.place(row)}: there are overrides but no image path.")


def _class_position(table: Table, columns: ConceptColumns, known: Names) -> int | None:
    # In a job's own output, `label` is the model's answer, and nobody's decision.
    is_output = "model_id" in table.columns and "confidence" in table.columns
    names = ("decision",) if is_output else roles.LABEL + roles.LIKELY_LABEL
    position = table.find_column([name for name in names if columns.find(name) is None])
    cells = set() if position is None else {row.cells[position] for row in table.sample} - {""}
    classes = [*filter(known.find, cells), *(cell for cell in cells if fold(cell) == NONE_OF_THESE)]
    if position is not None and cells and not classes:
        notice(
            f"{table.name}: left out {quoted(table.columns[position])}, which holds no class of the model, "
            f"but {quoted(min(cells))}."
        )
        return None
    return position


def _decision(row: Row, label: int, known: Names, classes: Sequence[str]) -> str | None:
    """A row with nothing but its path is how the console saves none of the classes."""
    cell = row.cells[label]
    if found := known.find(cell):
        return found
    if fold(cell) == NONE_OF_THESE or (not cell and sum(map(bool, row.cells)) == 1):
        return ""
    if not is_unknown(cell):
        raise DataError(f"the model has no class {quoted(cell)}.{did_you_mean(cell, classes)}")
    return None


def concept_positions(
    table: Table, image: int | None, label: int | None, columns: ConceptColumns
) -> dict[str, int]:
    positions: dict[str, int] = {}
    others = []
    for position, column in enumerate(table.columns):
        name = columns.find(column)
        if (
            position in (image, label)
            or column == POINTS_COLUMN
            or (name is None and fold(column) in roles.ALL)
        ):
            continue
        if name is None and columns.resembles(column):
            raise DataError(f"{table.name}: {quoted(column)} is not a concept.{columns.suggest(column)}")
        if name is None:
            others.append(column)
        elif positions.setdefault(name, position) != position:
            raise DataError(f"{table.name} has two columns for {quoted(name)}. Remove one.")
    if not positions and label is None:
        hint = columns.suggest(others[0]) if others else ""
        raise DataError(f"{table.name} has no column named as one of the model's concepts.{hint}")
    if others:
        notice(f"{table.name}: left out {', '.join(map(quoted, others))}, as the model has no such concept.")
    return positions
