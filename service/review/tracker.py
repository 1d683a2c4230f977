"""Which of a job's rows are done, and its corrections table, both kept in step with the store.

The store is the record. The tracker reads only what was added since it last looked, by any process,
so a save costs the same however many decisions there are.
"""

import threading
from collections import defaultdict
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import GcbmError, OutputError
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.record import Record
from gcbm_serve.tables.writing import write_table
from service.feedback.case import Case
from service.feedback.correction import Said
from service.feedback.store import FeedbackStore
from service.feedback.table import CorrectionsTable
from service.review.image_locator import ImageLocator
from service.review.queue import Queue, QueuedRow

_WRITTEN_AT_ONCE = 1000
"""The rows up to which a save waits for the table. A longer table is written in the background."""
_SECONDS_BETWEEN_WRITES = 2


class Status(IntEnum):
    OPEN = 0
    CONFLICT = 1
    DECIDED = 2
    DISMISSED = 3


class Viewer(Record):
    """Whose view of the job is wanted. In a blind one, only their own decisions count."""

    reviewer: str | None = None
    blind: bool = False


class Progress(Record):
    reviewed: int
    """The rows that have their class and no conflict, or were dismissed."""
    conflicts: int
    next_open: int | None
    """Rows that were skipped come after the last."""
    table_behind: bool
    table_problem: str | None


class ListedRow(QueuedRow):
    status: str
    decision: Said | None
    """The consensus, or in a blind reading the reviewer's own."""


class Tracker:
    """Threads can share it, and several jobs can share its store and table."""

    def __init__(
        self, store: FeedbackStore, file: Path, schema: ConceptSchema, queue: Queue, locator: ImageLocator
    ) -> None:
        self._store, self._file, self._queue, self._whereabouts = store, file, queue, locator
        self._lock, self._writing = threading.RLock(), threading.Lock()
        self.table = CorrectionsTable([schema])
        self.last_row = 0
        """The one that was last worked on."""
        self._held: dict[str, str] = {}
        """By location, the hash of the image whose case it has."""
        self._status = np.zeros(len(queue), np.int8)
        self._dismissed = np.zeros(len(queue), bool)
        self._classified: dict[str | None, NDArray[np.bool_]] = defaultdict(
            lambda: np.zeros(len(queue), bool)
        )
        self._revision = self._dismissals = 0
        self._changes, self._written = 1, 0
        self._problem: str | None = None
        self._timer: threading.Timer | None = None

    def review_all(self) -> list[str]:
        """Check every decided image, and write the table. Return the locations where one is gone."""
        with self._lock:
            self._revision = 0
            lost = self._catch_up()
        self._write()
        return lost

    def progress(self, viewer: Viewer, start: int) -> Progress:
        """The search for an open row begins at `start`. A table that is behind is written, now or soon."""
        with self._lock:
            self._catch_up()
        self._refresh_table()
        with self._lock:
            statuses = self._statuses(viewer, slice(None))
            done = statuses >= np.int8(Status.DECIDED)
            onwards = np.roll(done, -start)
            return Progress(
                reviewed=int(np.count_nonzero(done)),
                conflicts=int(np.count_nonzero(statuses == np.int8(Status.CONFLICT))),
                next_open=None if done.all() else (start + int(onwards.argmin())) % len(done),
                table_behind=self._written < self._changes,
                table_problem=self._problem,
            )

    def listing(self, rows: list[QueuedRow], viewer: Viewer) -> list[ListedRow]:
        with self._lock:
            self._catch_up()
            statuses = self._statuses(viewer, slice(rows[0].number, rows[-1].number + 1))
            hashes = [self._held.get(self._whereabouts.location(row.path), "") for row in rows]
        decisions = {
            case.image_sha256: case.latest.get(viewer.reviewer) if viewer.blind else case.outcome()[0]
            for case in self._store.cases_of(hashes)
        }
        return [
            ListedRow(**dict(row), status=Status(status).name.lower(), decision=decisions.get(sha256))
            for row, status, sha256 in zip(rows, statuses, hashes, strict=True)
        ]

    def found(self, location: str, sha256: str) -> None:
        """Hear which image is at `location` now. A decision on another one no longer holds there."""
        with self._lock:
            if (earlier := self._held.get(location, sha256)) != sha256:
                self._enter(self._store.case(earlier))

    def _statuses(self, viewer: Viewer, rows: slice) -> NDArray[np.int8]:
        statuses: NDArray[np.int8] = self._status[rows].copy()
        if viewer.blind:
            own = self._classified.get(viewer.reviewer)  # Asking must not add a reviewer.
            statuses[:] = Status.OPEN if own is None else own[rows] * np.int8(Status.DECIDED)
        statuses[self._dismissed[rows] & (statuses != np.int8(Status.DECIDED))] = Status.DISMISSED
        return statuses

    def _catch_up(self) -> list[str]:
        cases = sorted(self._store.cases(self._revision), key=lambda case: case.revision)
        self._whereabouts.read_all({path for case in cases for path, _ in case.origins if path})
        lost = [location for case in cases for location in self._enter(case)]
        self._revision = cases[-1].revision if cases else self._revision
        for path, location, _, dismissed in self._store.dismissals(self._dismissals):
            self._dismissals += 1
            if location == self._whereabouts.location(path):
                self._dismissed[self._queue.numbers_of(path)] = dismissed
        return [location for location in lost if location not in self._held]

    def _enter(self, case: Case) -> list[str]:
        """A case holds where it was decided, and under the same path in this job, while the image is there.

        Return where it was decided, if it has a consensus and holds nowhere.
        """
        sha256, (consensus, conflicts), where = case.image_sha256, case.outcome(), self._whereabouts
        status = Status.CONFLICT if conflicts else Status.DECIDED if consensus.gives_class else Status.OPEN
        decided = {location: "" for _, location in case.origins if location}
        is_found = False
        for location, path in (
            decided | {where.location(path): path for path, _ in case.origins if path}
        ).items():
            numbers = self._queue.numbers_of(path)
            if holds := where.sha256(location) == sha256:
                is_found, self._held[location] = True, sha256
                self.last_row = numbers[0] if numbers else self.last_row
            elif self._held.get(location) == sha256:
                del self._held[location]
            else:
                continue
            self._changes += 1
            self.table.put(location, consensus if holds else None)
            self._status[numbers] = status if holds else Status.OPEN
            for reviewer in {*self._classified, *case.latest}:
                own = case.latest.get(reviewer)
                self._classified[reviewer][numbers] = holds and own is not None and own.gives_class
        return [] if is_found or consensus.is_empty else list(decided)

    def _refresh_table(self) -> None:
        if self._written == self._changes:
            return
        if len(self.table) <= _WRITTEN_AT_ONCE:
            self._try_writing()
            return
        with self._lock:
            if self._timer is None:
                self._timer = threading.Timer(_SECONDS_BETWEEN_WRITES, self._write_when_due)
                self._timer.daemon = True
                self._timer.start()

    def _write_when_due(self) -> None:
        self._timer = None  # A change during this write needs another.
        self._try_writing()

    def _try_writing(self) -> None:
        with suppress(GcbmError):  # On Windows, a spreadsheet holds the file. `Progress` tells of it.
            self._write()

    def _write(self) -> None:
        with self._writing:
            with self._lock:
                changes, lines = self._changes, self.table.lines()
            try:
                write_table(self._file, lines)
            except OutputError as error:
                self._problem = str(error)
                raise
            self._written, self._problem = changes, None
        with self._lock:
            self._catch_up()  # Another process may have written a newer table meanwhile.
        self._refresh_table()
