"""The rates in a batch job's output, or in a table of some of its rows."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow.compute as pc

from gcbm_serve.batch.execution.rows import concept_columns
from gcbm_serve.batch.store.folder import JobFolder
from gcbm_serve.batch.store.results import FinishedJob, open_job
from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.errors import DataError, ModelMismatchError, quoted
from gcbm_serve.records.rates import Rate, Tally
from gcbm_serve.system.storage import StrPath
from gcbm_serve.tables import Row, Table, open_table
from gcbm_serve.tables.cells import Names, is_unknown, parse_number

_ROWS_AT_ONCE = 4096


def rates_in_scores(model: ModelDescription, scores: StrPath) -> tuple[Rate, ...]:
    """Rows that failed are left out. One that was scored with overrides counts as corrected."""
    folder, tally = JobFolder(scores), Tally(model.classes, model.concepts)
    if folder.output.is_folder() or _is_as_written(folder):
        _count_job(open_job(scores), model, tally)
    else:
        place = folder.output
        with place.explained("read"), place.open() as file, open_table(file, str(scores)) as table:
            _count_table(table, model, tally)
    return tally.rates()


def _is_as_written(folder: JobFolder) -> bool:
    """Whether the job's parts, which are far quicker to read, still hold what its single file does."""
    record = folder.record() if folder.format else None
    completion = folder.completion(record) if record else None
    return completion is not None and completion.merged_size == folder.output.size()


def _count_job(job: FinishedJob, model: ModelDescription, tally: Tally) -> None:
    _check_model(job.record.model_id, model, str(job.folder.output))
    concepts, positions = concept_columns(model, job.record.top_k), _positions(model)
    for part in job.tables(["label", "novelty", *concepts]):
        rows = part.filter(pc.is_valid(part["label"]))
        tally.add(
            [positions[label] for label in rows["label"].to_pylist()],
            np.column_stack([rows[name].to_numpy() for name in concepts]),
            rows["novelty"].to_numpy(),
        )


def _count_table(table: Table, model: ModelDescription, tally: Tally) -> None:
    answers = _answers(table, model)
    while rows := list(islice(answers, _ROWS_AT_ONCE)):
        block = np.array(rows)
        tally.add(block[:, 0], block[:, 2:], block[:, 1])


def _answers(table: Table, model: ModelDescription) -> Iterator[list[float]]:
    """Each row's class position, novelty and concept probabilities."""
    top_k = sum(f"class_{rank}_probability" in table.columns for rank in range(1, len(table.columns)))
    label = table.column("label")
    model_id = table.find_column(["model id"])
    numbers = [table.column(name) for name in ("novelty", *concept_columns(model, top_k))]
    classes, positions = Names(model.classes), _positions(model)
    for row in table:
        name = classes.find(row.cells[label])
        if model_id is not None and row.cells[model_id]:
            _check_model(row.cells[model_id], model, table.origin(row))
        if name is not None:
            yield [positions[name], *(_number(table, row, at) for at in numbers)]
        elif not is_unknown(row.cells[label]):
            raise DataError(f"{table.origin(row)}: the model has no class {quoted(row.cells[label])}.")


def _number(table: Table, row: Row, at: int) -> float:
    number = parse_number(row.cells[at])
    if number is None and not is_unknown(row.cells[at]):
        raise DataError(f"{table.origin(row)}: {table.columns[at]} is {quoted(row.cells[at])}, not a number.")
    return math.nan if number is None else number


def _positions(model: ModelDescription) -> dict[str, int]:
    return {name: position for position, name in enumerate(model.classes)}


def _check_model(model_id: str, model: ModelDescription, place: str) -> None:
    if model_id != model.model_id:
        raise ModelMismatchError(f"{place} was scored by another model ({model_id}, not {model.model_id}).")
