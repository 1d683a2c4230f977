"""One job under review: its answers, its images, and what the reviewer has decided."""

import hashlib
import threading
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain
from pathlib import Path

from gcbm_serve.batch.store.results import FinishedJob
from gcbm_serve.errors import OutputError
from gcbm_serve.inference.explainer import Explainer
from gcbm_serve.model.prediction import Prediction
from gcbm_serve.system.terminal import notice
from service.feedback.correction import Decision, correction_of
from service.feedback.store import FeedbackStore, StoredImage
from service.feedback.table import has_row, write_table
from service.http.messages import Remark
from service.review.queue import Queue, QueuedRow
from service.review.whereabouts import Whereabouts


class Desk:
    """The store is the record. The table is written again from it, after each decision.

    Several jobs may share them.
    """

    def __init__(
        self,
        job: FinishedJob,
        queue: Queue,
        explainer: Explainer,
        answer: Callable[[int], Prediction],
        table: Path,
    ) -> None:
        """`answer` gives the prediction for a position in the job."""
        self.job, self.queue, self.explainer, self.table = job, queue, explainer, table
        file = table.with_suffix(".sqlite")
        if table.exists() and not file.exists():
            raise OutputError(
                f"{table} exists, and is not from gcbm review. Move it, or choose another --out."
            )
        self.store = FeedbackStore.for_writing(file)
        self._writing = threading.Lock()
        # Every edit needs its row's state, which costs a pass of the encoder if the job kept none.
        self.predict = lru_cache(maxsize=64)(lambda row: answer(row.position))
        self.whereabouts = Whereabouts(job, table)
        self._find_the_decided()
        self.write_table()

    def decisions(self) -> dict[str, Decision]:
        """By path, the latest about each of this job's images, the most recent last."""
        found = self.whereabouts
        return _latest(
            (each.path, each)
            for each in self.store.decisions()
            if each.path and found.location(each.path) in found.of(each)
        )

    def reviewed(self) -> list[int]:
        """The numbers of the rows that have their class."""
        return self.queue.numbers_of([path for path, each in self.decisions().items() if each.settles_class])

    def resume_at(self) -> int:
        """The first row without a class, from the one last worked on. Rows that were skipped come after."""
        last = self.queue.numbers_of(list(self.decisions())[-1:]) or [0]
        reviewed, onwards = set(self.reviewed()), chain(range(last[0], len(self.queue)), range(last[0]))
        return next((number for number in onwards if number not in reviewed), last[0])

    def decide(self, row: QueuedRow, remark: Remark) -> None:
        """Return once the decision is on the disk."""
        content, location = self.whereabouts.read(row.position, row.path), self.whereabouts.location(row.path)
        schema = self.explainer.manifest
        decision = remark.decision(hashlib.sha256(content).hexdigest(), row.path, schema, location)
        correction = correction_of(decision, self.predict(row).state, self.explainer)
        # Training reads only local files, so `gcbm feedback` must be able to unpack any other image.
        image = None if self.whereabouts.is_file(location) else StoredImage.of(content)
        with self._writing:
            self.store.add(correction, schema, image)
            try:
                self.write_table()
            except OutputError as error:  # On Windows, a spreadsheet holds it.
                notice(f"{error} The decision is saved, and goes into the table with the next.")

    def write_table(self) -> dict[str, Decision]:
        """Return the decisions that it holds, by location."""
        latest = _latest((at, each) for each in self.store.decisions() for at in self.whereabouts.of(each))
        rows = {location: each for location, each in latest.items() if has_row(each)}
        write_table(self.table, rows, [self.explainer.manifest])
        return rows

    def _find_the_decided(self) -> None:
        decisions = self.store.decisions()
        self.whereabouts.read_all({each.path for each in decisions if each.path})
        latest = _latest((each.location, each) for each in decisions if each.location)
        if lost := [at for at, each in latest.items() if has_row(each) and not self.whereabouts.of(each)]:
            notice(
                "Decisions left out of the table, as their images have changed or can't be found: "
                f"{len(lost):,}, such as {min(lost)}"
            )


def _latest(decisions: Iterable[tuple[str, Decision]]) -> dict[str, Decision]:
    """The last under each key, in the order in which those were made."""
    latest: dict[str, Decision] = {}
    for key, decision in decisions:
        latest.pop(key, None)
        latest[key] = decision
    return latest
