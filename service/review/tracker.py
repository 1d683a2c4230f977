"""Which of a job's rows are done, and its corrections table, both kept in step with the store.

The store is the record. The tracker reads only what has changed since it last looked, by any process,
so a save costs the same however many decisions there are.
"""

import json
import threading
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.record import Record
from service.feedback.annotation import as_said
from service.feedback.correction import Said
from service.feedback.queries import Outcome, Status
from service.feedback.store import FeedbackStore
from service.review.image_locator import ImageLocator
from service.review.queue import Queue, QueuedRow
from service.review.table_file import TableFile

_readers = lru_cache(maxsize=1024)(json.loads)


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
        self._store, self._queue, self._locator, self._lock = store, queue, locator, threading.RLock()
        self.file = TableFile(file, schema, self._catch_up)
        self.last_row = 0
        """The one that was last worked on."""
        self.locations: dict[tuple[str, int], list[str]] = {}
        """Where each subject has a row of the table."""
        self._held: dict[int, Outcome] = {}
        """By a row's number."""
        self._status = np.zeros(len(queue), np.int8)
        self._dismissed = np.zeros(len(queue), bool)
        self._classified: dict[str | None, NDArray[np.bool_]] = {}
        self._change = self._dismissals = 0

    def review_all(self) -> list[str]:
        """Check every decided image. Return the locations where another has taken its place."""
        with self._lock:
            self._change = 0
            return self._catch_up()

    def progress(self, viewer: Viewer, start: int) -> Progress:
        """The search for an open row begins at `start`. A table that is behind is written, now or soon."""
        self._catch_up()
        self.file.refresh()
        statuses = self._statuses(viewer, slice(None))
        done = statuses >= np.int8(Status.DECIDED)
        return Progress(
            reviewed=int(np.count_nonzero(done)),
            conflicts=int(np.count_nonzero(statuses == np.int8(Status.CONFLICT))),
            next_open=None if done.all() else (start + int(np.roll(done, -start).argmin())) % len(done),
            table_behind=self.file.is_behind,
            table_problem=self.file.problem,
        )

    def listing(self, rows: list[QueuedRow], viewer: Viewer) -> list[ListedRow]:
        """Their files are looked at again."""
        self._catch_up()
        for row in rows:
            self.look_again(row)
        statuses = self._statuses(viewer, slice(rows[0].number, rows[-1].number + 1))
        held = {row.number: one for row in rows if (one := self._held.get(row.number))}
        said = {number: Said.model_validate_json(one.consensus) for number, one in held.items()}
        if viewer.blind:
            name, cases = (
                self._store.present_name(viewer.reviewer),
                self._store.cases_of([one.image_sha256 for one in held.values()]),
            )
            own = {(case.image_sha256, case.subject): as_said(case.readings_of(name)) for case in cases}
            said = {number: own[one.image_sha256, one.subject] for number, one in held.items()}
        return [
            ListedRow(**dict(row), status=Status(status).name.lower(), decision=said.get(row.number))
            for row, status in zip(rows, statuses, strict=True)
        ]

    def look_again(self, row: QueuedRow) -> None:
        """If another image has taken the row's place, what was decided no longer holds there."""
        with self._lock:
            if held := self._held.get(row.number):
                now = self._locator.sha256(self._locator.location(row.path), row.position)
                if now not in (None, held.image_sha256):
                    self._enter_all(self._store.outcomes_of(held.image_sha256))

    def _statuses(self, viewer: Viewer, rows: slice) -> NDArray[np.int8]:
        name = self._store.present_name(viewer.reviewer) if viewer.blind else None
        with self._lock:
            statuses: NDArray[np.int8] = self._status[rows].copy()
            if viewer.blind:
                own = self._classified.get(name)
                statuses[:] = Status.OPEN if own is None else own[rows] * np.int8(Status.DECIDED)
            statuses[self._dismissed[rows] & (statuses != np.int8(Status.DECIDED))] = Status.DISMISSED
        return statuses

    def _catch_up(self) -> list[str]:
        with self._lock:
            outcomes = self._store.outcomes(self._change)
            lost = self._enter_all(outcomes)
            self._change = outcomes[-1].change if outcomes else self._change
            for one in self._store.dismissals(self._dismissals):
                self._dismissals += 1
                if one.job == self._queue.job_digest or one.location == self._locator.location(one.path):
                    self._dismissed[self._queue.numbers_of([one.path])[0]] = one.dismissed
            self._locator.remember()
        return lost

    def _enter_all(self, outcomes: Sequence[Outcome]) -> list[str]:
        rows = zip(outcomes, self._queue.numbers_of([one.path for one in outcomes]), strict=True)
        return [
            lost for _, places in groupby(rows, lambda pair: pair[0].change) for lost in self._enter(places)
        ]

    def _enter(self, places: Iterable[tuple[Outcome, list[int]]]) -> list[str]:
        """A case holds where it was decided, and under the same path in this job, while the image is there.

        A file that can't be found may only have moved, so it keeps its row until it is found elsewhere.
        Return where it was decided, if it has a consensus and holds nowhere.
        """
        locator, found, decided = self._locator, dict[str, str | None](), []
        for outcome, numbers in places:
            for number in numbers:
                location = locator.location(outcome.path)
                now = locator.sha256(location, self._queue.positions[number])
                is_there = now == outcome.image_sha256 or (now is None and location == outcome.location)
                self._hold(number, outcome, is_there)
                found[location] = outcome.image_sha256 if found.get(location) == outcome.image_sha256 else now
            if outcome.location:
                decided.append(outcome.location)
                if outcome.location not in found:
                    found[outcome.location] = locator.sha256(outcome.location)
        subject = outcome.image_sha256, outcome.subject
        holds = [at for at, now in found.items() if now == subject[0]] or [
            at for at in decided if not found[at]
        ][:1]
        for location in self.locations.get(subject, ()):
            if location not in holds:
                self.file.put((location, *subject), None)
        for location in holds:
            self.file.put((location, *subject), outcome)
        self.locations[subject] = holds
        return [] if holds or outcome.consensus == "{}" else decided

    def _hold(self, number: int, outcome: Outcome, is_there: bool) -> None:
        earlier = self._held.get(number)
        is_another = earlier and (earlier.image_sha256, earlier.subject) != (
            outcome.image_sha256,
            outcome.subject,
        )
        if is_there and outcome.region and not self._queue.may_show(number, outcome.region):
            is_there = False
        if not is_there and (earlier is None or is_another):
            return
        for name in _readers(earlier.classified) if earlier else ():
            self._classified[name][number] = False
        self._status[number] = outcome.status if is_there else Status.OPEN
        if not is_there:
            del self._held[number]
            return
        self._held[number], self.last_row = outcome, number
        for name in _readers(outcome.classified):
            if name not in self._classified:
                self._classified[name] = np.zeros(len(self._queue), bool)
            self._classified[name][number] = True
