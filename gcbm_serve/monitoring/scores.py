"""The rates in a batch job's output, or in a table of some of its rows."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from gcbm_serve.backends.head import Head
from gcbm_serve.batch.execution.rows import concept_columns
from gcbm_serve.batch.store.folder import JobFolder
from gcbm_serve.batch.store.results import FinishedJob, open_job
from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.errors import DataError, GcbmError, ModelMismatchError, quoted
from gcbm_serve.records.contract import HEAD_FILE, Array
from gcbm_serve.records.rates import Rate, Tally
from gcbm_serve.records.state import decode_state
from gcbm_serve.system.storage import StrPath
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables import Row, Table, open_table
from gcbm_serve.tables.cells import Names, is_unknown, parse_number

_ROWS_AT_ONCE = 4096


class _OwnAnswers:
    """Counts what the model itself said. A person's corrections are no drift."""

    def __init__(self, model: ModelDescription, head: Path) -> None:
        self.tally, self.unknown = Tally(model.classes, model.concepts), 0
        self._model, self._head = model, cache(partial(Head, head)) if head.is_file() else None

    def add(self, rows: Array, corrected: Mapping[int, str | None]) -> None:
        """`rows` have a class's position, the novelty and the concepts. `corrected` has any states."""
        model = self._model
        for at, token in corrected.items():
            if token and self._head:
                own = self._head()(decode_state(token, model.model_id, model.state_size)[None])
                rows[at, 0], rows[at, 2:] = model.decide(own.class_logits)[0], own.concept_probs[0]
            else:
                rows[at, 0] = rows[at, 2:] = np.nan
                self.unknown += 1
        self.tally.add(rows[:, 0], rows[:, 2:], rows[:, 1])


def rates_in_scores(model: ModelDescription, home: Path, scores: StrPath) -> tuple[Rate, ...]:
    """Rows that failed are left out. `home` is the model's folder."""
    folder, counted = JobFolder(scores), _OwnAnswers(model, home / HEAD_FILE)
    if folder.output.is_folder() or _is_as_written(folder):
        _count_job(open_job(scores), model, counted)
    else:
        place = folder.output
        with place.explained("read"), place.open() as file, open_table(file, str(scores)) as table:
            _count_table(table, model, counted)
    if counted.unknown:
        notice(
            f"{counted.unknown:,} rows were corrected, so only their novelty counts. A bundle can tell the "
            "model's own answers for them from the states of gcbm score --keep-state."
        )
    return counted.tally.rates()


def scorer_of(scores: StrPath) -> str:
    """The `model_id` of a job. Blank for anything else."""
    with suppress(GcbmError):
        if record := JobFolder(scores).record():
            return record.model_id
    return ""


def _is_as_written(folder: JobFolder) -> bool:
    """Whether the job's parts, which are far quicker to read, still hold what its single file does."""
    record = folder.record() if folder.format else None
    completion = folder.completion(record) if record else None
    return completion is not None and completion.merged_size == folder.output.size()


def _count_job(job: FinishedJob, model: ModelDescription, counted: _OwnAnswers) -> None:
    _check_model(job.record.model_id, model, str(job.folder.output))
    concepts, positions = concept_columns(model, job.record.top_k), _positions(model)
    for part in job.tables(["label", "novelty", *concepts, "overrides", *["state"] * job.record.keep_state]):
        rows = part.filter(pc.is_valid(part["label"]))
        labels = [positions[label] for label in rows["label"].to_pylist()]
        corrected = (at for at, given in enumerate(rows["overrides"].to_pylist()) if _corrects(given))
        counted.add(
            np.column_stack([labels, *(rows[name].to_numpy() for name in ("novelty", *concepts))]),
            {at: rows["state"][at].as_py() if job.record.keep_state else None for at in corrected},
        )


def _count_table(table: Table, model: ModelDescription, counted: _OwnAnswers) -> None:
    answers = _answers(table, model)
    overrides, state = (table.find_column([name]) for name in ("overrides", "state"))
    while some := list(islice(answers, _ROWS_AT_ONCE)):
        corrected = {
            at: None if state is None else row.cells[state]
            for at, (row, _) in enumerate(some)
            if overrides is not None and _corrects(row.cells[overrides])
        }
        counted.add(np.array([numbers for _, numbers in some]), corrected)


def _corrects(overrides: str | None) -> bool:
    return overrides not in (None, "", "{}")


def _answers(table: Table, model: ModelDescription) -> Iterator[tuple[Row, list[float]]]:
    """Each row, with its class's position, its novelty and its concepts' probabilities."""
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
            yield row, [positions[name], *(_number(table, row, at) for at in numbers)]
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
