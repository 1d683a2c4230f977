"""The store's tables, and the one door through which a store of an earlier release comes in."""

import json
import sqlite3
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from gcbm_serve.errors import ArtifactError

_APPLICATION_ID = int.from_bytes(b"gcbm", "big")
_JSON_COLUMNS = ("overrides", "points", "settles", "before", "after")
_STEPS = (
    [
        f"PRAGMA application_id = {_APPLICATION_ID}",
        "CREATE TABLE models (model_id TEXT PRIMARY KEY, concept_schema TEXT NOT NULL)",
        "CREATE TABLE images (sha256 TEXT PRIMARY KEY, suffix TEXT NOT NULL, content BLOB NOT NULL)",
        """CREATE TABLE corrections (
            id INTEGER PRIMARY KEY,
            request_id TEXT UNIQUE,
            time TEXT NOT NULL,
            image_sha256 TEXT NOT NULL,
            path TEXT,
            location TEXT,
            model_id TEXT NOT NULL REFERENCES models,
            reviewer TEXT,
            label TEXT,
            none_of_these INTEGER NOT NULL,
            overrides TEXT NOT NULL,
            before TEXT NOT NULL,
            after TEXT NOT NULL
        )""",
        "CREATE INDEX corrections_by_image ON corrections (image_sha256)",
    ],
    [
        "ALTER TABLE corrections ADD COLUMN settles TEXT",
        "CREATE TABLE dismissals (id INTEGER PRIMARY KEY, time TEXT NOT NULL, path TEXT NOT NULL, "
        "location TEXT NOT NULL, reviewer TEXT, dismissed INTEGER NOT NULL)",
    ],
    ["ALTER TABLE corrections ADD COLUMN points TEXT NOT NULL DEFAULT '{}'"],
)
"""What makes each format from the one before. A new format is one more step, which leaves `images` alone."""

FORMAT_VERSION = len(_STEPS)


def upgrade(database: sqlite3.Connection, version: int) -> None:
    """Bring a store of format `version` to today's. An empty database has format 0."""
    # The version is always written, since a read-only file fails only then.
    _run(database, [*chain(*_STEPS[version:]), f"PRAGMA user_version = {FORMAT_VERSION}"])


def copy_upgraded(copy: sqlite3.Connection, uri: str, version: int) -> None:
    """Fill `copy` with the store at `uri`, in today's format. An earlier release may still be writing it.

    The images are too large to copy. Without a table of that name, queries find the store's own.
    """
    _run(copy, [*chain(*_STEPS[:version]), "DROP TABLE images"])
    tables = copy.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    copy.execute("ATTACH ? AS stored", [uri])
    _run(copy, ["BEGIN", *(f"INSERT INTO {name} SELECT * FROM stored.{name}" for (name,) in tables)])
    upgrade(copy, version)
    copy.commit()


def format_version(database: sqlite3.Connection, file: Path) -> int:
    """A file that is foreign, or of a later release, is refused."""
    query = "SELECT * FROM pragma_application_id, pragma_user_version"
    application, version = database.execute(query).fetchone()
    if application != _APPLICATION_ID:
        raise ArtifactError(f"{file} is not a feedback store of gcbm. Name another file.")
    if version > FORMAT_VERSION:
        raise ArtifactError(
            f"The feedback store {file} has format {version}, which is newer than this release reads "
            f"({FORMAT_VERSION}). Upgrade gcbm-serve."
        )
    return int(version)


def as_row(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {name: json.dumps(fields[name], ensure_ascii=False) for name in _JSON_COLUMNS}


def as_fields(row: sqlite3.Row) -> dict[str, Any]:
    """A row that was written in format 1 has no `settles`: there, a decision replaced everybody's."""
    fields: dict[str, Any] = dict(row) | {"settles": row["settles"] or "{}"}
    decoded = {name: json.loads(fields[name]) for name in _JSON_COLUMNS if name in fields}
    return fields | decoded | {"revision": row["id"], "replaces_all": row["settles"] is None}


def _run(database: sqlite3.Connection, statements: Iterable[str]) -> None:
    for statement in statements:
        database.execute(statement)
