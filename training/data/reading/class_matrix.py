"""Concepts that are given once for each class."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gcbm_serve.errors import DataError, did_you_mean, quoted
from gcbm_serve.tables import open_table, roles
from gcbm_serve.tables.cells import Names
from training.data.reading.concept_labels import read_concept_labels
from training.data.reading.sheet import Sheet
from training.data.records.findings import Findings, some_quoted
from training.data.records.listing import Listing, Request


def with_class_concepts(listing: Listing, path: Path, request: Request) -> Listing:
    """Give each image its class's row of the matrix at `path`, in place of any labels of its own."""
    known = Names(listing.classes)

    def classes_among(cells: Iterable[str]) -> int:
        return sum(known.find(cell) is not None for cell in cells)

    sheet = Sheet(str(path), Findings())
    with open_table(path) as table:
        columns = sheet.add(table)
    key = max(columns, key=lambda column: classes_among(column.distinct))
    if classes_among(sheet.columns) > classes_among(key.distinct):
        raise DataError(f"{path} has the classes as its columns. Transpose it: one row for each class.")
    row_of: dict[str, int] = {}
    for row, cell in enumerate(key):
        if (label := known.find(cell)) and row_of.setdefault(label, row) != row:
            sheet.findings.reject(sheet.origins[row], f"the class {quoted(label)} is listed twice.")
    # Another column for the class, such as its name beside its number, would give the answer away.
    others = sheet.without([*request.settings.ignore_columns, *roles.LABEL])
    others = sheet.chosen([column for column in others if column is not key], request.settings)
    matrix = read_concept_labels(sheet, others, request)
    if sheet.findings.bad_rows or not sheet.origins:
        raise DataError("\n".join(sheet.findings.listed_bad_rows()) or f"{path} has a header but no rows.")
    if missing := [label for label in listing.classes if label not in row_of]:
        hint = did_you_mean(missing[0], [cell for cell in key.distinct[1:] if known.find(cell) is None])
        raise DataError(f"{path} has no row for the class {some_quoted(missing)}.{hint}")
    if undrawn := [cell for cell in key.distinct[1:] if not known.find(cell)]:
        request.note(
            f"Left out, as they have no image: {some_quoted(undrawn)}. To add those classes from their "
            f"description after training: gcbm edit RUN --add-class {path} --out NEW"
        )
    request.note(f"Concepts are given for each class by {path}")
    return replace(listing, concepts=matrix.take([row_of.get(entry.label, 0) for entry in listing.entries]))
