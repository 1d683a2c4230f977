"""One input of a job, which becomes one row."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

import pyarrow as pa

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
    """Where the image starts, if the file is a tar shard."""
    size: int | None = None
    compressed: bool = False
    """Whether that shard is."""
    fault: str | None = None
    """Why there is no image, if the listing already shows that."""
    cells: Sequence[str] = ()
    """The input table's other columns."""
    overrides: str | None = None
    """As JSON."""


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
        "overrides": pa.string(),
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
    """The SHA-256 of items, or of any values that JSON can spell."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(_JSON.encode(value).encode())
    return digest.hexdigest()


def batched(values: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(values)
    while batch := list(islice(remaining, size)):
        yield batch
