"""Reading `--add`: tables of corrections, as the console saves them."""

from dataclasses import replace
from itertools import repeat
from pathlib import Path

import numpy as np

from gcbm_serve.errors import DataError, ImageError
from gcbm_serve.images.decoding import image_size
from gcbm_serve.images.regions import in_fractions, parse_box, pixel_box
from gcbm_serve.records.boxes import SAME_SUBJECT, Box
from gcbm_serve.system.storage import sha256_if_any
from gcbm_serve.tables import clean_path, open_table, roles
from gcbm_serve.tables.cells import Names, fold
from gcbm_serve.tables.concept_columns import ConceptColumns
from gcbm_serve.tables.file_finder import is_file
from gcbm_serve.tables.override_table import (
    NONE_OF_THESE,
    OWN_COLUMNS,
    about_bare_rows,
    answers_table,
    refuse_stray_classes,
)
from gcbm_serve.tables.points import parse_points_cell
from training.data.reading.concept_labels import read_concept_labels
from training.data.reading.image_files import paths_in_data
from training.data.reading.sheet import Sheet
from training.data.records.dataset import AddedLabel
from training.data.records.findings import count, some
from training.data.records.listing import Entry, Listing, Request
from training.data.records.regions import Regions
from training.settings.data import DataSettings


def read_corrections(file: Path, data: Listing, request: Request) -> dict[str, AddedLabel]:
    """Each row by its origin, with its image and concepts named as `data` names them."""
    file = answers_table(file)
    settings, sheet = request.settings, Sheet(str(file), request.findings)
    with open_table(file) as table:
        image = sheet.add(table)[
            table.image_column(Names(table.columns).find("".join(settings.image_column[:1])))
        ]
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
    pointed, hashed, boxed, grouped = map(sheet.columns.get, OWN_COLUMNS)
    label, cluster = sheet.find(settings.label_column, *usual), sheet.find(settings.group_by) or grouped
    roi = [column for column in map(sheet.find, settings.roi) if column]
    jobs = (image, label, cluster, pointed, hashed, boxed, grouped, *roi)
    others = [column for column in sheet.without(settings.ignore_columns) if column not in jobs]
    concepts = read_concept_labels(sheet, others, replace(request, schema=schema), complete=False)
    if label is None:
        refuse_stray_classes(table, ConceptColumns(schema), Names(data.classes))
    sheet.reject(image, {"": "the image's path is blank."})
    entries = list(map(Entry, sheet.origins, map(clean_path, image), repeat("")))
    paths = paths_in_data(entries, file.parent, data, request)
    labels, clusters, cells, hashes, boxes = (
        list(column or [""] * len(entries)) for column in (label, cluster, pointed, hashed, boxed)
    )
    regions = list(zip(*roi, strict=True)) if len(roi) == len(settings.roi) > 0 else [()] * len(entries)
    filled = np.any(
        [column.parsed(bool, bool) for column in sheet.columns.values() if column is not image], axis=0
    )
    filled = np.broadcast_to(filled, len(entries))
    corrections, bare, replaced, classes = {}, 0, [], Names(data.classes)
    for row, (origin, path) in enumerate(zip(sheet.origins, paths, strict=True)):
        values = concepts.values[row]
        checked = {schema.concepts[k]: values[k] for k in np.flatnonzero(~np.isnan(values))}
        if not (checked or labels[row] or cells[row]):
            bare += not filled[row]
            continue
        if hashes[row] and sha256_if_any(data.root / path) not in (None, hashes[row].lower()):
            replaced.append(path)
            continue
        is_of_none = fold(labels[row]) == NONE_OF_THESE and not classes.find(labels[row])
        try:
            region = _as_in_data(regions[row], file.parent, data)
            if boxes[row] and settings.roi and not region:
                region = _cells_for(parse_box(boxes[row]), path, data, settings)
            corrections[origin] = AddedLabel(
                path=path,
                label="" if is_of_none else labels[row] or None,
                concepts=checked,
                points=parse_points_cell(cells[row]),
                group=fold(clusters[row]),
                region=region,
                sha256=hashes[row].lower() or None,
            )
        except (DataError, ImageError) as error:
            request.findings.reject(origin, str(error))
    if bare:
        request.warn(about_bare_rows(str(file), bare))
    if replaced:
        request.warn(
            f"Left out the corrections of {count(len(replaced), 'image')} in {file}, as other pictures now "
            f"have their names: {some(replaced, 3)}"
        )
    return corrections


def _cells_for(box: Box, path: str, data: Listing, settings: DataSettings) -> tuple[str, ...]:
    """A `box` in fractions, as the data gives regions: that of its own row, if one overlaps it enough."""
    regions = Regions(data.root, data.columns, settings.roi, settings.box_format)
    if len(rows := [row for row, entry in enumerate(data.entries) if entry.path == path]) > 1:
        size = image_size(data.root / path, upright=True)
        overlaps = {row: box.overlap(in_fractions(pixel_box(regions[row], size), size)) for row in rows}
        if overlaps[best := max(rows, key=overlaps.__getitem__)] >= SAME_SUBJECT:
            return regions.cells[best]
    return regions.columns.cells_of(box)


def _as_in_data(region: tuple[str, ...], folder: Path, data: Listing) -> tuple[str, ...]:
    """A mask's path starts from the table's folder."""
    if len(region) == 1 and is_file(folder, mask := clean_path(region[0])):
        return (data.name_of(folder / mask),)
    return region if any(region) else ()
