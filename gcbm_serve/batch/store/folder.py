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
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from pydantic import ValidationError

from gcbm_serve.batch.inputs.items import Item, from_table
from gcbm_serve.batch.inputs.paths import FsPath
from gcbm_serve.batch.store.lease import Lease, OutputTaken
from gcbm_serve.batch.store.record import FORMAT_VERSION, Completion, JobRecord
from gcbm_serve.batch.store.upgrades import upgrade, upgrade_inputs
from gcbm_serve.errors import ArtifactError, OutputError, first_line
from gcbm_serve.records.record import Record
from gcbm_serve.system.storage import StrPath, remove_staged

FORMATS = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}


@dataclass(frozen=True)
class NumberedTables:
    """A job's rows, or its items: `part_rows` of them in each Parquet file."""

    directory: FsPath
    prefix: str = ""

    def __getitem__(self, number: int) -> FsPath:
        return self.directory / f"{self.prefix}{number:08}.parquet"

    def numbers(self) -> set[int]:
        pattern = re.compile(rf"{self.prefix}(\d{{8}})\.parquet")
        return {int(match[1]) for match in map(pattern.fullmatch, self.directory.names()) if match}

    def count(self) -> int:
        """How many sound files there are, from 0 on and without a gap."""
        numbers = self.numbers()
        found = next(number for number in count() if number not in numbers)
        return found - 1 if found and read_if_sound(self[found - 1]) is None else found

    def read(
        self, record: JobRecord, start: int = 0, columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """From the row `start` on."""
        first, skipped = divmod(start, record.part_rows)
        for number in range(first, record.parts):
            yield read_table(self[number], columns).slice(skipped if number == first else 0)

    def clear(self) -> None:
        """From the last to the first, so that at every moment the rest is sound."""
        for number in sorted(self.numbers(), reverse=True):
            self[number].remove()


class JobFolder:
    def __init__(self, out: StrPath) -> None:
        self.output = replace(FsPath.of(out), guard=lambda: self._lease.check())
        is_folder = os.fspath(out).endswith("/") or self.output.is_folder()
        self.format = None if is_folder else FORMATS.get(PurePosixPath(self.output.name).suffix.lower())
        """That of the single file, or None if the output is this folder."""
        self.directory = self.output.parent / f"{self.output.name}.job" if self.format else self.output
        self.marker = self.directory / "_SUCCESS"
        self.private = self.directory / "_job"  # Parquet readers pass over names that start with "_".
        self.index = self.private / "job.json"
        self.parts = NumberedTables(self.directory, "part-")
        self.inputs = NumberedTables(self.private / "inputs")
        self.pieces = self.private / "pieces"
        self.carried = self.private / "carried.sqlite"
        self._lease: Lease = Lease(replace(self.private / "lease", guard=None), str(self.output))

    def record(self) -> JobRecord | None:
        if not self.index.is_file():
            return None
        text = self.index.read()
        try:
            fields = json.loads(text)
            if fields["format_version"] <= FORMAT_VERSION:
                return JobRecord.model_validate(upgrade(fields))
        except (ValueError, TypeError, KeyError) as error:
            raise _damaged(self.index, error) from error
        raise ArtifactError(
            f"{self.index} has format {fields['format_version']}, which is newer than this release reads "
            f"({FORMAT_VERSION}). Upgrade gcbm-serve."
        )

    def completion(self, record: JobRecord) -> Completion | None:
        """None unless the job is finished and has all its parts."""
        if self.marker.is_file() and self.parts.numbers() >= set(range(record.parts)):
            with suppress(ValidationError):
                return Completion.model_validate_json(self.marker.read())
        return None

    def items(self, record: JobRecord, start: int = 0) -> Iterator[Item]:
        return chain.from_iterable(map(items_in, self.inputs.read(record, start)))

    def clear(self) -> None:
        self.marker.remove()
        self.pieces.empty()
        self.parts.clear()
        self.inputs.clear()

    def relative(self, other: FsPath) -> str:
        """How the record names `other`, so that a project's folder can be moved as a whole."""
        if other.is_local and self.directory.is_local:
            with suppress(ValueError):  # On another drive.
                path = os.path.relpath(Path(other.path).resolve(), Path(self.directory.path).resolve())
                return f"./{Path(path).as_posix()}"
        return other.url

    def resolve(self, name: str) -> str:
        """The reverse of `relative`."""
        if not name.startswith("./"):
            return name
        return os.path.normpath(Path(self.directory.path).resolve() / name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other jobs out. In a store, every write and removal first checks that they still are."""
        if not self.directory.is_local:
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
            for folder in (self.directory, self.private, self.inputs.directory, self.pieces):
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


def read_table(path: FsPath, columns: Sequence[str] | None = None) -> pa.Table:
    try:
        return pq.ParquetFile(pa.BufferReader(path.read())).read(columns, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(path, error) from error


def items_in(inputs: pa.Table) -> Iterator[Item]:
    return from_table(upgrade_inputs(inputs))


def read_if_sound(path: FsPath) -> pa.Table | None:
    """None if it is torn, as the last thing written may be in a store whose uploads are not atomic."""
    try:
        return read_table(path)
    except ArtifactError:
        return None


def write_table(path: FsPath, table: pa.Table) -> None:
    with path.writing() as staged, staged.open("wb") as file:
        pq.write_table(table, file, use_dictionary=text_columns(table.schema))


def text_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if field.type == pa.string()]


def write_record(path: FsPath, record: Record) -> None:
    path.write(f"{json.dumps(record.model_dump(), indent=1)}\n".encode())


def _damaged(path: FsPath, error: Exception) -> ArtifactError:
    return ArtifactError(f"{path} is damaged ({first_line(error)}). Delete it, and run its job again.")
