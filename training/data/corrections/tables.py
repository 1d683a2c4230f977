"""Reading `--add`: tables of corrections, as the console saves them."""

from dataclasses import replace
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import DataError
from gcbm_serve.tables import clean_path, open_table, roles
from gcbm_serve.tables.cells import Names, fold, is_unknown
from gcbm_serve.tables.concept_columns import ConceptColumns
from gcbm_serve.tables.file_finder import is_file
from gcbm_serve.tables.override_table import refuse_stray_classes
from gcbm_serve.tables.points import POINTS_COLUMN, parse_points_cell
from training.data.reading.column_kinds import is_bookkeeping
from training.data.reading.concept_labels import read_concept_labels
from training.data.reading.image_files import paths_in_data
from training.data.reading.sheet import Column, Sheet
from training.data.records.dataset import AddedLabel
from training.data.records.listing import Entry, Listing, Request


def read_corrections(file: Path, data: Listing, request: Request) -> dict[str, AddedLabel]:
    """Each row by its origin, with its image and concepts named as `data` names them."""
    settings, sheet = request.settings, Sheet(str(file), request.findings)
    with open_table(file) as table:
        image = sheet.add(table)[table.image_column(Names(table.columns).find(settings.image_column or ""))]
    if not sheet.origins:
        request.warn(f"{file} holds no corrections.")
    if sheet.find("reviewer") and max(image.counts().values(), default=0) > 1:
        raise DataError(
            f"{file} has a row for each reviewer of an image. "
            "Write it again with gcbm feedback, without --each-reviewer."
        )
    schema = data.labels.schema
    as_concept = ConceptColumns(schema).find  # A concept may have a name such as "category".
    usual = [name for name in roles.ANY_LABEL if as_concept(name) is None]
    label, cluster = sheet.find(settings.label_column, *usual), sheet.find(settings.group_by)
    pointed = sheet.find(POINTS_COLUMN)
    roi = [column for column in map(sheet.find, settings.roi) if column]
    jobs = (image, label, cluster, pointed, *roi)
    others = [column for column in sheet.without(settings.ignore_columns) if column not in jobs]
    concepts = read_concept_labels(sheet, others, replace(request, schema=schema), complete=False)
    if label is None:
        refuse_stray_classes(table, ConceptColumns(schema), Names(data.classes))
    sheet.reject(image, {"": "the image's path is blank."})
    entries = list(map(Entry, sheet.origins, map(clean_path, image), repeat("")))
    paths = paths_in_data(entries, file.parent, data, request)
    filled = _has_a_check(sheet, image, label, cluster, *roi)
    labels, clusters, cells = (list(column or [None] * len(entries)) for column in (label, cluster, pointed))
    regions = list(zip(*roi, strict=True)) if len(roi) == len(settings.roi) > 0 else [()] * len(entries)
    corrections = {}
    for row, (origin, path) in enumerate(zip(sheet.origins, paths, strict=True)):
        values = concepts.values[row]
        checked = {schema.concepts[k]: values[k] for k in np.flatnonzero(~np.isnan(values))}
        try:
            corrections[origin] = AddedLabel(
                path=path,
                # Beside a checked concept, a blank class is unchecked. Alone, it is none of the classes.
                label=None if (checked or filled[row]) and not labels[row] else labels[row],
                concepts=checked,
                points=parse_points_cell(cells[row] or ""),
                group=fold(clusters[row] or ""),
                region=_as_in_data(regions[row], file.parent, data),
            )
        except DataError as error:
            request.findings.reject(origin, str(error))
    return corrections


def _as_in_data(region: tuple[str, ...], folder: Path, data: Listing) -> tuple[str, ...]:
    """A mask's path starts from the table's folder."""
    if len(region) == 1 and is_file(folder, mask := clean_path(region[0])):
        return (data.name_of(folder / mask),)
    return region if any(region) else ()


def _has_a_check(sheet: Sheet, *no_concepts: Column | None) -> NDArray[np.bool_]:
    """Whether each row says anything of a concept, even of one that the data lacks or ignores."""
    filled = np.zeros(len(sheet.origins), bool)
    for name, column in sheet.columns.items():
        if column not in no_concepts and not is_bookkeeping(name) and column.folded not in roles.SPLIT:
            filled |= ~column.parsed(is_unknown, bool)
    return filled
