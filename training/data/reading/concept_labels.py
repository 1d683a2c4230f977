"""From a sheet's columns to the labels of concepts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.records.concepts import SEPARATOR
from gcbm_serve.tables.cells import fold, parse_number
from gcbm_serve.tables.concept_columns import ConceptColumns
from training.data.reading.column_kinds import infer_schema, is_signed
from training.data.reading.sheet import Column, Sheet
from training.data.records.findings import some
from training.data.records.listing import ConceptLabels, Request

ROUNDED_ONE = 1.02


def read_concept_labels(
    sheet: Sheet, columns: Sequence[Column], request: Request, *, complete: bool = True
) -> ConceptLabels:
    """The labels in `columns`, for the request's schema or for the one that they imply.

    If they are `complete`, a cell that names some of a group's values says that the others are absent.
    """
    schema, unknown = request.schema, set(map(fold, request.settings.unknown))
    if unknown:
        columns = [column.mapped(lambda cell: "" if fold(cell) in unknown else cell) for column in columns]
    if schema is None:
        schema, columns = infer_schema(columns, request)
    labels = ConceptLabels.unknown(schema, len(sheet.places))
    known = ConceptColumns(schema)
    unused = []
    for column in columns:
        name = known.find(column.name)
        if name is None:
            unused.append(quoted(column.name))
            continue
        members = (name,) if name in schema.index else schema.group_by_name[name].concepts
        meanings, causes = _parse_cells(column, name, members, known, complete)
        sheet.reject(column, causes)
        if causes and request.schema is None and name in schema.index and SEPARATOR not in name:
            request.findings.notes.append(
                f"Took {quoted(name)} for yes/no or probabilities. "
                "If it is not, name it in --category-columns or --ignore-columns. "
                "--unknown names a word that means not labelled."
            )
        positions, given = [schema.index[member] for member in members], meanings[column.codes]
        labels.values[:, positions] = np.where(np.isnan(given), labels.values[:, positions], given)
    _settle_exclusive_groups(labels, sheet)
    if unused:
        request.findings.notes.append(f"Left out, as the model has no such concept: {some(unused)}")
    return labels


def _parse_cells(
    column: Column, name: str, members: Sequence[str], known: ConceptColumns, complete: bool
) -> tuple[NDArray[np.float32], dict[str, str]]:
    """What each distinct cell says of `members`, and for those that make no sense, why."""
    meanings = np.full((len(column.distinct), len(members)), np.nan, np.float32)
    causes = {}
    signed = name in members and is_signed(column.counts())
    for code, cell in enumerate(column.distinct):
        try:
            value = known.parse(name, "0" if signed and parse_number(cell) == -1 else cell)
        except DataError as error:
            causes[cell] = str(error)
            continue
        if isinstance(value, list) and (complete or not value):
            meanings[code] = 0
        if isinstance(value, str | list):
            for one in [value] if isinstance(value, str) else value:
                meanings[code, members.index(name + SEPARATOR + one)] = 1
        elif value is not None:
            meanings[code] = value
    return meanings, causes


def _settle_exclusive_groups(labels: ConceptLabels, sheet: Sheet) -> None:
    """Where one value of an exclusive group is surely present, the others are absent."""
    for group in labels.schema.groups:
        if group.exclusive:
            positions = labels.schema.positions(group)
            values = labels.values[:, positions]
            settled = (values == 1).any(axis=1, keepdims=True)
            labels.values[:, positions] = np.where(settled, np.nan_to_num(values), values)
            for row in np.flatnonzero(np.nansum(values, axis=1) > ROUNDED_ONE):
                sheet.findings.reject(
                    sheet.places[row], f"{quoted(group.name)} has several values, but takes one."
                )
