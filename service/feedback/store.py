"""The feedback store: one SQLite file that only grows, and that several processes may write at once.

Every call opens the file anew. So threads share nothing, a store that was deleted is noticed, and an idle
store is one file that can be copied.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from typing_extensions import Self

from gcbm_serve.errors import ArtifactError, OutputError, first_line, quoted
from gcbm_serve.images.decoding import format_of
from gcbm_serve.images.formats import IMAGE_SUFFIXES
from gcbm_serve.records.concepts import ConceptSchema
from service.feedback.case import Case, exclusive_groups
from service.feedback.correction import Correction, Decision, now
from service.feedback.formats import FORMAT_VERSION, as_fields, as_row, copy_upgraded, format_version, upgrade
from service.intake.refusals import Refusal

_BUSY_SECONDS = 30
_TEMPORARY = ""  # SQLite's name for a database that goes with its connection.
_DECISION_COLUMNS = ", ".join(["id", *Decision.model_fields.keys() - {"revision", "replaces_all"}])
"""Without the model's answers, which are long."""


class NotSaved(OutputError):
    """The store can't take a correction now. The same request may be sent again."""

    code = "not_saved"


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
            with _connected(store._uri("mode=rwc")) as database:
                with _transaction(database):
                    is_new = database.execute("SELECT 1 FROM sqlite_master").fetchone() is None
                    upgrade(database, 0 if is_new else format_version(database, file))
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
        row = as_row(correction.model_dump(exclude={"revision"}) | {"request_id": request_id})
        sha256 = correction.image_sha256
        concepts = schema.model_dump_json(include=set(ConceptSchema.model_fields))
        with self._writing() as database:
            if image is not None:
                database.execute("INSERT OR IGNORE INTO images VALUES (?, ?, ?)", (sha256, *image))
            if earlier := _latest(database, "request_id = ?", request_id):
                if _says_the_same(earlier, correction):
                    return earlier
                cause = f"Another correction has the request_id {quoted(request_id)}. Use a new one."
                raise Refusal(cause, "request_id_reused")
            own = _latest(database, "image_sha256 = ? AND reviewer IS ?", sha256, correction.reviewer)
            # After one that replaced all, another reviewer's may have replaced it.
            if own and request_id is None and not own.replaces_all and _says_the_same(own, correction):
                return own
            if based_on not in (None, own.revision if own else 0):
                cause = "This reviewer has decided on the image elsewhere since. Read /decisions again."
                raise Refusal(cause, "stale_decision")
            database.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (row["model_id"], concepts))
            insert = f"INSERT INTO corrections ({', '.join(row)}) VALUES ({_blanks(row)})"
            revision = database.execute(insert, [*row.values()]).lastrowid or 0
            if max(correction.settles.values(), default=0) >= revision:
                raise Refusal("`settles` names a revision that doesn't exist. Give that of /decisions.")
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
            return list(_decisions(database, "TRUE"))

    def revision(self) -> int:
        """That of the latest decision, or 0."""
        with self._reading() as database:
            return int(database.execute("SELECT max(id) FROM corrections").fetchone()[0] or 0)

    def case(self, image_sha256: str) -> Case:
        return next(iter(self.cases_of([image_sha256])), Case(image_sha256, {}))

    def cases_of(self, hashes: Sequence[str]) -> list[Case]:
        """Of those images that have a decision."""
        return self._cases(f"image_sha256 IN ({_blanks(hashes)})", *hashes)

    def cases(self, after: int = 0) -> list[Case]:
        """Of the images that have a decision later than the revision `after`, in the order of their first."""
        changed = "image_sha256 IN (SELECT image_sha256 FROM corrections WHERE id > ?)"
        return self._cases(changed, after)

    def schemas(self) -> list[ConceptSchema]:
        """The concepts of each model that was corrected, the newest first."""
        with self._reading() as database:
            return _schemas(database)

    def images(self, hashes: Iterable[str]) -> Iterator[tuple[str, StoredImage]]:
        """Those that it has, one at a time, each with its hash."""
        with self._reading() as database:
            for sha256 in hashes:
                for suffix, content in database.execute(
                    "SELECT suffix, content FROM images WHERE sha256 = ?", [sha256]
                ):
                    if suffix not in IMAGE_SUFFIXES:  # It becomes part of a file's name.
                        raise ValueError(f"an image has the suffix {quoted(suffix)}")
                    yield sha256, StoredImage(suffix, content)

    def _cases(self, condition: str, *values: object) -> list[Case]:
        cases: dict[str, Case] = {}
        with self._reading() as database:
            database.execute("BEGIN")  # The models and the decisions are then of one moment.
            group_of = exclusive_groups(_schemas(database))
            for decision in _decisions(database, condition, *values):
                sha256 = decision.image_sha256
                cases.setdefault(sha256, Case(sha256, group_of)).add(decision)
        return list(cases.values())

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        try:
            with _connected(self._uri("mode=rw")) as database, _transaction(database):
                format_version(database, self.file)  # The file may have been replaced.
                yield database
        except (sqlite3.Error, ArtifactError) as error:
            raise NotSaved(f"The correction was not saved: {first_line(error)}.") from error

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        """The store in today's format. The file stays as it is."""
        try:
            with self._uri_for_reading() as uri, _connected(uri) as database:
                if (version := format_version(database, self.file)) == FORMAT_VERSION:
                    yield database
                    return
                with _connected(_TEMPORARY) as copy:
                    copy_upgraded(copy, uri, version)
                    yield copy
        except ArtifactError:
            raise
        except (sqlite3.Error, OSError, ValueError) as error:
            raise ArtifactError(f"Can't read the store {self.file}: {first_line(error)}.") from error

    @contextmanager
    def _uri_for_reading(self) -> Iterator[str]:
        """SQLite keeps its locks in a file beside the store. In a read-only folder, it must do without."""
        file = self.file.resolve()
        if os.access(file.parent, os.W_OK) or Path(f"{file}-wal").exists():
            yield self._uri("mode=rw")
            return
        changed = file.stat().st_mtime_ns
        yield self._uri("immutable=1")
        if file.stat().st_mtime_ns != changed:
            raise ValueError("it was written meanwhile. Try again")

    def _uri(self, query: str) -> str:
        return f"{self.file.absolute().as_uri()}?{query}"


@contextmanager
def _connected(uri: str) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(uri, _BUSY_SECONDS, isolation_level=None, uri=True)) as database:
        database.row_factory = sqlite3.Row
        database.execute("PRAGMA synchronous = FULL")  # A commit then outlives a power cut too.
        yield database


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


def _says_the_same(old: Correction, new: Correction) -> bool:
    compared = {*Decision.model_fields, "model_id"} - {"revision"}
    return old.model_dump(include=compared) == new.model_dump(include=compared)


def _decisions(database: sqlite3.Connection, condition: str, *values: object) -> Iterator[Decision]:
    query = f"SELECT {_DECISION_COLUMNS} FROM corrections WHERE {condition} ORDER BY id"
    return (Decision.model_validate(as_fields(row)) for row in database.execute(query, values))


def _latest(database: sqlite3.Connection, condition: str, *values: object) -> Correction | None:
    query = f"SELECT * FROM corrections WHERE {condition} ORDER BY id DESC LIMIT 1"
    row = database.execute(query, values).fetchone()
    return Correction.model_validate(as_fields(row)) if row else None


def _schemas(database: sqlite3.Connection) -> list[ConceptSchema]:
    rows = database.execute("SELECT concept_schema FROM models ORDER BY rowid DESC")
    return [ConceptSchema.model_validate_json(text) for (text,) in rows]


def _blanks(values: Sized) -> str:
    return ", ".join("?" * len(values))
