"""What a run does with its output: start a job, resume it, update it, or find it finished."""

from collections.abc import Iterable
from enum import Enum, auto
from itertools import islice

from gcbm_serve.batch.inputs.items import Item, batched, to_table
from gcbm_serve.batch.store.destination import check_unedited
from gcbm_serve.batch.store.folder import JobFolder, write_record, write_table
from gcbm_serve.batch.store.record import JobRecord
from gcbm_serve.errors import OutputError

_MOST_PART_ROWS = 8192
_MOST_PART_BYTES = 32 << 20  # A part is held in memory until it is full.


class Step(Enum):
    START = auto()
    RESUME = auto()
    UPDATE = auto()
    NONE = auto()


def next_step(
    folder: JobFolder, stored: JobRecord | None, wanted: JobRecord, *, incremental: bool, force: bool
) -> Step:
    """Refuses to mix the rows of two jobs. With `force`, an unfinished job that fits still resumes."""
    if stored is None:
        return Step.START
    completion = folder.completion(stored)
    other_inputs = _other_inputs(stored, wanted)
    other_settings = _other_settings(stored, wanted)
    if cause := other_settings or (not incremental and other_inputs):
        if force:
            return Step.START
        advice = "" if other_settings else "Add --incremental to score only what differs. "
        raise OutputError(
            f"{folder.output} holds a job with {cause}. {advice}"
            "To start anew, choose another --out or add --force."
        )
    if completion is None:
        return Step.UPDATE if other_inputs else Step.RESUME
    if force and not incremental:
        return Step.START
    if not force:
        check_unedited(folder, completion)
    if other_inputs or (incremental and completion.failed):
        return Step.UPDATE
    return Step.RESUME if folder.format and folder.output.size() != completion.merged_size else Step.NONE


def part_rows(row_bytes: int) -> int:
    """A power of two, as the backends' batch sizes are."""
    fitting = max(64, _MOST_PART_BYTES // row_bytes)
    return min(_MOST_PART_ROWS, 1 << (fitting.bit_length() - 1))


def write_plan(folder: JobFolder, record: JobRecord, items: Iterable[Item]) -> None:
    """Store the record, then the items, but for those that a run of the same job has stored."""
    stored = folder.count_inputs()
    if not stored:
        write_record(folder.index, record)
    for number, batch in islice(enumerate(batched(items, record.part_rows)), stored, None):
        write_table(folder.inputs_of(number), to_table(batch))


def _other_settings(stored: JobRecord, wanted: JobRecord) -> str | None:
    if stored.model_id != wanted.model_id:
        return f"another model ({stored.model_id}, not {wanted.model_id})"
    if stored.bundle_digest != wanted.bundle_digest:
        return "another bundle of this model (its graphs or its calibration differ)"
    if stored.top_k != wanted.top_k:
        return f"--top-k {stored.top_k}"
    if stored.keep_state != wanted.keep_state:
        return "--keep-state" if stored.keep_state else "no --keep-state"
    return None


def _other_inputs(stored: JobRecord, wanted: JobRecord) -> str | None:
    if (stored.root, stored.input_digest) != (wanted.root, wanted.input_digest):
        return "another input (files or rows were added, changed, moved or removed)"
    if stored.overrides_digest != wanted.overrides_digest:
        return "other overrides"
    return None
