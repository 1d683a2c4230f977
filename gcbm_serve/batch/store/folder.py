"""The folder in which a job keeps everything: the output itself, or `NAME.job` beside a single file.

part-00000000.parquet         the rows, `part_rows` in each
_SUCCESS                      the `Completion`
_job/job.json                 the `JobRecord`
_job/inputs/00000000.parquet  the `Item` behind each row of that part
_job/pieces/                  the rows of the part that is being filled
_job/carried.sqlite           earlier answers, while --incremental is at work
_job/lease/                   in a remote store, the `Lease` of the job that is running
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from gcbm_serve.batch.inputs.items import Item, from_table
from gcbm_serve.batch.inputs.places import Place, is_url
from gcbm_serve.batch.store.lease import Lease, OutputTaken
from gcbm_serve.batch.store.record import FORMAT_VERSION, Completion, JobRecord
from gcbm_serve.errors import ArtifactError, OutputError, first_line
from gcbm_serve.records.record import Record
from gcbm_serve.system.storage import StrPath, remove_staged

FORMATS = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}

_PART = re.compile(r"part-(\d{8})\.parquet")

Stored = TypeVar("Stored", bound=Record)


class JobFolder:
    def __init__(self, out: StrPath) -> None:
        self.output = replace(Place.of(out), guard=lambda: self._lease.check())
        is_folder = os.fspath(out).endswith("/") or self.output.is_folder()
        self.format = None if is_folder else FORMATS.get(PurePosixPath(self.output.name).suffix.lower())
        """That of the single file, or None if the output is this folder."""
        self.place = self.output.parent / f"{self.output.name}.job" if self.format else self.output
        self.marker = self.place / "_SUCCESS"
        self.private = self.place / "_job"  # Parquet readers pass over names that start with "_".
        self.index = self.private / "job.json"
        self.inputs = self.private / "inputs"
        self.pieces = self.private / "pieces"
        self.carried = self.private / "carried.sqlite"
        self._lease: Lease = Lease(replace(self.private / "lease", guard=None), str(self.output))

    def part(self, number: int) -> Place:
        return self.place / f"part-{number:08}.parquet"

    def inputs_of(self, number: int) -> Place:
        return self.inputs / f"{number:08}.parquet"

    def part_numbers(self) -> set[int]:
        return {int(match[1]) for name in self.place.names() if (match := _PART.fullmatch(name))}

    def record(self) -> JobRecord | None:
        return _read(self.index, JobRecord) if self.index.is_file() else None

    def completion(self, record: JobRecord) -> Completion | None:
        """None unless the job is finished and has all its parts."""
        if self.marker.is_file() and self.part_numbers() >= set(range(record.parts)):
            with suppress(ArtifactError):
                return _read(self.marker, Completion)
        return None

    def items(self, record: JobRecord, start: int = 0) -> Iterator[Item]:
        return chain.from_iterable(map(from_table, read_from(self.inputs_of, record, start)))

    def count_parts(self) -> int:
        return _count_sound(self.part)

    def count_inputs(self) -> int:
        return _count_sound(self.inputs_of)

    def clear(self) -> None:
        """Remove the rows from the last to the first, so that at every moment the rest is a sound job."""
        self.marker.remove()
        self.pieces.empty()
        for number in sorted(self.part_numbers(), reverse=True):
            self.part(number).remove()
        self.inputs.empty()

    def relative(self, place: Place) -> str:
        """How the record names `place`, so that a project's folder can be moved as a whole."""
        if not (place.is_local and self.place.is_local):
            return place.url
        with suppress(ValueError):  # On another drive.
            path = os.path.relpath(Path(place.path).resolve(), Path(self.place.path).resolve())
            return f"./{Path(path).as_posix()}"
        return place.url

    def resolve(self, name: str) -> str:
        """The reverse of `relative`."""
        if is_url(name) or not name.startswith("./"):
            return name
        return os.path.normpath(Path(self.place.path).resolve() / name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other jobs out. In a store, every write and removal first checks that they still are."""
        if not self.place.is_local:
            with self._lease.held():
                yield
            return
        private = Path(self.private.path)
        created = [folder for folder in (private, *private.parents) if not folder.exists()]
        lock = FileLock(private / "lock", timeout=0)
        with self.output.explained("write", OutputError):
            private.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout as error:
                raise OutputTaken.by_running_job(str(self.output)) from error
        try:
            for folder in (self.place, self.private, self.inputs, self.pieces):
                remove_staged(Path(folder.path))
            if self.format:
                remove_staged(Path(self.output.parent.path), self.output.name)
            yield
        finally:
            if created and not self.index.is_file():  # A job that never began leaves nothing behind.
                with suppress(OSError):
                    Path(lock.lock_file).unlink()
                    for folder_path in created:
                        folder_path.rmdir()
            lock.release()


def read_table(place: Place, columns: Sequence[str] | None = None) -> pa.Table:
    try:
        return pq.ParquetFile(pa.BufferReader(place.read())).read(columns, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(place, error) from error


def read_from(
    numbered: Callable[[int], Place], record: JobRecord, start: int = 0, columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """A job's parts or inputs, from the row `start` on."""
    first, skipped = divmod(start, record.part_rows)
    for number in range(first, record.parts):
        yield read_table(numbered(number), columns).slice(skipped if number == first else 0)


def read_if_sound(place: Place) -> pa.Table | None:
    """None if it is torn, as the last thing written may be in a store whose uploads are not atomic."""
    try:
        return read_table(place)
    except ArtifactError:
        return None


def write_table(place: Place, table: pa.Table) -> None:
    with place.writing() as staged, staged.open("wb") as file:
        pq.write_table(table, file, use_dictionary=text_columns(table.schema))


def text_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if field.type == pa.string()]


def write_record(place: Place, record: Record) -> None:
    place.write(f"{json.dumps(record.model_dump(), indent=1)}\n".encode())


def _count_sound(numbered: Callable[[int], Place]) -> int:
    """How many of the numbered files there are, from 0 on and without a gap."""
    names = numbered(0).parent.names()
    found = next(number for number in count() if numbered(number).name not in names)
    return found - 1 if found and read_if_sound(numbered(found - 1)) is None else found


def _read(place: Place, kind: type[Stored]) -> Stored:
    data = place.read()
    try:
        fields = json.loads(data)
        version = fields.get("format_version", FORMAT_VERSION)
        if version <= FORMAT_VERSION:
            return kind.model_validate(fields)
    except (ValueError, TypeError, AttributeError) as error:
        raise _damaged(place, error) from error
    raise ArtifactError(
        f"{place} has format {version}, which is newer than this release reads ({FORMAT_VERSION}). "
        "Upgrade gcbm-serve."
    )


def _damaged(place: Place, error: Exception) -> ArtifactError:
    return ArtifactError(f"{place} is damaged ({first_line(error)}). Delete it, and run its job again.")
