"""One input of a job, which becomes one row, and lists of them that may be longer than memory."""

import hashlib
import json
import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import NamedTuple, TypeVar

import pyarrow as pa

from gcbm_serve.errors import OutputError, first_line

T = TypeVar("T")

_JSON = json.JSONEncoder(sort_keys=True, default=bytes.hex)


class Item(NamedTuple):
    path: str
    """As the output shows it."""
    location: bytes
    """The file: a path from the job's root, an absolute one or a URL. Not every file name is Unicode."""
    stamp: str = ""
    """It changes when the file does."""
    offset: int | None = None
    """Where the image starts, if the file is a shard."""
    size: int | None = None
    compressed: bool = False
    """Whether that shard is."""
    fault: str | None = None
    """Why there is no image, if the listing already shows that."""
    cells: Sequence[str] = ()
    """The input table's other columns."""
    overrides: str | None = None
    """As JSON."""
    decision: str | None = None
    """A reviewer's class, or "" for none of the classes."""
    roi: str | None = None
    """A box, or a mask's file as `location` names one."""
    roi_stamp: str | None = None
    reviewer: str | None = None
    """Who gave the overrides. If several did, the least reliable."""

    def identity(self) -> Sequence[object]:
        """What the digest of an input takes. From `decision` on, a field counts only with a region."""
        return self[:-4] if self.roi is None else self[:-1]


SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "location": pa.binary(),
        "stamp": pa.string(),
        "offset": pa.int64(),
        "size": pa.int64(),
        "compressed": pa.bool_(),
        "fault": pa.string(),
        "cells": pa.list_(pa.string()),
        **dict.fromkeys(("overrides", "decision", "roi", "roi_stamp", "reviewer"), pa.string()),
    }
)


def to_table(items: Sequence[Item]) -> pa.Table:
    return pa.table(dict(zip(Item._fields, zip(*items, strict=True), strict=True)), SCHEMA)


def from_table(table: pa.Table) -> Iterator[Item]:
    for batch in table.to_batches(max_chunksize=256):
        yield from map(Item, *(batch[name].to_pylist() for name in Item._fields))


def printable(text: str) -> str:
    """`text` as valid Unicode. A byte that isn't UTF-8 is spelled out, as in `caf\\xe9.jpg`."""
    if text.isascii():
        return text
    try:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:  # Half a surrogate pair, which JSON can spell.
        return text.encode(errors="backslashreplace").decode()


def digest_of(values: Iterable[object]) -> str:
    """The SHA-256 of any values that JSON can spell."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(_JSON.encode(value).encode())
    return digest.hexdigest()


def batched(values: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(values)
    while batch := list(islice(remaining, size)):
        yield batch


@contextmanager
def scratch_database() -> Iterator[sqlite3.Connection]:
    """A database whose file has no name, so that not even a killed job leaves it behind."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.execute("PRAGMA journal_mode = OFF")
            yield database
    except sqlite3.OperationalError as error:
        raise OutputError(
            f"Can't write a temporary file: {first_line(error)}. Set TMPDIR to a folder with room."
        ) from error


class Spool:
    """Items that can be gone through again and again: in their own order, or sorted by location."""

    def __init__(
        self, database: sqlite3.Connection, name: str, items: Iterable[Item], *, sort: bool = False
    ) -> None:
        self._database = database
        self._select = f"SELECT fields FROM {name} ORDER BY {'location' if sort else 'rowid'}"
        database.execute(f"CREATE TABLE {name} (location BLOB, fields BLOB)")
        rows = ((item.location, pickle.dumps(tuple(item))) for item in items)
        self._length = database.executemany(f"INSERT INTO {name} VALUES (?, ?)", rows).rowcount

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Item]:
        return (Item._make(pickle.loads(fields)) for (fields,) in self._database.execute(self._select))
