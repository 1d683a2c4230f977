"""One job under review: its answers, its images, and what the reviewer has decided."""

import hashlib
import os
import threading
from contextlib import suppress
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path

from gcbm_serve.batch.results import FinishedJob
from gcbm_serve.errors import ImageError, OutputError
from gcbm_serve.prediction import Prediction
from gcbm_serve.predictor import Predictor
from gcbm_serve.terminal import notice
from service.feedback.correction import Decision, correction_of
from service.feedback.store import FeedbackStore, StoredImage
from service.feedback.table import has_row, path_from, write_table
from service.messages import Remark
from service.review.queue import Queue, Row


class Desk:
    """The store is the record. The table is written again from it, after each decision."""

    def __init__(self, job: FinishedJob, queue: Queue, predictor: Predictor, table: Path) -> None:
        self.job, self.queue, self.predictor, self.table = job, queue, predictor, table
        file = table.with_suffix(".sqlite")
        if table.exists() and not file.exists():
            raise OutputError(
                f"{table} exists, and is not from gcbm review. Move it, or choose another --out."
            )
        self.store = FeedbackStore.for_writing(file)
        self._writing = threading.Lock()
        self._hashes: dict[str, str] = {}
        # Every edit needs its row's state, which costs a pass of the encoder if the job kept none.
        self.predict = lru_cache(maxsize=64)(self._predict)
        self._table_path = cache(self._path_in_table)
        self._set_aside_the_outdated()
        self.write_table()

    def decisions(self) -> dict[str, Decision]:
        """Each path's latest, the most recent last. One about an earlier file of that name doesn't count."""
        latest: dict[str, Decision] = {}
        for decision in self.store.decisions():
            path, sha256 = decision.path, decision.image_sha256
            if path is not None and self._hashes.get(path, sha256) == sha256:
                latest.pop(path, None)
                latest[path] = decision
        return latest

    def reviewed(self) -> list[int]:
        """The numbers of the rows that have their class."""
        return self.queue.numbers_of([path for path, each in self.decisions().items() if each.settles_class])

    def resume_at(self) -> int:
        """The first row without a class, from the one last worked on. Rows that were skipped come after."""
        last = self.queue.numbers_of(list(self.decisions())[-1:]) or [0]
        reviewed, onwards = set(self.reviewed()), chain(range(last[0], len(self.queue)), range(last[0]))
        return next((number for number in onwards if number not in reviewed), last[0])

    def decide(self, row: Row, remark: Remark) -> None:
        """Return once the decision is on the disk."""
        content, schema = self.job.image(row.position), self.predictor.manifest
        decision = remark.decision(hashlib.sha256(content).hexdigest(), row.path, schema)
        correction = correction_of(decision, self.predict(row).state, self.predictor)
        # Training reads only local files, so `gcbm feedback` must be able to unpack any other image.
        image = None if self.file_of(row.path) else StoredImage.of(content)
        with self._writing:
            self.store.add(correction, schema, image)
            self._hashes[row.path] = decision.image_sha256
            try:
                self.write_table()
            except OutputError as error:  # On Windows, a spreadsheet holds it.
                notice(f"{error} The decision is saved, and goes into the table with the next.")

    def write_table(self) -> dict[str, Decision]:
        """Return the decisions that it holds."""
        decisions = {path: each for path, each in self.decisions().items() if has_row(each)}
        rows = {self._table_path(path): each for path, each in decisions.items()}
        write_table(self.table, rows, [self.predictor.manifest])
        return decisions

    def file_of(self, path: str) -> Path | None:
        """None for an image in a shard or in a remote store."""
        place = self.job.root / path
        return Path(place.path) if place.is_local and os.path.isfile(place.path) else None  # noqa: PTH113

    def _predict(self, row: Row) -> Prediction:
        if state := self.job.state(row.position):
            return self.predictor.intervene(state, None)
        return self.predictor.predict(self.job.image(row.position))

    def _set_aside_the_outdated(self) -> None:
        earlier = self.decisions()
        rows = [self.queue.rows(number, 1)[0] for number in self.queue.numbers_of(earlier)]
        for row in sorted(rows, key=lambda row: row.position):  # Each part and shard is then read once.
            with suppress(ImageError):
                self._hashes[row.path] = hashlib.sha256(self.job.image(row.position)).hexdigest()
        if changed := earlier.keys() - self.decisions().keys():
            notice(
                f"Images to review again, as their files changed: {len(changed):,}, such as {min(changed)}"
            )

    def _path_in_table(self, path: str) -> str:
        return path_from(self.table, file) if (file := self.file_of(path)) else path
