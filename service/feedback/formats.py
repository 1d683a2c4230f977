"""The store's tables, and the one door through which a store of an earlier release comes in."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

from gcbm_serve.errors import ArtifactError
from service.feedback import queries
from service.feedback.case import Case, Save
from service.feedback.decisions import entries_of

_APPLICATION_ID = int.from_bytes(b"gcbm", "big")

Step = str | Callable[[sqlite3.Connection], None]


def _annotate(database: sqlite3.Connection) -> None:
    """Up to format 3, each save was a reviewer's whole say."""
    models = dict(database.execute("SELECT id, model_id FROM corrections").fetchall())
    schemas, by_image = queries.schemas(database), defaultdict(list)
    for decision in queries.decisions(database):
        by_image[decision.image_sha256].append(decision)
    for sha256, decisions in sorted(by_image.items(), key=lambda item: item[1][-1].revision):
        case = Case(sha256, 0, [], [])
        for one in decisions:
            entries = list(entries_of(one, case, schemas[models[one.revision]]))
            queries.insert_entries(database, one.revision, entries)
            case = case.after(Save(one.revision, one.reviewer, one.path, one.location), entries)
        queries.keep_outcome(database, case)


_STEPS: tuple[list[Step], ...] = (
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
    [
        "ALTER TABLE corrections ADD COLUMN region TEXT NOT NULL DEFAULT 'null'",
        "ALTER TABLE corrections ADD COLUMN subject INTEGER NOT NULL DEFAULT 0",
        'ALTER TABLE corrections ADD COLUMN "group" TEXT',
        "ALTER TABLE dismissals ADD COLUMN job TEXT",
        """CREATE TABLE annotations (
            id INTEGER PRIMARY KEY,
            correction INTEGER NOT NULL REFERENCES corrections,
            key TEXT NOT NULL UNIQUE,
            kind TEXT NOT NULL,
            topic TEXT NOT NULL,
            value TEXT NOT NULL,
            seen INTEGER NOT NULL
        )""",
        "CREATE INDEX annotations_by_correction ON annotations (correction)",
        "CREATE TABLE names (unnamed TEXT PRIMARY KEY, name TEXT NOT NULL, time TEXT NOT NULL)",
        """CREATE TABLE outcomes (
            change INTEGER, image_sha256 TEXT, subject INTEGER, path TEXT, location TEXT, region TEXT,
            "group" TEXT, status INTEGER, consensus TEXT, classified TEXT,
            UNIQUE (image_sha256, subject, path, location)
        )""",
        "CREATE INDEX outcomes_by_change ON outcomes (change)",
        "CREATE TABLE hashes (location TEXT PRIMARY KEY, stamp TEXT NOT NULL, sha256 TEXT NOT NULL)",
        _annotate,
    ],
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


def _run(database: sqlite3.Connection, steps: Iterable[Step]) -> None:
    for step in steps:
        if isinstance(step, str):
            database.execute(step)
        else:
            step(database)
