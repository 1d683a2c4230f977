"""`--incremental`: the answers that a job had before its input changed."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from gcbm_serve.batch.inputs.items import Item, digest_of
from gcbm_serve.batch.inputs.paths import FsPath
from gcbm_serve.batch.store.folder import JobFolder
from gcbm_serve.batch.store.parts import Parts
from gcbm_serve.batch.store.record import JobRecord
from gcbm_serve.errors import OutputError

_TABLE = "CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, numbers BLOB, others TEXT)"


class Carried:
    """Answers by file, stamp and overrides. Without a `database`, there are none."""

    def __init__(self, database: sqlite3.Connection | None, record: JobRecord, schema: pa.Schema) -> None:
        self._database, self._schema = database, schema
        self._job = [record.bundle_digest, record.top_k, record.keep_state, record.root]
        self._weighing = [record.trust, record.weighing_digest]
        self._numbers = [field.name for field in schema if field.type == pa.float32()]
        self._others = pa.schema(field for field in schema if field.type != pa.float32())

    def __contains__(self, item: Item) -> bool:
        return self._find(item) is not None

    def answers(self, items: Sequence[Item]) -> tuple[list[int], pa.Table]:
        """The positions of the `items` that have an answer, and those answers."""
        found = {at: answer for at, item in enumerate(items) if (answer := self._find(item))}
        if not found:
            return [], self._schema.empty_table()
        numbers = np.stack([np.frombuffer(values, "<f4") for values, _ in found.values()])
        others = pa.Table.from_pylist([json.loads(text) for _, text in found.values()], self._others)
        columns = dict(zip(others.column_names, others.columns, strict=True))
        for name, values in zip(self._numbers, numbers.T, strict=True):
            columns[name] = pa.array(values, mask=np.isnan(values))
        return list(found), pa.table(columns, self._schema)

    def entries(
        self, items: Iterator[Item], tables: Iterable[pa.Table]
    ) -> Iterator[tuple[bytes, bytes, str]]:
        """What the database holds for these rows. Those that failed are left out, to be tried again."""
        for batch in (batch for table in tables for batch in table.to_batches(max_chunksize=512)):
            numbers = np.column_stack([batch[name].to_numpy(zero_copy_only=False) for name in self._numbers])
            # Only a job with overrides has their columns, which are blank in a row without any.
            others = batch.select([name for name in self._others.names if name in batch.column_names])
            errors = batch["error"].to_pylist()
            for error, values, rest in zip(errors, numbers, others.to_pylist(), strict=True):
                key = self._key(next(items))
                if error is None:
                    yield key, values.astype("<f4").tobytes(), json.dumps(rest)

    def _key(self, item: Item) -> bytes:
        image = item.location, item.stamp, item.offset, item.roi, item.roi_stamp
        said = item.overrides, item.overrides and [*self._weighing, item.reviewer], item.decision
        return bytes.fromhex(digest_of([[self._job, image, said]]))

    def _find(self, item: Item) -> tuple[bytes, str] | None:
        if self._database is None or item.fault:
            return None
        query = "SELECT numbers, others FROM answers WHERE key = ?"
        found: tuple[bytes, str] | None = self._database.execute(query, [self._key(item)]).fetchone()
        return found


def carry_over(folder: JobFolder, record: JobRecord, schema: pa.Schema) -> None:
    """Add the job's committed answers to those that it carries, so that its parts can be written anew."""
    entries = Carried(None, record, schema).entries(folder.items(record), Parts(folder, record).tables())
    with (
        open_carried(folder.carried) as earlier,
        folder.carried.writing() as staged,
        folder.carried.explained("write", OutputError),
        closing(sqlite3.connect(staged)) as database,
    ):
        database.execute("PRAGMA journal_mode = OFF")
        if earlier:
            earlier.backup(database)
        database.execute(_TABLE)
        database.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?, ?)", entries)
        database.commit()


@contextmanager
def open_carried(file: FsPath) -> Iterator[sqlite3.Connection | None]:
    """None if it is missing or damaged, which costs only the time to score those images again."""
    with ExitStack() as stack:
        database = None
        if file.is_file():
            path = Path(file.path)
            if not file.is_local:
                path = Path(stack.enter_context(TemporaryDirectory(prefix="gcbm-")), path.name)
                with file.explained("fetch"):
                    file.fs.get_file(file.path, str(path))
            with suppress(sqlite3.DatabaseError):
                opened = stack.enter_context(closing(sqlite3.connect(path)))
                if opened.execute("PRAGMA quick_check(answers)").fetchone() == ("ok",):
                    database = opened
        yield database
