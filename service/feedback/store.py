"""The feedback store: one SQLite file that only grows, and that several processes may write at once.

Every call opens the file anew. So threads share nothing, a store that was deleted is noticed, and an idle
store is one file that can be copied.
"""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from typing_extensions import Self

from gcbm_serve.errors import ArtifactError, ImageError, OutputError, first_line, quoted
from gcbm_serve.images.decoding import format_of
from gcbm_serve.images.formats import IMAGE_SUFFIXES
from gcbm_serve.records.boxes import Box
from gcbm_serve.records.concepts import ConceptSchema
from service.feedback import queries
from service.feedback.annotation import TRUST, Entry, as_said
from service.feedback.case import Case, Save, Standing
from service.feedback.correction import Correction, Decision, Origin, now
from service.feedback.decisions import entries_of
from service.feedback.formats import FORMAT_VERSION, copy_upgraded, format_version, upgrade
from service.feedback.queries import Outcome, blanks
from service.intake.refusals import Refusal

_BUSY_SECONDS = 30
_TEMPORARY = ""  # SQLite's name for a database that goes with its connection.

Answering = Callable[[Decision, float | None], Correction]
"""It adds the model's answers to a reviewer's whole say, at the trust that they have asked for."""


class NotSaved(OutputError):
    """The store can't take a correction now. The same request may be sent again."""

    code = "not_saved"


class Dismissal(NamedTuple):
    """A job's row that was put aside, or taken up again. Its image can't be read, so it has no hash."""

    path: str
    location: str
    reviewer: str | None
    dismissed: bool
    job: str | None = None
    """The digest of its input, which outlasts a move."""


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
        except (sqlite3.Error, ValueError) as error:
            raise OutputError(f"Can't keep corrections in {file}: {first_line(error)}.") from error
        return store

    def annotate(
        self,
        origin: Origin,
        reviewer: str | None,
        entries: Sequence[Entry],
        schema: ConceptSchema,
        answering: Answering,
        image: StoredImage | None = None,
    ) -> None:
        """Return once they are on the disk. Without any that is new, only a new path of the image is kept."""
        with self._writing() as database:
            _keep_image(database, origin.image_sha256, image)
            case, name = (
                queries.case_at(database, origin.image_sha256, origin.region),
                queries.present_name(database, reviewer),
            )
            is_stored = "SELECT 1 FROM annotations WHERE key = ?"
            new = [
                one
                for key, one in {one.key: one for one in entries}.items()
                if not database.execute(is_stored, [key]).fetchone()
            ]
            if not new and (origin.path, origin.location) in [
                (save.path, save.location) for save in case.saves
            ]:
                return
            own = case.after(Save(_revision(database) + 1, name), new).stances_of(name)
            decision = Decision(**dict(origin), **dict(as_said(own, name)))
            trust = own.get(TRUST)
            _append(
                database, answering(decision, trust if isinstance(trust, float) else None), case, new, schema
            )

    def add(
        self,
        correction: Correction,
        schema: ConceptSchema,
        image: StoredImage | None = None,
        request_id: str | None = None,
        based_on: int | None = None,
    ) -> Correction:
        """Annotate what is new in a whole say. Return it, or the stored one that it merely repeats.

        With `based_on`, it is refused unless that is the revision of the reviewer's latest save.
        """
        with self._writing() as database:
            _keep_image(database, correction.image_sha256, image)
            if earlier := _stored(database, "request_id = ?", request_id):
                if _says_the_same(earlier, correction):
                    return earlier
                cause = f"Another correction has the request_id {quoted(request_id)}. Use a new one."
                raise Refusal(cause, "request_id_reused")
            case = queries.case_at(database, correction.image_sha256, correction.region)
            name = queries.present_name(database, correction.reviewer)
            own = _stored(database, "id = ?", case.seen_by(name).own_revision)
            if own and request_id is None and _says_the_same(own, correction):
                return own
            if based_on not in (None, own.revision if own else 0):
                cause = "This reviewer has decided on the image elsewhere since. Read /decisions again."
                raise Refusal(cause, "stale_decision")
            entries = list(entries_of(correction.model_copy(update={"reviewer": name}), case, schema))
            revision = _append(database, correction, case, entries, schema, request_id)
        return correction.model_copy(update={"revision": revision})

    def name(self, unnamed: str, name: str) -> None:
        """What an `unnamed` browser has said, or says later, is from now on that reviewer's."""
        with self._writing() as database:
            if database.execute(
                "INSERT OR IGNORE INTO names VALUES (?, ?, ?)", (unnamed, name, now())
            ).rowcount:
                theirs = "image_sha256 IN (SELECT image_sha256 FROM corrections WHERE reviewer = ?)"
                for case in queries.cases(database, theirs, unnamed):
                    queries.keep_outcome(database, case)

    def dismiss(self, dismissal: Dismissal) -> None:
        with self._writing() as database:
            database.execute("INSERT INTO dismissals VALUES (NULL, ?, ?, ?, ?, ?, ?)", (now(), *dismissal))

    def keep_hashes(self, hashes: Mapping[str, tuple[str, str]]) -> None:
        """By location, a file's stamp and its hash, so that it need not be read again while that stays."""
        with self._writing() as database:
            database.executemany(
                "REPLACE INTO hashes VALUES (?, ?, ?)", ((at, *one) for at, one in hashes.items())
            )

    def hashes(self) -> dict[str, tuple[str, str]]:
        with self._reading() as database:
            return {at: (stamp, sha256) for at, stamp, sha256 in database.execute("SELECT * FROM hashes")}

    def dismissals(self, after: int = 0) -> list[Dismissal]:
        """All but the first `after`, the oldest first."""
        with self._reading() as database:
            query = f"SELECT {', '.join(Dismissal._fields)} FROM dismissals WHERE id > ? ORDER BY id"
            return [Dismissal(*row) for row in database.execute(query, [after])]

    def decisions(self) -> list[Decision]:
        """Every save, the oldest first."""
        with self._reading() as database:
            return queries.decisions(database)

    def change(self) -> int:
        """That of the latest `Outcome`, or 0."""
        with self._reading() as database:
            return int(database.execute("SELECT max(change) FROM outcomes").fetchone()[0] or 0)

    def outcomes(self, after: int = 0) -> list[Outcome]:
        """Those that have changed since, the oldest first."""
        with self._reading() as database:
            return queries.outcomes(database, "change > ?", after)

    def outcomes_of(self, image_sha256: str) -> list[Outcome]:
        with self._reading() as database:
            return queries.outcomes(database, "image_sha256 = ?", image_sha256)

    def standing(self, image_sha256: str, region: Box | None, reviewer: str | None, blind: bool) -> Standing:
        with self._reading() as database:
            case = queries.case_at(database, image_sha256, region)
            return case.seen_by(queries.present_name(database, reviewer), blind)

    def present_name(self, reviewer: str | None) -> str | None:
        with self._reading() as database:
            return queries.present_name(database, reviewer)

    def cases_of(self, hashes: Sequence[str]) -> list[Case]:
        with self._reading() as database:
            return queries.cases(database, f"image_sha256 IN ({blanks(hashes)})", *hashes)

    def cases(self, after: int = 0) -> list[Case]:
        """Of the images that have changed since the `change` `after`, in the order of their first saves."""
        changed = "image_sha256 IN (SELECT image_sha256 FROM outcomes WHERE change > ?)"
        with self._reading() as database:
            return queries.cases(database, *((changed, after) if after else ("TRUE",)))

    def schemas(self) -> list[ConceptSchema]:
        """The concepts of each model that was corrected, the newest first."""
        with self._reading() as database:
            return [*queries.schemas(database).values()]

    def images(self, hashes: Iterable[str]) -> Iterator[tuple[str, StoredImage]]:
        """Those that it has, one at a time, each with its hash."""
        with self._reading() as database:
            for sha256 in hashes:
                for row in database.execute("SELECT suffix, content FROM images WHERE sha256 = ?", [sha256]):
                    # It becomes part of a file's name, and an earlier release gave some that nothing reads.
                    yield sha256, StoredImage(*row) if row[0] in IMAGE_SUFFIXES else StoredImage.of(row[1])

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
                    database.execute("BEGIN")  # All that is read is then of one moment.
                    yield database
                    return
                with _connected(_TEMPORARY) as copy:
                    copy_upgraded(copy, uri, version)
                    yield copy
        except ArtifactError:
            raise
        except (sqlite3.Error, OSError, ValueError, LookupError, ImageError) as error:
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


def _append(
    database: sqlite3.Connection,
    save: Correction,
    case: Case,
    entries: Sequence[Entry],
    schema: ConceptSchema,
    request_id: str | None = None,
) -> int:
    """Return the revision."""
    if max((one.seen for one in entries), default=0) > _revision(database):
        raise Refusal("It names a revision that doesn't exist. Give that of /decisions.")
    concepts = schema.model_dump_json(include=set(ConceptSchema.model_fields))
    database.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (save.model_id, concepts))
    fields = save.model_dump(exclude={"revision"}) | {"request_id": request_id, "subject": case.subject}
    revision = queries.insert_save(database, fields)
    queries.insert_entries(database, revision, entries)
    queries.keep_outcome(database, queries.case_of(database, case.image_sha256, case.subject))
    return revision


def _keep_image(database: sqlite3.Connection, sha256: str, image: StoredImage | None) -> None:
    if image is not None:
        database.execute("INSERT OR IGNORE INTO images VALUES (?, ?, ?)", (sha256, *image))


def _revision(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT max(id) FROM corrections").fetchone()[0] or 0)


def _stored(database: sqlite3.Connection, condition: str, *values: object) -> Correction | None:
    row = database.execute(f"SELECT * FROM corrections WHERE {condition}", values).fetchone()
    return Correction.model_validate(queries.as_fields(row)) if row else None
