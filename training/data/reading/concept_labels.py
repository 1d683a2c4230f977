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
    labels = ConceptLabels.unknown(schema, len(sheet.origins))
    known, exclusive = ConceptColumns(schema), {group.name for group in schema.groups if group.exclusive}
    for column in columns:
        if name := known.find(column.name):
            members = (name,) if name in schema.index else schema.group_by_name[name].concepts
            # An exclusive group is completed last, so that two columns that clash are found.
            given, causes = _parse_cells(column, name, members, known, complete and name not in exclusive)
            positions = [schema.index[member] for member in members]
            labels.values[:, positions] = np.where(np.isnan(given), labels.values[:, positions], given)
            sheet.reject(column, causes)
            if causes and request.schema is None and name in schema.index and SEPARATOR not in name:
                request.note(
                    f"Took {quoted(name)} for yes/no or probabilities. If it is not, name it in "
                    "--category-columns or --ignore-columns. --unknown names a word that means not labelled."
                )
    _settle_exclusive_groups(labels, sheet)
    if unused := [column for column in columns if not known.find(column.name)]:
        request.note(f"Left out, as the model has no such concept: {some(unused)}")
    return labels


def _parse_cells(
    column: Column, name: str, members: Sequence[str], known: ConceptColumns, complete: bool
) -> tuple[NDArray[np.float32], dict[str, str]]:
    """What each row says of `members`, and for the cells that make no sense, why."""
    meanings = np.full((len(column.distinct), len(members)), np.nan, np.float32)
    causes = {}
    signed = name in members and is_signed(column.counts())
    for meaning, cell in zip(meanings, column.distinct, strict=True):
        try:
            said = known.overrides(name, "0" if signed and parse_number(cell) == -1 else cell)
        except DataError as error:
            causes[cell] = str(error)
            continue
        if said and complete:
            meaning[:] = 0
        for key, value in said.items():
            concept, probability = (key + SEPARATOR + value, 1) if isinstance(value, str) else (key, value)
            meaning[members.index(concept)] = probability
    return meanings[column.codes], causes


def _settle_exclusive_groups(labels: ConceptLabels, sheet: Sheet) -> None:
    """Where one value of an exclusive group is surely present, the others are absent."""
    for group in labels.schema.groups:
        if group.exclusive:
            positions = labels.schema.positions(group)
            values = labels.values[:, positions]
            settled = (values == 1).any(axis=1, keepdims=True)
            labels.values[:, positions] = np.where(settled, np.nan_to_num(values), values)
            for row in np.flatnonzero(np.nansum(values, axis=1) > ROUNDED_ONE):
                cause = f"{quoted(group.name)} has several values, but takes one."
                sheet.findings.reject(sheet.origins[row], cause)
