"""Reading `--add-class`: a table of classes with their concepts, and perhaps a few images of each."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gcbm_serve.bundle.manifest import ModelFacts
from gcbm_serve.errors import DataError, quoted
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables import Table, clean_path, open_table, roles
from gcbm_serve.tables.cells import Names, fold, tidy
from gcbm_serve.tables.concept_columns import ConceptColumns
from gcbm_serve.tables.override_table import NONE_OF_THESE, concept_positions


class Description(NamedTuple):
    name: str
    concepts: Floats
    """`[K]`: how often each is present. NaN where the table doesn't say."""
    images: list[Path]
    states: Floats | None = None
    """Of the images, once they are read."""


def read_descriptions(file: Path, model: ModelFacts) -> list[Description]:
    """A class may have several rows. Those of the model's own classes are passed over."""
    columns, known, spelling = ConceptColumns(model), Names(model.classes), dict[str, str]()
    said, images, passed = defaultdict(list), defaultdict(list), []
    with open_table(file) as table:
        label, image = _class_column(table, columns), table.find_column(roles.IMAGE)
        positions = concept_positions(table, label if image is None else image, label, columns)
        for row in table:
            with table.errors_at(row):
                if fold(cell := row.cells[label]) in ("", NONE_OF_THESE):
                    raise DataError("it names no class.")
                if known.find(cell):
                    passed.append(f"{table.origin(row)}: the model has the class {quoted(cell)} already.")
                    continue
                name = spelling.setdefault(fold(cell), tidy(cell))
                cells = {key: row.cells[at] for key, at in positions.items()}
                said[name].append(_concepts(cells, columns, model))
                if image is not None and row.cells[image]:
                    images[name].append(_found(clean_path(row.cells[image]), file.parent))
                if np.isnan(said[name][-1]).all() and not images[name]:
                    raise DataError(f"{quoted(name)} has neither a concept nor an image.")
    if not said:
        raise DataError(passed[0] if passed else f"{file} has a header but no rows.")
    if passed:
        notice(f"Rows passed over, as the model has their classes: {len(passed):,}.")
    means = {name: np.ma.masked_invalid(rows).mean(0).filled(np.nan) for name, rows in said.items()}
    return [Description(name, mean, images[name]) for name, mean in means.items()]


def _class_column(table: Table, columns: ConceptColumns) -> int:
    names = [name for name in (*roles.ANY_LABEL, "name") if not columns.find(name)]
    if (position := table.find_column(names)) is None:
        raise DataError(f"{table.name} needs a column 'class' with the new names, beside those of concepts.")
    return position


def _concepts(cells: dict[str, str], columns: ConceptColumns, model: ModelFacts) -> Floats:
    """As in training, a cell that names some of a group's values says that the others are absent."""
    try:
        given = {key: columns.overrides(key, cell) for key, cell in cells.items()}
    except DataError as error:
        raise DataError(
            f"{error} For a value that the model has not learned, leave the cell blank."
        ) from error
    row = parse_overrides({name: value for one in given.values() for name, value in one.items()}, model)
    for group in model.groups:
        if given.get(group.name):
            row[model.positions(group)] = row[model.positions(group)].clip(min=0)
    return np.where(row < 0, np.float32("nan"), row)


def _found(path: str, folder: Path) -> Path:
    if not (file := next((base / path for base in (folder, Path.cwd()) if (base / path).is_file()), None)):
        raise DataError(f"there is no file {folder / path}.")
    return file
