"""What a feedback store shows of each reviewer, kept up with every decision."""

import threading
from contextlib import suppress

from gcbm_serve.decision.rule import Rule
from gcbm_serve.decision.track_records import SETTLED, Reading, Sitting, track_records
from gcbm_serve.errors import ArtifactError
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.records.trust import ANYONE, TrackRecord, reviewer_key
from service.feedback.case import Case
from service.feedback.correction import Said, understood
from service.feedback.store import FeedbackStore

_RECENT_CHANGES = 3000  # Of the whole store, so that a large one doesn't hold up a server's start.
_RECENT_IMAGES = 200  # Of one person, who may get better with practice.


class TrackRecords:
    """It stands in for the model's own `track_record`. Threads can share it."""

    def __init__(self, store: FeedbackStore, rule: Rule) -> None:
        self._store, self._rule, self._lock = store, rule, threading.Lock()
        self._change = 0
        self._histories: dict[str, dict[tuple[str, int], Sitting]] = {}
        self._records: dict[str, TrackRecord] = {}

    def __call__(self, reviewer: str | None) -> TrackRecord:
        """The store's record or the model's, whichever rests on more answers."""
        name, known = reviewer_key(reviewer), self._rule.model.track_record(reviewer)
        if name in (ANYONE, SETTLED):
            return known
        with self._lock:
            with suppress(ArtifactError):  # A prediction needs no store. The routes that do will say so.
                self._catch_up()
            if not self._histories.get(name):
                return known
            if name not in self._records:
                self._records[name] = track_records(self._rule, self._histories[name].values())[name]
            return max(known, self._records[name], key=lambda record: record.checked)

    def _catch_up(self) -> None:
        latest = self._store.change()
        if latest != self._change:
            cases = self._store.cases(after=max(self._change, latest - _RECENT_CHANGES))
            for case in sorted(cases, key=lambda case: case.revision):
                self._learn(case)
            self._change = latest

    def _learn(self, case: Case) -> None:
        classes, said = self._rule.model.classes, case.each_reading()
        subject = case.image_sha256, case.subject
        for name in map(reviewer_key, case.reviewers):  # They may have taken their answers back.
            self._histories.get(name, {}).pop(subject, None)
            self._records.pop(name, None)
        if not said:
            return
        readings = [Reading(reviewer_key(one.reviewer), self._override(one)) for one in said]
        label = classes.index(said[0].label) if said[0].label in classes else None
        for reading in readings:
            history = self._histories.setdefault(reading.reviewer, {})
            history[subject] = Sitting(readings, label)
            if len(history) > _RECENT_IMAGES:
                del history[next(iter(history))]

    def _override(self, said: Said) -> Floats:
        return parse_overrides(understood(said, self._rule.model), self._rule.model)
