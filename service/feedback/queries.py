"""Reading cases from an open store, and appending to them. The caller holds the transaction."""

import json
import re
import sqlite3
from collections.abc import Iterable, Mapping, Sized
from enum import IntEnum
from typing import Any, NamedTuple

from gcbm_serve.errors import quoted
from gcbm_serve.records.boxes import Box
from gcbm_serve.records.concepts import ConceptSchema
from service.feedback.annotation import CLASS, Annotation, Entry, subject_of
from service.feedback.case import Case, Save
from service.feedback.correction import Decision

_SHA256 = re.compile("[0-9a-f]{64}")
_JSON_COLUMNS = ("overrides", "points", "settles", "before", "after", "region")
_DECISION_COLUMNS = ", ".join(
    ["id", *(f'"{name}"' for name in Decision.model_fields.keys() - {"revision", "replaces_all"})]
)
"""Without the model's answers, which are long."""
_PRESENT_NAME = "coalesce((SELECT name FROM names WHERE unnamed = reviewer), reviewer)"


class Status(IntEnum):
    OPEN = 0
    CONFLICT = 1
    DECIDED = 2
    DISMISSED = 3


class Outcome(NamedTuple):
    """What a case has come to, at one of the places where it was saved. Blank is unknown.

    The store keeps these up with every save, so that a review opens without deriving them all.
    """

    change: int
    """The same for all of one case, and higher for one that changed later."""
    image_sha256: str
    subject: int
    path: str
    location: str
    region: str
    group: str
    status: int
    consensus: str
    """As JSON."""
    classified: str
    """The reviewers who have given a class of their own, as JSON."""


def cases(database: sqlite3.Connection, condition: str, *values: object) -> list[Case]:
    """Those whose saves meet the `condition`, in the order of their first."""
    saves: dict[tuple[str, int], list[Save]] = {}
    annotations: dict[tuple[str, int], list[Annotation]] = {}
    of_save = {}
    columns = f'image_sha256, subject, id, {_PRESENT_NAME}, path, location, region, "group"'
    for sha256, subject, revision, reviewer, path, location, region, group in database.execute(
        f"SELECT {columns} FROM corrections WHERE {condition} ORDER BY id", values
    ):
        saves.setdefault((sha256, subject), []).append(
            Save(revision, reviewer, path, location, _box(region), group)
        )
        of_save[revision] = annotations.setdefault((sha256, subject), []), reviewer
    query = (
        "SELECT correction, key, kind, topic, value, seen FROM annotations "
        f"WHERE correction IN (SELECT id FROM corrections WHERE {condition}) ORDER BY id"
    )
    for row in database.execute(query, values):
        own, reviewer = of_save[row["correction"]]
        fields = dict(row) | {"value": json.loads(row["value"]), "reviewer": reviewer}
        own.append(Annotation(**fields, revision=row["correction"]))
    if strange := [sha256 for sha256, _ in saves if not _SHA256.fullmatch(sha256)]:  # It may name a file.
        raise ValueError(f"an image has the hash {quoted(strange[0])}")
    return [Case(*key, own, annotations[key]) for key, own in saves.items()]


def case_at(database: sqlite3.Connection, image_sha256: str, region: Box | None) -> Case:
    query = "SELECT subject, region FROM corrections WHERE image_sha256 = ? ORDER BY id"
    earlier = [(subject, _box(box)) for subject, box in database.execute(query, [image_sha256])]
    return case_of(database, image_sha256, subject_of(region, earlier))


def case_of(database: sqlite3.Connection, image_sha256: str, subject: int) -> Case:
    found = cases(database, "image_sha256 = ? AND subject = ?", image_sha256, subject)
    return found[0] if found else Case(image_sha256, subject, [], [])


def present_name(database: sqlite3.Connection, reviewer: str | None) -> str | None:
    name: str | None = database.execute(
        f"SELECT {_PRESENT_NAME} FROM (SELECT ? AS reviewer)", [reviewer]
    ).fetchone()[0]
    return name


def decisions(database: sqlite3.Connection) -> list[Decision]:
    rows = database.execute(f"SELECT {_DECISION_COLUMNS} FROM corrections ORDER BY id")
    return [Decision.model_validate(as_fields(row)) for row in rows]


def outcomes(database: sqlite3.Connection, condition: str, *values: object) -> list[Outcome]:
    rows = database.execute(f"SELECT * FROM outcomes WHERE {condition} ORDER BY change", values)
    return list(map(Outcome._make, rows))


def schemas(database: sqlite3.Connection) -> dict[str, ConceptSchema]:
    """By `model_id`, the newest first."""
    rows = database.execute("SELECT model_id, concept_schema FROM models ORDER BY rowid DESC")
    return {model_id: ConceptSchema.model_validate_json(text) for model_id, text in rows}


def insert_save(database: sqlite3.Connection, fields: Mapping[str, Any]) -> int:
    row = dict(fields) | {name: json.dumps(fields[name], ensure_ascii=False) for name in _JSON_COLUMNS}
    columns = ", ".join(f'"{name}"' for name in row)
    insert = f"INSERT INTO corrections ({columns}) VALUES ({blanks(row)})"
    return database.execute(insert, [*row.values()]).lastrowid or 0


def insert_entries(database: sqlite3.Connection, revision: int, entries: Iterable[Entry]) -> None:
    rows = [
        (revision, one.key, one.kind, one.topic, json.dumps(one.value, ensure_ascii=False), one.seen)
        for one in entries
    ]
    database.executemany("INSERT INTO annotations VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)


def keep_outcome(database: sqlite3.Connection, case: Case) -> None:
    consensus, conflicts = case.outcome()
    status = Status.CONFLICT if conflicts else Status.DECIDED if case.has_class() else Status.OPEN
    classified = [*case.topics[CLASS].readings] if CLASS in case.topics else []
    about = int(status), consensus.model_dump_json(exclude_defaults=True), json.dumps(classified)
    subject = str(case.region or ""), case.group or ""
    (change,) = database.execute("SELECT coalesce(max(change), 0) + 1 FROM outcomes").fetchone()
    places = dict.fromkeys((save.path or "", save.location or "") for save in case.saves)
    rows = ((change, case.image_sha256, case.subject, *place, *subject, *about) for place in places)
    database.executemany(f"REPLACE INTO outcomes VALUES ({blanks(Outcome._fields)})", rows)


def as_fields(row: sqlite3.Row) -> dict[str, Any]:
    """A row that was written in format 1 has no `settles`: there, a decision replaced everybody's."""
    fields: dict[str, Any] = dict(row) | {"settles": row["settles"] or "{}"}
    decoded = {name: json.loads(fields[name]) for name in _JSON_COLUMNS if name in fields}
    return fields | decoded | {"revision": row["id"], "replaces_all": row["settles"] is None}


def blanks(values: Sized) -> str:
    return ", ".join("?" * len(values))


def _box(text: str) -> Box | None:
    return None if text == "null" else Box(*json.loads(text))
