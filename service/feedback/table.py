"""Decisions as a training table: `path`, `label`, and a column for each concept or exclusive group."""

from collections import Counter
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import NamedTuple

from gcbm_serve.errors import OutputError
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.tables.override_table import GROUP_COLUMN, HASH_COLUMN, NONE_OF_THESE, REGION_COLUMN
from gcbm_serve.tables.points import POINTS_COLUMN, points_cell
from gcbm_serve.tables.writing import csv_line
from service.feedback.correction import Said

_KINDS = ("with a class", "of none of the classes", "with checked concepts but no class")


def check_table_name(table: Path) -> None:
    if table.suffix.lower() != ".csv":
        raise OutputError(f"The corrections are written as CSV, so {table} must end in .csv.")


class Row(NamedTuple):
    path: str
    said: Said
    image_sha256: str = ""
    region: str = ""
    """A box in fractions of the sides."""
    group: str = ""


class CorrectionsTable:
    """The one writer of corrections tables. It keeps its lines, so a change of one row costs one line.

    A cell that no person set is blank.
    """

    def __init__(self, schemas: Iterable[ConceptSchema], each_reviewer: bool = False) -> None:
        self._each_reviewer = each_reviewer
        self._columns = dict.fromkeys(
            name
            for schema in schemas
            for question in schema.questions
            for name in ([question.name] if question.exclusive else question.concepts)
        )
        self._lines: dict[Hashable, str] = {}
        self._kinds: dict[Hashable, str] = {}

    def __len__(self) -> int:
        return len(self._lines)

    def put(self, key: Hashable, row: Row | None) -> None:
        """Set one row, or remove it. One that says nothing is removed too."""
        if row is None or (said := row.said).is_empty:
            self._lines.pop(key, None)
            self._kinds.pop(key, None)
            return
        pointed = {POINTS_COLUMN: points_cell(said.points)} if said.points else {}
        about = {REGION_COLUMN: row.region, GROUP_COLUMN: row.group, HASH_COLUMN: row.image_sha256}
        cells = {} if said.none_of_these else said.overrides | pointed
        cells |= {name: cell for name, cell in about.items() if cell}
        # An exclusive group that was only partly set has columns for those of its values.
        if added := [name for name in cells if name not in self._columns]:
            self._columns |= dict.fromkeys(added)
            self._lines = {other: line + "," * len(added) for other, line in self._lines.items()}
        label, reviewer = (
            NONE_OF_THESE if said.none_of_these else said.label,
            [said.reviewer] * self._each_reviewer,
        )
        self._lines[key] = _line([row.path, label, *reviewer, *map(cells.get, self._columns)])
        self._kinds[key] = _KINDS[0 if said.label else 1 if said.none_of_these else 2]

    def add(self, row: Row) -> None:
        self.put(len(self), row)

    def lines(self) -> list[str]:
        return [
            _line(["path", "label", *["reviewer"] * self._each_reviewer, *self._columns]),
            *self._lines.values(),
        ]

    def summary(self) -> str:
        """The rest of a sentence that begins with the file's name."""
        counts = Counter(self._kinds.values())
        listed = ", ".join(f"{counts[kind]:,} {kind}" for kind in _KINDS if counts[kind])
        return f"lists these {'decisions' if self._each_reviewer else 'images'}: {listed or 'none'}."


def _line(cells: Iterable[str | float | None]) -> str:
    return csv_line(map(_text, cells))


def _text(value: str | float | None) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return {0.0: "false", 1.0: "true"}.get(value, str(value))
