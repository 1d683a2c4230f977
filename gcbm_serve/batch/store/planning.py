"""What a run may do with its output: start a job, resume it, update it, or find it finished."""

from collections.abc import Iterable
from enum import Enum, auto
from itertools import islice
from pathlib import Path, PurePosixPath

from gcbm_serve.batch.inputs.items import Item, batched, to_table
from gcbm_serve.batch.inputs.paths import FsPath
from gcbm_serve.batch.store.folder import FORMATS, JobFolder, write_record, write_table
from gcbm_serve.batch.store.record import Completion, JobRecord
from gcbm_serve.errors import OutputError
from gcbm_serve.options.runtime import ScoreOptions

_MOST_PART_ROWS = 8192
_MOST_PART_BYTES = 32 << 20  # A part is held in memory until it is full.


class Step(Enum):
    START = auto()
    RESUME = auto()
    UPDATE = auto()
    NONE = auto()


def check_output(folder: JobFolder, options: ScoreOptions) -> None:
    """Refuse to write over anything but an earlier job or, with `force`, a file that isn't being read."""
    output, suffix = folder.output, PurePosixPath(folder.output.name).suffix
    if (
        not folder.format
        and suffix[1:].isalpha()
        and not (str(options.out).endswith("/") or output.is_folder())
    ):
        raise OutputError(
            f"Can't write {suffix} files. End --out with {', '.join(FORMATS)}, or with / for a folder."
        )
    if any(_same(output, FsPath.of(source)) for source in (options.input, options.overrides) if source):
        raise OutputError(f"{output} is read by this job, so it can't be its output. Choose another --out.")
    if folder.directory.is_file():
        raise OutputError(f"Can't write the folder {folder.directory}: it is a file.")
    names = folder.directory.names() - {".DS_Store"}
    if names and folder.private.name not in names:
        raise OutputError(f"{folder.directory} holds other files. Choose a new or empty folder.")
    is_ours = folder.index.is_file() or folder.carried.is_file()
    if folder.format and output.is_file() and not (is_ours or options.force):
        raise OutputError(f"{output} already exists. Choose another name, or replace it with --force.")


def check_unedited(folder: JobFolder, completion: Completion) -> None:
    """Someone may have worked on the single file since. Its job knows nothing of that."""
    if folder.format and folder.output.size() not in (None, completion.merged_size):
        raise OutputError(
            f"{folder.output} has been changed since its job wrote it. "
            "Give it another name, or delete it, and the job's command will write it again."
        )


def _same(one: FsPath, other: FsPath) -> bool:
    if one.is_local and other.is_local:
        return Path(one.path).resolve() == Path(other.path).resolve()
    return (one.fs, one.path) == (other.fs, other.path)


def next_step(folder: JobFolder, stored: JobRecord | None, wanted: JobRecord, options: ScoreOptions) -> Step:
    """Refuses to mix the rows of two jobs. With `force`, an unfinished job that fits still resumes."""
    if stored is None:
        return Step.START
    completion, incremental, force = folder.completion(stored), options.incremental, options.force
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
    stored = folder.inputs.count()
    if not stored:
        write_record(folder.index, record)
    for number, batch in islice(enumerate(batched(items, record.part_rows)), stored, None):
        write_table(folder.inputs[number], to_table(batch))


def _other_settings(stored: JobRecord, wanted: JobRecord) -> str | None:
    if stored.model_id != wanted.model_id:
        return f"another model ({stored.model_id}, not {wanted.model_id})"
    if stored.bundle_digest != wanted.bundle_digest:
        return "another bundle of this model (its precision or its calibration differ)"
    if stored.top_k != wanted.top_k:
        return f"--top-k {stored.top_k}"
    if stored.cases != wanted.cases:
        return "other cases"
    if stored.similar != wanted.similar:
        return f"--similar {stored.similar}"
    if stored.keep_state != wanted.keep_state:
        return "--keep-state" if stored.keep_state else "no --keep-state"
    return None


def _other_inputs(stored: JobRecord, wanted: JobRecord) -> str | None:
    if (stored.root, stored.input_digest) != (wanted.root, wanted.input_digest):
        return "another input (files, rows or regions were added, changed, moved or removed)"
    if stored.overrides_digest != wanted.overrides_digest:
        return "other overrides"
    if stored.trust != wanted.trust:
        return f"--trust {stored.trust}"
    if stored.weighing_digest != wanted.weighing_digest:
        return "overrides that were weighed otherwise (by an earlier release, or before a calibration)"
    return None
