"""Reading `--add`: tables of corrections, as the console saves them."""

from dataclasses import replace
from itertools import repeat
from pathlib import Path

import numpy as np

from gcbm_serve.errors import DataError
from gcbm_serve.tables import clean_path, open_table, roles
from gcbm_serve.tables.cells import Names, fold, is_unknown
from gcbm_serve.tables.concept_columns import ConceptColumns
from gcbm_serve.tables.points import POINTS_COLUMN, parse_points_cell
from training.data.reading.column_kinds import is_bookkeeping
from training.data.reading.concept_labels import read_concept_labels
from training.data.reading.image_files import paths_in_data
from training.data.reading.sheet import Column, Sheet
from training.data.records.dataset import AddedLabel
from training.data.records.listing import Entry, Listing, Request


def read_corrections(file: Path, data: Listing, request: Request) -> dict[str, AddedLabel]:
    """Each row by its place, with its image and concepts named as `data` names them."""
    settings, sheet = request.settings, Sheet(str(file), request.findings)
    with open_table(file) as table:
        image = sheet.add(table)[table.image_column(Names(table.columns).find(settings.image_column or ""))]
    if not sheet.places:
        request.findings.warnings.append(f"{file} holds no corrections.")
    if _column(sheet, "reviewer") and max(image.counts().values(), default=0) > 1:
        raise DataError(f"{file} has a row for each reviewer of an image. Write it without --each-reviewer.")
    as_concept = ConceptColumns(data.schema).find  # A concept may have a name such as "category".
    usual = [name for name in (*roles.LABEL, *roles.LIKELY_LABEL) if as_concept(name) is None]
    label, group = _column(sheet, settings.label_column, *usual), _column(sheet, settings.group_by)
    pointed = _column(sheet, POINTS_COLUMN)
    others = [c for c in sheet.without(settings.ignore_columns) if c not in (image, label, group, pointed)]
    concepts = read_concept_labels(sheet, others, replace(request, schema=data.schema), complete=False)
    sheet.reject(image, {"": "the image's path is blank."})
    entries = list(map(Entry, sheet.places, map(clean_path, image), repeat("")))
    paths = paths_in_data(entries, file.parent, data, request)
    labels, groups = label or repeat(None), map(fold, group) if group else repeat("")
    filled = _has_a_check(sheet, image, label, group)
    corrections = {}
    for place, path, name, relation, row, any_filled, cell in zip(
        sheet.places, paths, labels, groups, concepts.values, filled, pointed or repeat(""), strict=False
    ):
        checked = {data.schema.concepts[k]: row[k] for k in np.flatnonzero(~np.isnan(row))}
        try:
            points = parse_points_cell(cell)
        except DataError as error:
            request.findings.reject(place, str(error))
            continue
        corrections[place] = AddedLabel(
            path=path,
            # Beside a checked concept, a blank class is an unchecked one. Alone, it is none of the classes.
            label=None if (checked or any_filled) and not name else name,
            concepts=checked,
            points=points,
            group=relation,
        )
    return corrections


def _has_a_check(sheet: Sheet, *no_concepts: Column | None) -> list[bool]:
    """Whether each row says anything of a concept, even of one that the data lacks or ignores."""
    filled = np.zeros(len(sheet.places), bool)
    for name, column in sheet.columns.items():
        if column not in no_concepts and not is_bookkeeping(name) and fold(name) not in roles.SPLIT:
            filled |= ~np.array([is_unknown(cell) for cell in column.distinct])[column.codes]
    return list(filled)


def _column(sheet: Sheet, *names: str | None) -> Column | None:
    """The first of `names` that the sheet has."""
    columns = Names(sheet.columns)
    return next((sheet.columns[found] for name in names if name and (found := columns.find(name))), None)
