"""Decisions as a training table: `path`, `label`, and a column for each concept or exclusive group."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from gcbm_serve.errors import OutputError
from gcbm_serve.model.concepts import ConceptSchema
from gcbm_serve.system.storage import atomic_file
from gcbm_serve.tables import guard_formula
from service.feedback.correction import Decision

_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # A spreadsheet may split at ; or a tab, and run what follows.


def check_table_name(table: Path) -> None:
    if table.suffix.lower() != ".csv":
        raise OutputError(f"The corrections are written as CSV, so {table} must end in .csv.")


def has_row(decision: Decision) -> bool:
    """An empty decision only takes an earlier one back."""
    return decision.settles_class or bool(decision.overrides)


def path_from(table: Path, file: Path) -> str:
    """Relative, so that the table and its images can move together."""
    try:
        return Path(os.path.relpath(file.parent.resolve() / file.name, table.parent.resolve())).as_posix()
    except ValueError:  # On another drive.
        return file.absolute().as_posix()


def write_table(table: Path, rows: Mapping[str, Decision], schemas: Iterable[ConceptSchema]) -> None:
    """Write each image's decision under its path.

    A cell that no person set is blank. A row that has only its path is of none of the classes.
    """
    names = [
        name
        for schema in schemas
        for question in schema.questions
        for name in ([question.name] if question.exclusive else question.concepts)
    ]
    # An exclusive group that was only partly set has columns for those of its values.
    columns = list(dict.fromkeys([*names, *(name for row in rows.values() for name in row.overrides)]))
    # Without the byte order mark, Excel doesn't read the file as UTF-8.
    with atomic_file(table) as staged, staged.open("w", encoding="utf-8-sig", newline="") as file:
        file.write(_line(["path", "label", *columns]))
        for path, decision in rows.items():
            checked = {} if decision.none_of_these else decision.overrides
            file.write(_line([path, decision.label, *map(checked.get, columns)]))


def summary(table: Path, rows: Collection[Decision]) -> str:
    kinds = {
        "with a class": sum(row.label is not None for row in rows),
        "of none of the classes": sum(row.none_of_these for row in rows),
        "with checked concepts but no class": sum(not row.settles_class for row in rows),
    }
    counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
    return f"{table} lists these images: {counts or 'none'}."


def _line(cells: Iterable[str | float | None]) -> str:
    return ",".join(map(_cell, cells)) + "\r\n"


def _cell(value: str | float | None) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return {0.0: "false", 1.0: "true"}.get(value, str(value))
    safe = guard_formula(value)
    return '"' + safe.replace('"', '""') + '"' if _NEEDS_QUOTES.search(safe) else safe
