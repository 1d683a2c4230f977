"""`--overrides`: which row of the table is for which image."""

import hashlib
import json
import os
import posixpath
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from gcbm_serve.batch.execution.earlier_answers import overlaid
from gcbm_serve.batch.inputs.items import Item, printable
from gcbm_serve.batch.inputs.paths import FsPath, is_url
from gcbm_serve.batch.inputs.reading import ImageReader
from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.errors import DataError, ImageError, quoted
from gcbm_serve.system.storage import StrPath
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables import clean_path, read_override_table
from gcbm_serve.tables.override_table import answers_table

# How a row's path fits an image. Only a row's best kind of fit counts.
_AS_SHOWN, _FROM_TABLE, _ENDING = range(3)

_TABLES = """
    CREATE TABLE given (
        number INTEGER PRIMARY KEY, path TEXT, whole TEXT, overrides TEXT, decision TEXT, reviewer TEXT,
        sha256 TEXT
    );
    CREATE INDEX given_path ON given (path);
    CREATE INDEX given_whole ON given (whole);
    CREATE INDEX given_sha256 ON given (sha256);
    CREATE TABLE fits (number INTEGER, position INTEGER, whole TEXT, kind INTEGER, roi TEXT);
    CREATE INDEX fits_number ON fits (number, kind);
    CREATE INDEX fits_position ON fits (position);
"""


class Corrections:
    def __init__(self, source: StrPath, model: ModelDescription, database: sqlite3.Connection) -> None:
        self._table, self._model, self._database = FsPath.of(source), model, database
        if self._table.is_local:
            self._table = FsPath.of(answers_table(Path(self._table.path)))
        self._real_folder = lru_cache(maxsize=1024)(os.path.realpath)
        database.executescript(_TABLES)
        with self._table.explained("read"):
            file = self._table.open()
        with file:
            rows = (
                (
                    number,
                    _key(path),
                    self._whole(self._table.parent, path),
                    _json(overrides),
                    decision,
                    reviewer,
                    sha256 and sha256.lower(),
                )
                for number, path, overrides, decision, reviewer, sha256 in read_override_table(
                    file, model, str(self._table), model.classes
                )
                if overrides or decision is not None
            )
            self._length = database.executemany(
                "INSERT INTO given VALUES (?, ?, ?, ?, ?, ?, ?)", rows
            ).rowcount

    def answers(self) -> Iterator[tuple[str | None, ...]]:
        """Each row's path, overrides, decision and reviewer, whatever the table's order."""
        yield from self._database.execute(
            "SELECT path, overrides, decision, reviewer FROM given ORDER BY 1, 4"
        )

    def applied(self, items: Iterable[Item], root: FsPath) -> Iterator[Item]:
        """Match the rows now, and give the `items` in a second pass, with these answers over their own."""
        self._database.executemany("INSERT INTO fits VALUES (?, ?, ?, ?, ?)", self._fits(items, root))
        if self._one("SELECT 1 FROM given WHERE sha256 NOT NULL") and not self._one("SELECT 1 FROM fits"):
            self._database.executemany("INSERT INTO fits VALUES (?, ?, ?, ?, ?)", self._copies(items, root))
        self._database.execute(
            "DELETE FROM fits WHERE kind > (SELECT min(kind) FROM fits AS own WHERE own.number = fits.number)"
        )
        self._refuse_doubt()
        self._report_unused()
        query = (
            "SELECT max(overrides), max(decision), max(reviewer) FILTER (WHERE overrides IS NOT NULL) "
            "FROM fits JOIN given USING (number) WHERE position = ?"
        )
        return (self._answered(item, *self._one(query, position)) for position, item in enumerate(items))

    def _answered(
        self, item: Item, overrides: str | None, decision: str | None, reviewer: str | None
    ) -> Item:
        if overrides:
            both = _json(overlaid(item.overrides, overrides, self._model))
            if item.overrides and both != _json(overlaid(None, overrides, self._model)):
                reviewer = min(
                    reviewer, item.reviewer, key=lambda one: self._model.track_record(one).reliability
                )
            item = item._replace(overrides=both, reviewer=reviewer)
        return item if decision is None else item._replace(decision=decision)

    def _fits(self, items: Iterable[Item], root: FsPath) -> Iterator[tuple[int, int, str, int, str | None]]:
        read = ImageReader(root)
        for position, item in enumerate(items):
            shown, whole = _key(item.path), self._whole(root, item.path)
            names = _key(posixpath.normpath(_joined(root, item.path))).split("/")
            spellings = [shown, *("/".join(names[start:]) for start in range(len(names)))]
            marks = ", ".join("?" * len(spellings))
            query = f"SELECT number, path, whole, sha256 FROM given WHERE whole = ? OR path IN ({marks})"
            for number, path, its_whole, sha256 in self._database.execute(query, [whole, *spellings]):
                if sha256 and _sha256(read, item) not in (None, sha256):
                    continue
                kind = _AS_SHOWN if path == shown else _FROM_TABLE if its_whole == whole else _ENDING
                yield number, position, whole, kind, item.roi

    def _copies(self, items: Iterable[Item], root: FsPath) -> Iterator[tuple[int, int, str, int, str | None]]:
        """For a table whose paths are all of another place, such as that of `gcbm feedback`."""
        read = ImageReader(root)
        for position, item in enumerate(items):
            query, sha256 = "SELECT number, path FROM given WHERE sha256 = ?", _sha256(read, item)
            for number, path in self._database.execute(query, [sha256]):
                yield number, position, path, _AS_SHOWN, item.roi

    def _whole(self, folder: FsPath, path: str) -> str:
        """One name for an image, through whichever linked folders it is reached."""
        whole = _joined(folder, path)
        if is_url(whole):
            return _key(posixpath.normpath(whole))
        parent, name = posixpath.split(whole)
        return _key(posixpath.join(self._real_folder(parent), name))

    def _refuse_doubt(self) -> None:
        if found := self._one(
            "SELECT number, path, min(fits.whole), max(fits.whole) FROM fits JOIN given USING (number) "
            "GROUP BY number HAVING min(fits.whole) != max(fits.whole)"
        ):
            number, path, one, other = found
            raise DataError(
                f"{self._table}, row {number}: {quoted(path)} could be {one} or {other}. "
                "Give more of its path."
            )
        if found := self._one(
            "SELECT number, path FROM fits JOIN given USING (number) "
            "GROUP BY number HAVING min(roi) != max(roi)"
        ):
            raise DataError(
                f"{self._table}, row {found[0]}: {quoted(found[1])} has several regions, and this could be "
                "for any of them. Score the region that is meant in a job of its own."
            )
        for column, kind in (("overrides", "overrides"), ("decision", "classes")):
            if found := self._one(
                "SELECT min(number), max(number), fits.whole FROM fits JOIN given USING (number) "
                f"GROUP BY position HAVING min({column}) != max({column})"
            ):
                first, last, image = found
                raise DataError(f"{self._table}: rows {first} and {last} give {image} different {kind}.")

    def _report_unused(self) -> None:
        count, number, path = self._one(
            "SELECT count(*), min(number), path FROM given WHERE number NOT IN (SELECT number FROM fits)"
        )
        if not self._length:
            notice(f"{self._table} sets no concept and no class, so no answer is corrected.")
        if count and count == self._length:
            raise DataError(
                f"No row of {self._table} names an image of this job, as it now is. "
                f"The first is {quoted(path)}."
            )
        if count:
            notice(
                f"{self._table}: rows left out, as they name no image of this job, or one that was replaced: "
                f"{count:,}. The first is row {number}, {quoted(path)}."
            )

    def _one(self, query: str, *values: object) -> tuple[Any, ...]:
        return self._database.execute(query, values).fetchone() or ()


def _sha256(read: ImageReader, item: Item) -> str | None:
    """A job of kept states may have no images."""
    try:
        return hashlib.sha256(read(item)).hexdigest()
    except ImageError:
        return None


def _json(overrides: dict[str, float | str]) -> str | None:
    return json.dumps(overrides, ensure_ascii=False, sort_keys=True) if overrides else None


def _key(path: str) -> str:
    """macOS and a spreadsheet may spell one name's accents in two ways."""
    return unicodedata.normalize("NFC", clean_path(printable(path)))


def _joined(folder: FsPath, path: str) -> str:
    path = clean_path(path)
    is_whole = is_url(path) or os.path.isabs(path)  # noqa: PTH117 - called for every image
    return path if is_whole else f"{folder.url}/{path}"
