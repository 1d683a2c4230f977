"""The feedback store: one SQLite file that only grows, and that several processes may write at once.

Every call opens the file anew. So threads share nothing, a store that was deleted is noticed, and an idle
store is one file that can be copied.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from typing_extensions import Self

from gcbm_serve.errors import ArtifactError, OutputError, SettingsError, first_line, quoted
from gcbm_serve.images.decoding import format_of
from gcbm_serve.images.formats import IMAGE_SUFFIXES
from gcbm_serve.records.concepts import ConceptSchema
from service.feedback.case import Case, exclusive_groups
from service.feedback.correction import Correction, Decision, now

FORMAT_VERSION = 3

_APPLICATION_ID = int.from_bytes(b"gcbm", "big")
_BUSY_SECONDS = 30
_JSON_COLUMNS = ("overrides", "points", "settles", "before", "after")
_MARK = f"PRAGMA application_id = {_APPLICATION_ID}"
_FORMAT_1 = (
    _MARK,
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
)
_FORMAT_2 = (
    "ALTER TABLE corrections ADD COLUMN settles TEXT",
    "CREATE TABLE dismissals (id INTEGER PRIMARY KEY, time TEXT NOT NULL, path TEXT NOT NULL, "
    "location TEXT NOT NULL, reviewer TEXT, dismissed INTEGER NOT NULL)",
)
_FORMAT_3 = ("ALTER TABLE corrections ADD COLUMN points TEXT NOT NULL DEFAULT '{}'",)
_STEPS = (_FORMAT_1, _FORMAT_2, _FORMAT_3)
"""What makes each format from the one before. No step changes a stored row."""


class NotSaved(OutputError):
    """The store can't take a correction now. The same request may be sent again."""

    code = "not_saved"


class ReusedRequestId(SettingsError):
    code = "request_id_reused"


class StaleDecision(SettingsError):
    """The reviewer has decided on this image elsewhere, since the client last looked."""

    code = "stale_decision"


class UnseenRevision(SettingsError):
    code = "invalid_request"


class Dismissal(NamedTuple):
    """A job's row that was put aside, or taken up again. Its image can't be read, so it has no hash."""

    path: str
    location: str
    reviewer: str | None
    dismissed: bool


class StoredImage(NamedTuple):
    suffix: str
    content: bytes

    @classmethod
    def of(cls, content: bytes) -> Self:
        """The caller has decoded it: only a sound image may get into a training set."""
        return cls(format_of(content).suffixes[0], content)


class FeedbackStore:
    """A file that is missing, foreign, damaged or of a newer format is refused when it is first used."""

    def __init__(self, file: Path) -> None:
        self.file = file

    @classmethod
    def for_writing(cls, file: Path) -> Self:
        """The store at `file`, created or upgraded if need be, and known to be writable."""
        # A missing folder is likelier a volume that isn't mounted than a wish for a new one.
        if not file.parent.is_dir():
            raise OutputError(f"Can't keep corrections in {file}: there is no folder {file.parent}.")
        if file.is_dir():
            raise OutputError(f"Can't keep corrections in {file}: it is a folder. Name a file in it.")
        store = cls(file)
        try:
            with store._connected(create=True) as database:
                with _transaction(database):
                    is_new = database.execute("SELECT 1 FROM sqlite_master").fetchone() is None
                    for step in _STEPS[0 if is_new else store._format(database) :]:
                        for statement in step:
                            database.execute(statement)
                    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                    database.execute(_MARK)  # A read-only file fails only when something is written.
                _use_write_ahead_log(database)
        except sqlite3.Error as error:
            raise OutputError(f"Can't keep corrections in {file}: {first_line(error)}.") from error
        return store

    def add(
        self,
        correction: Correction,
        schema: ConceptSchema,
        image: StoredImage | None = None,
        request_id: str | None = None,
        based_on: int | None = None,
    ) -> Correction:
        """Return `correction` once it is on the disk, or the stored one that it merely repeats.

        With `based_on`, it is refused unless that is the revision of the decision that it replaces.
        """
        row = correction.model_dump(exclude={"revision"}) | {"request_id": request_id}
        row |= {name: json.dumps(row[name], ensure_ascii=False) for name in _JSON_COLUMNS}
        concepts = schema.model_dump_json(include=set(ConceptSchema.model_fields))
        with self._writing() as database:
            if image is not None:
                database.execute(
                    "INSERT OR IGNORE INTO images VALUES (?, ?, ?)", (correction.image_sha256, *image)
                )
            if earlier := _retried(database, correction, request_id):
                return earlier
            own = _latest(
                database, "image_sha256 = ? AND reviewer IS ?", correction.image_sha256, correction.reviewer
            )
            if (
                own
                and request_id is None
                and own.settles == correction.settles
                and _says_the_same(own, correction)
            ):
                return own
            if based_on not in (None, own.revision if own else 0):
                raise StaleDecision(
                    "This reviewer has decided on the image elsewhere since. Read /decisions again."
                )
            database.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (row["model_id"], concepts))
            values = ", ".join(f":{name}" for name in row)
            revision = (
                database.execute(
                    f"INSERT INTO corrections ({', '.join(row)}) VALUES ({values})", row
                ).lastrowid
                or 0
            )
            if max((correction.settles or {}).values(), default=0) >= revision:
                raise UnseenRevision(
                    "`settles` names a revision that doesn't exist. Give that of /decisions."
                )
        return correction.model_copy(update={"revision": revision})

    def dismiss(self, dismissal: Dismissal) -> None:
        with self._writing() as database:
            database.execute("INSERT INTO dismissals VALUES (NULL, ?, ?, ?, ?, ?)", (now(), *dismissal))

    def dismissals(self, after: int = 0) -> list[Dismissal]:
        """All but the first `after`, the oldest first."""
        with self._reading() as database:
            query = f"SELECT {', '.join(Dismissal._fields)} FROM dismissals WHERE id > ? ORDER BY id"
            return [Dismissal(*row) for row in database.execute(query, [after])]

    def decisions(self) -> list[Decision]:
        """Every decision, the oldest first."""
        with self._reading() as database:
            return list(self._decisions(database, "TRUE"))

    def case(self, image_sha256: str) -> Case:
        return next(iter(self.cases_of([image_sha256])), Case(image_sha256, {}))

    def cases_of(self, hashes: Sequence[str]) -> list[Case]:
        """Of those images that have a decision."""
        return self._cases(f"image_sha256 IN ({', '.join('?' * len(hashes))})", *hashes)

    def cases(self, after: int = 0) -> list[Case]:
        """Of the images that have a decision later than the revision `after`, in the order of their first."""
        changed = "image_sha256 IN (SELECT image_sha256 FROM corrections WHERE id > ?)"
        return self._cases(changed, after)

    def schemas(self) -> list[ConceptSchema]:
        """The concepts of each model that was corrected, the newest first."""
        with self._reading() as database:
            return _schemas(database)

    def image(self, sha256: str) -> StoredImage | None:
        with self._reading() as database:
            row = database.execute("SELECT suffix, content FROM images WHERE sha256 = ?", [sha256]).fetchone()
            if row and row["suffix"] not in IMAGE_SUFFIXES:  # It becomes part of a file's name.
                raise ValueError(f"an image has the suffix {quoted(row['suffix'])}")
            return StoredImage(*row) if row else None

    def _cases(self, condition: str, *values: object) -> list[Case]:
        cases: dict[str, Case] = {}
        with self._reading() as database:
            database.execute("BEGIN")  # The models and the decisions are then of one moment.
            group_of = exclusive_groups(_schemas(database))
            for decision in self._decisions(database, condition, *values):
                sha256 = decision.image_sha256
                cases.setdefault(sha256, Case(sha256, group_of)).add(decision)
        return list(cases.values())

    def _decisions(self, database: sqlite3.Connection, condition: str, *values: object) -> Iterator[Decision]:
        """Reading doesn't upgrade a store, which a service of an earlier release may still be writing."""
        columns = ["id", *Decision.model_fields.keys() - {"revision", "settles", "points"}]
        version = self._format(database)
        columns += ["settles" if version > 1 else "NULL AS settles", *["points"] * (version > 2)]
        rows = database.execute(
            f"SELECT {', '.join(columns)} FROM corrections WHERE {condition} ORDER BY id", values
        )
        return (Decision.model_validate(_fields(row)) for row in rows)

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._connected() as database, _transaction(database):
                self._format(database)
                yield database
        except (sqlite3.Error, ArtifactError) as error:
            raise NotSaved(f"The correction was not saved: {first_line(error)}.") from error

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._connected() as database:
                self._format(database)
                yield database
        except ArtifactError:
            raise
        except (sqlite3.Error, ValueError) as error:
            raise ArtifactError(f"Can't read the store {self.file}: {first_line(error)}.") from error

    @contextmanager
    def _connected(self, create: bool = False) -> Iterator[sqlite3.Connection]:
        uri = f"{self.file.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
        with closing(sqlite3.connect(uri, _BUSY_SECONDS, isolation_level=None, uri=True)) as database:
            database.row_factory = sqlite3.Row
            database.execute("PRAGMA synchronous = FULL")  # A commit then outlives a power cut too.
            yield database

    def _format(self, database: sqlite3.Connection) -> int:
        application, version = database.execute(
            "SELECT * FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != _APPLICATION_ID:
            raise ArtifactError(f"{self.file} is not a feedback store of gcbm. Name another file.")
        if version > FORMAT_VERSION:
            raise ArtifactError(
                f"The feedback store {self.file} has format {version}, which is newer than this release "
                f"reads ({FORMAT_VERSION}). Upgrade gcbm-serve."
            )
        return int(version)


@contextmanager
def _transaction(database: sqlite3.Connection) -> Iterator[None]:
    """Writers queue at the start: one that read first and asked for the lock later would be refused."""
    database.execute("BEGIN IMMEDIATE")
    yield
    database.execute("COMMIT")  # Without it, closing the connection rolls back.


def _use_write_ahead_log(database: sqlite3.Connection) -> None:
    try:
        database.execute("PRAGMA journal_mode = WAL")
    except sqlite3.OperationalError as error:
        # This statement doesn't wait for others who open a new store at once. The last of them succeeds.
        if str(error) != "database is locked":  # Python 3.10 gives no error code.
            raise


def _retried(database: sqlite3.Connection, new: Correction, request_id: str | None) -> Correction | None:
    old = _latest(database, "request_id = ?", request_id)
    if old and not (_says_the_same(old, new) and (old.settles or {}) == new.settles):
        raise ReusedRequestId(f"Another correction has the request_id {quoted(request_id)}. Use a new one.")
    return old


def _says_the_same(old: Correction, new: Correction) -> bool:
    compared = {*Decision.model_fields, "model_id"} - {"revision", "settles"}
    return old.model_dump(include=compared) == new.model_dump(include=compared)


def _latest(database: sqlite3.Connection, condition: str, *values: object) -> Correction | None:
    query = f"SELECT * FROM corrections WHERE {condition} ORDER BY id DESC LIMIT 1"
    row = database.execute(query, values).fetchone()
    return Correction.model_validate(_fields(row)) if row else None


def _schemas(database: sqlite3.Connection) -> list[ConceptSchema]:
    return [
        ConceptSchema.model_validate_json(text)
        for (text,) in database.execute("SELECT concept_schema FROM models ORDER BY rowid DESC")
    ]


def _fields(row: sqlite3.Row) -> dict[str, Any]:
    fields = {
        name: json.loads(value or "null") if name in _JSON_COLUMNS else value
        for name, value in dict(row).items()
    }
    return fields | {"revision": row["id"]}
