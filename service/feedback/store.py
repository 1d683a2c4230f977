"""The feedback store: one SQLite file that only grows, and that several processes may write at once.

Every call opens the file anew. So threads share nothing, a store that was deleted is noticed, and an idle
store is one file that can be copied.
"""

import io
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image
from typing_extensions import Self

from gcbm_serve.errors import ArtifactError, OutputError, SettingsError, first_line, quoted
from gcbm_serve.images.decoding import MAX_PIXELS, decode_image
from gcbm_serve.images.formats import IMAGE_SUFFIXES
from gcbm_serve.model.concepts import ConceptSchema
from service.feedback.correction import Correction, Decision

FORMAT_VERSION = 1

_APPLICATION_ID = int.from_bytes(b"gcbm", "big")
_BUSY_SECONDS = 30
_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg"}  # Any other format's name is its suffix.
_JSON_COLUMNS = ("overrides", "before", "after")
_MARK = f"PRAGMA application_id = {_APPLICATION_ID}"
_SCHEMA = (
    _MARK,
    f"PRAGMA user_version = {FORMAT_VERSION}",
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


class NotSaved(OutputError):
    """The store can't take a correction now. The same request may be sent again."""

    code = "not_saved"


class ReusedRequestId(SettingsError):
    code = "request_id_reused"


class StoredImage(NamedTuple):
    suffix: str
    content: bytes

    @classmethod
    def of(cls, content: bytes, max_pixels: int = MAX_PIXELS) -> Self:
        """Only a sound image gets into the store, and so into a training set."""
        decode_image(content, max_pixels)
        kind = Image.open(io.BytesIO(content)).format or ""
        return cls(_SUFFIXES.get(kind, f".{kind.lower()}"), content)


class FeedbackStore:
    """A file that is missing, foreign, damaged or of a newer format is refused when it is first used."""

    def __init__(self, file: Path) -> None:
        self.file = file

    @classmethod
    def for_writing(cls, file: Path) -> Self:
        """The store at `file`, which is created if need be, once it is clear that it can be written."""
        # A missing folder is likelier a volume that isn't mounted than a wish for a new one.
        if not file.parent.is_dir():
            raise OutputError(f"Can't keep corrections in {file}: there is no folder {file.parent}.")
        if file.is_dir():
            raise OutputError(f"Can't keep corrections in {file}: it is a folder. Name a file in it.")
        store = cls(file)
        try:
            with store._connected(create=True) as database:
                with _transaction(database):
                    if database.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
                        for statement in _SCHEMA:
                            database.execute(statement)
                    store._check_format(database)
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
    ) -> Correction:
        """Return `correction` once it is on the disk, or the stored one that it merely repeats."""
        row = correction.model_dump() | {"request_id": request_id}
        row |= {name: json.dumps(row[name], ensure_ascii=False) for name in _JSON_COLUMNS}
        concepts = schema.model_dump_json(include=set(ConceptSchema.model_fields))
        try:
            with self._connected() as database, _transaction(database):
                self._check_format(database)
                if image is not None:
                    database.execute(
                        "INSERT OR IGNORE INTO images VALUES (?, ?, ?)", (correction.image_sha256, *image)
                    )
                if earlier := _repeated(database, correction, request_id):
                    return earlier
                database.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (row["model_id"], concepts))
                values = ", ".join(f":{name}" for name in row)
                database.execute(f"INSERT INTO corrections ({', '.join(row)}) VALUES ({values})", row)
        except (sqlite3.Error, ArtifactError) as error:
            raise NotSaved(f"The correction was not saved: {first_line(error)}.") from error
        return correction

    def decisions(self) -> list[Decision]:
        """Every decision, the oldest first."""
        with self._reading() as database:
            rows = database.execute(f"SELECT {', '.join(Decision.model_fields)} FROM corrections ORDER BY id")
            return [Decision.model_validate(_fields(row)) for row in rows]

    def schemas(self) -> list[ConceptSchema]:
        """The concepts of each model that was corrected, the newest first."""
        with self._reading() as database:
            rows = database.execute("SELECT concept_schema FROM models ORDER BY rowid DESC")
            return [ConceptSchema.model_validate_json(text) for (text,) in rows]

    def image(self, sha256: str) -> StoredImage | None:
        with self._reading() as database:
            row = database.execute("SELECT suffix, content FROM images WHERE sha256 = ?", [sha256]).fetchone()
            if row and row["suffix"] not in IMAGE_SUFFIXES:  # It becomes part of a file's name.
                raise ValueError(f"an image has the suffix {quoted(row['suffix'])}")
            return StoredImage(*row) if row else None

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._connected() as database:
                self._check_format(database)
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

    def _check_format(self, database: sqlite3.Connection) -> None:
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


def _repeated(database: sqlite3.Connection, new: Correction, request_id: str | None) -> Correction | None:
    """The correction with this `request_id`; or without one, the image's latest if it says the same."""
    column, value = ("image_sha256", new.image_sha256) if request_id is None else ("request_id", request_id)
    query = f"SELECT * FROM corrections WHERE {column} = ? ORDER BY id DESC LIMIT 1"
    if (row := database.execute(query, (value,)).fetchone()) is None:
        return None
    old = Correction.model_validate(_fields(row))
    if all(getattr(old, name) == getattr(new, name) for name in (*Decision.model_fields, "model_id")):
        return old
    if request_id is not None:
        raise ReusedRequestId(f"Another correction has the request_id {quoted(request_id)}. Use a new one.")
    return None


def _fields(row: sqlite3.Row) -> dict[str, Any]:
    return {name: json.loads(value) if name in _JSON_COLUMNS else value for name, value in dict(row).items()}
