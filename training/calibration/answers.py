"""`gcbm calibrate --answers`: what people said of images whose class is known."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.errors import DataError, SettingsError, did_you_mean, quoted
from gcbm_serve.inference.weighing import Weigher
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.records.trust import Weighing
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables import open_table, roles
from gcbm_serve.tables.cells import Names
from gcbm_serve.tables.concept_columns import ConceptColumns
from gcbm_serve.tables.override_table import concept_positions
from training.calibration.weighing import learn_errors

_FEW = 20


def with_answers(model: ModelDescription, source: Path) -> Weighing:
    """The model's weighing, with how people err learned from the table at `source`."""
    if not model.weighs:
        raise SettingsError("This model can't weigh answers, so it has no use for --answers.")
    said = [(label, override) for label, override in _in_table(source, model) if (override >= 0).any()]
    if not said:
        raise DataError(f"No row of {source} has both a class and an answer about a concept.")
    classes = Names(model.classes)
    named = [(classes.find(label), override) for label, override in said]
    known = [(model.classes.index(name), override) for name, override in named if name]
    if strange := [label for label, _ in said if classes.find(label) is None]:
        cause = f"the model has no class {quoted(strange[0])}.{did_you_mean(strange[0], model.classes)}"
        if not known:
            raise DataError(f"{source}: {cause}")
        notice(f"{source}: left out {len(strange):,} of {len(said):,} rows. For one, {cause}")
    if len(known) < _FEW:
        notice(f"Answers about {len(known)} images say little, so the reliabilities stay near their average.")
    labels, overrides = map(np.array, zip(*known, strict=True))
    return learn_errors(model, model.weighing, overrides, labels)


def reliabilities(model: ModelDescription) -> dict[str, float] | None:
    """For each question, the chance that an answer is sound. None until that is learned from answers."""
    if not model.weighing.descriptions:
        return None
    errors = Weigher(model, model.weighing, 1).error_rates(np.array(1 - model.weighing.reliability))
    return {question.name: float(1 - error) for question, error in zip(model.questions, errors, strict=True)}


def _in_table(file: Path, model: ModelDescription) -> Iterator[tuple[str, Floats]]:
    """The class and the overrides of each row that has a class. No image is read, so no path is needed."""
    columns = ConceptColumns(model)
    with open_table(file) as table:
        label = table.find_column([n for n in roles.ANY_LABEL if not columns.find(n)])
        if label is None:
            raise DataError(f"{table.name} has no column for each image's true class. Name one 'label'.")
        positions = concept_positions(table, None, label, columns)
        for row in table:
            with table.errors_at(row):
                cells = (columns.overrides(name, row.cells[at]) for name, at in positions.items())
                override = parse_overrides(
                    {name: value for cell in cells for name, value in cell.items()}, model
                )
            if row.cells[label]:
                yield row.cells[label], override
