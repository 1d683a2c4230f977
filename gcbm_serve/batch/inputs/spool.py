"""Lists that may be longer than memory, kept in SQLite's temporary files."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from gcbm_serve.batch.inputs.items import Item
from gcbm_serve.errors import OutputError, first_line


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
        self._select = f"SELECT location, fields FROM {name} ORDER BY {'location' if sort else 'rowid'}"
        database.execute(f"CREATE TABLE {name} (location BLOB, fields TEXT)")
        rows = ((item.location, json.dumps([item.path, *item[2:]])) for item in items)
        self._length = database.executemany(f"INSERT INTO {name} VALUES (?, ?)", rows).rowcount

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Item]:
        for location, fields in self._database.execute(self._select):
            path, *others = json.loads(fields)
            yield Item(path, location, *others)
