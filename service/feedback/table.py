"""Decisions as a training table: `path`, `label`, and a column for each concept or exclusive group."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from gcbm_serve.errors import OutputError
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.tables.points import POINTS_COLUMN, points_cell
from gcbm_serve.tables.writing import csv_line
from service.feedback.correction import Said

_KINDS = ("with a class", "of none of the classes", "with checked concepts but no class")


def check_table_name(table: Path) -> None:
    if table.suffix.lower() != ".csv":
        raise OutputError(f"The corrections are written as CSV, so {table} must end in .csv.")


class CorrectionsTable:
    """The one writer of corrections tables. It keeps its lines, so a change of one row costs one line.

    A cell that no person set is blank. A row that has only its path is of none of the classes.
    """

    def __init__(self, schemas: Iterable[ConceptSchema], each_reviewer: bool = False) -> None:
        self._each_reviewer = each_reviewer
        self._columns = dict.fromkeys(
            name
            for schema in schemas
            for question in schema.questions
            for name in ([question.name] if question.exclusive else question.concepts)
        )
        self._lines: dict[tuple[str, str | None], str] = {}
        self._kinds: dict[tuple[str, str | None], str] = {}

    def __len__(self) -> int:
        return len(self._lines)

    def paths(self) -> set[str]:
        return {path for path, _ in self._lines}

    def put(self, path: str, decision: Said | None) -> None:
        """Set the row of `path`. A decision that says nothing has none."""
        who = decision.reviewer if decision and self._each_reviewer else None
        key, reviewer = (path, who), [who] * self._each_reviewer
        if decision is None or decision.is_empty:
            self._lines.pop(key, None)
            self._kinds.pop(key, None)
            return
        pointed = {POINTS_COLUMN: points_cell(decision.points)} if decision.points else {}
        checked = {} if decision.none_of_these else decision.overrides | pointed
        # An exclusive group that was only partly set has columns for those of its values.
        if added := [name for name in checked if name not in self._columns]:
            self._columns |= dict.fromkeys(added)
            self._lines = {other: line + "," * len(added) for other, line in self._lines.items()}
        self._lines[key] = _line([path, decision.label, *reviewer, *map(checked.get, self._columns)])
        self._kinds[key] = _KINDS[0 if decision.label else 1 if decision.none_of_these else 2]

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
