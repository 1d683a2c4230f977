"""The rows of a job that wait for a reviewer, worst first. A row's number is its rank in this order."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcbm_serve.batch.store.results import FinishedJob
from gcbm_serve.errors import ImageError
from gcbm_serve.images.decoding import image_size
from gcbm_serve.images.regions import Box, in_fractions, parse_box, pixel_box
from gcbm_serve.records.boxes import SAME_SUBJECT
from gcbm_serve.records.calibration import NOVEL
from gcbm_serve.records.record import Record
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables.suspects import IN_DOUBT


class QueuedRow(Record):
    number: int
    position: int
    """In the job."""
    path: str
    label: str
    confidence: float
    novelty: float | None
    review_reason: str | None
    overrides: str | None
    """Those under which the job gave this answer, as JSON."""
    in_doubt: str | None = None
    """What a report has against its labels."""


_SHOWN = [name for name in QueuedRow.model_fields if name not in ("number", "position", IN_DOUBT)]


class Queue:
    """It holds a few short columns, so a million rows fit in memory."""

    def __init__(self, job: FinishedJob, everything: bool) -> None:
        parts, start = [], 0
        self.calibrated = True
        """Whether the model was when it scored the job. If not, it gave no novelty and marked no row."""
        is_ranked = IN_DOUBT in job.record.columns  # By a report, all of whose rows need a look.
        shown = [*_SHOWN, *[IN_DOUBT] * is_ranked]
        for part in job.tables([*shown, "needs_review", "error"]):
            answered = pc.is_null(part["error"])
            self.calibrated &= part["novelty"].filter(answered).null_count == 0
            wanted = answered if everything or is_ranked else pc.and_(answered, part["needs_review"])
            positions = pa.array(np.arange(start, start + len(part)))
            parts.append(part.select(shown).append_column("position", positions).filter(wanted))
            start += len(part)
        listed = pa.concat_tables(parts)
        rows = listed.filter(~pc.field("path").isin(job.with_several_regions()))
        if left_out := len(listed) - len(rows):
            notice(
                f"Left out {left_out:,} rows whose image has several regions, as a decision is about a whole "
                "image. To review them, score one region of each image in a job."
            )
        # The novel come first, since their confidence means nothing. uploads.js has the same order.
        novel = pc.fill_null(pc.equal(rows["review_reason"], NOVEL), False)
        rank = pc.if_else(novel, pc.negate(rows["novelty"]), rows["confidence"])
        self._rows = rows.take(pc.sort_indices(rows["position"] if is_ranked else rank)).combine_chunks()
        identity = repr((job.folder.output.url, job.record.input_digest, job.record.model_id)).encode()
        self.key = hashlib.sha256(identity + self._rows["position"].to_numpy().tobytes()).hexdigest()[:16]
        """It differs wherever a number may mean another image, as for a tab left open from another review."""
        hashes = np.fromiter(
            (hash(path) for part in self._rows["path"].chunks for path in part.to_pylist()),
            np.int64,
            len(self),
        )
        self.positions, self.job_digest = self._rows["position"].to_numpy(), job.record.input_digest
        self._job, self.region = job, lru_cache(maxsize=4096)(self._region)
        self._by_hash = np.argsort(hashes)
        self._hashes = hashes[self._by_hash]

    def __len__(self) -> int:
        return len(self._rows)

    def rows(self, start: int, count: int) -> list[QueuedRow]:
        found = self._rows.slice(start, count).to_pylist()
        return [QueuedRow(number=number, **fields) for number, fields in enumerate(found, start)]

    def numbers_of(self, paths: Sequence[str]) -> list[list[int]]:
        """For each of them. By a binary search, since a dict of a million paths would be large."""
        hashes = np.fromiter(map(hash, paths), np.int64, len(paths))
        starts, ends = (self._hashes.searchsorted(hashes, side).tolist() for side in ("left", "right"))
        return [self._by_hash[start:end].tolist() for start, end in zip(starts, ends, strict=True)]

    def may_show(self, number: int, region: str) -> bool:
        """Whether what was said of that box, in fractions, can be about the row's own region."""
        own = self.region(int(self.positions[number]))
        return own is None or own.overlap(parse_box(region)) >= SAME_SUBJECT

    def _region(self, position: int) -> Box | None:
        """In fractions of the image's sides. None if the row has none, or it can't be read."""
        with suppress(ImageError):
            if (roi := self._job.roi(position)) is not None:
                size = image_size(self._job.image(position), upright=True)
                return in_fractions(pixel_box(roi, size), size)
        return None
