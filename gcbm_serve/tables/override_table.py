"""Tables of what people said of each image: a path column, concept columns, and perhaps the class."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.system.entry_points import call
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables import roles
from gcbm_serve.tables.cells import Names, Row, clean_path, fold, is_unknown
from gcbm_serve.tables.concept_columns import ConceptColumns
from gcbm_serve.tables.points import POINTS_COLUMN
from gcbm_serve.tables.table import Table, open_table
from gcbm_serve.tables.text import TableSource

NONE_OF_THESE = "none of these"
HASH_COLUMN, REGION_COLUMN, GROUP_COLUMN = "(sha256)", "(region)", "(group)"
"""Of the file that the person saw, the box that they saw of it, and the patient that it is of."""
STORE_SUFFIXES = (".sqlite", ".sqlite3", ".db")
OWN_COLUMNS = (POINTS_COLUMN, HASH_COLUMN, REGION_COLUMN, GROUP_COLUMN)


class OverrideRow(NamedTuple):
    number: int
    path: str
    overrides: dict[str, float | str]
    """Spelled as in the schema, and accepted by `parse_overrides`. A blank cell leaves a concept alone."""
    decision: str | None = None
    """The person's class, or "" for none of the classes. None if they didn't say."""
    reviewer: str | None = None
    sha256: str | None = None


def answers_table(source: Path) -> Path:
    """`source`, unless it is a feedback store. That is first written as a table beside it."""
    if source.suffix.lower() not in STORE_SUFFIXES:
        return source
    table: Path = call("feedback", source)
    return table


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
        positions, who = concept_positions(table, image, label, columns), reviewer_position(table, columns)
        hashed, bare = table.columns.index(HASH_COLUMN) if HASH_COLUMN in table.columns else None, 0
        for row in table:
            bare += label is not None and sum(map(bool, row.cells)) == 1
            with table.errors_at(row):
                cells = (parse(key, row.cells[at]) for key, at in positions.items() if row.cells[at])
                overrides = {key: value for cell in cells for key, value in cell.items()}
                parse_overrides(overrides, schema)
                decision = None if label is None else _decision(row, label, known)
                if (overrides or decision) and not row.cells[image]:
                    raise DataError("there are overrides but no image path.")
            if row.cells[image]:
                reviewer, sha256 = (None if at is None else row.cells[at] or None for at in (who, hashed))
                path = clean_path(row.cells[image])
                yield OverrideRow(row.number, path, overrides, decision, reviewer, sha256)
        if bare:
            notice(about_bare_rows(table.name, bare))


def about_bare_rows(table: str, rows: int) -> str:
    return (
        f"{table}: rows that have only a path say nothing: {rows:,}. "
        f'For an image of none of the classes, give the label "{NONE_OF_THESE}".'
    )


def reviewer_position(table: Table, columns: ConceptColumns) -> int | None:
    return table.find_column([name for name in roles.REVIEWER if columns.find(name) is None])


def _class_position(table: Table, columns: ConceptColumns, known: Names) -> int | None:
    # In a job's own output, `label` is the model's answer, and nobody's decision.
    is_output = "model_id" in table.columns and "confidence" in table.columns
    names = ("decision",) if is_output else roles.ANY_LABEL
    position = table.find_column([name for name in names if columns.find(name) is None])
    if position is None:
        if not is_output:
            refuse_stray_classes(table, columns, known)
        return None
    cells = {row.cells[position] for row in table.sample if not is_unknown(row.cells[position])}
    if cells and not any(known.find(cell) or fold(cell) == NONE_OF_THESE for cell in cells):
        column, cell = quoted(table.columns[position]), min(cells)
        raise DataError(
            f"{table.name}: {column} holds no class of the model, but {quoted(cell)}.{known.suggest(cell)} "
            "If it is not a person's class, rename the column."
        )
    return position


def refuse_stray_classes(table: Table, columns: ConceptColumns, classes: Names) -> None:
    """For a table without a class column: people's classes under another name would be lost."""
    for position, column in enumerate(table.columns):
        cells = [row.cells[position] for row in table.sample if row.cells[position]]
        if not columns.find(column) and 2 * sum(bool(classes.find(cell)) for cell in cells) > len(cells):
            raise DataError(
                f"{table.name}: {quoted(column)} holds classes. If they are a person's, name the column "
                "'label'. If not, remove it."
            )


def _decision(row: Row, label: int, known: Names) -> str | None:
    cell = row.cells[label]
    if found := known.find(cell):
        return found
    if fold(cell) == NONE_OF_THESE:
        return ""
    return None if is_unknown(cell) else known.require(cell, "the model has no class")


def concept_positions(
    table: Table, image: int | None, label: int | None, columns: ConceptColumns
) -> dict[str, int]:
    """The position of each concept's and each group's column. One that seems misspelt is an error."""
    positions: dict[str, int] = {}
    others, taken = [], (image, label, reviewer_position(table, columns))
    for position, column in enumerate(table.columns):
        if position in taken or column in OWN_COLUMNS:
            continue
        if name := columns.find(column):
            if positions.setdefault(name, position) != position:
                raise DataError(f"{table.name} has two columns for {quoted(name)}. Remove one.")
        elif fold(column) not in roles.ALL:
            if columns.resembles(column):
                raise DataError(f"{table.name}: {quoted(column)} is not a concept.{columns.suggest(column)}")
            others.append(column)
    if not positions and label is None:
        hint = columns.suggest(others[0]) if others else ""
        raise DataError(f"{table.name} has no column named as one of the model's concepts.{hint}")
    if others:
        notice(f"{table.name}: left out {', '.join(map(quoted, others))}, as the model has no such concept.")
    return positions
