"""What any student learns from, and how it is asked about strange images."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from pydantic import PrivateAttr
from torch import Tensor

from export.tuning.candidate import Candidate, StandIn
from export.tuning.ood_frames import strange_frames
from export.tuning.search import Search
from export.tuning.shrinking import Shrink
from export.tuning.student import Learner, Lessons, teach
from gcbm_serve.bundle.tuning import Stage
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.novelty import Novelty
from gcbm_serve.system.terminal import tracked
from training.calibration.novelty import blank_frames, fit_novelty
from training.data import ImageFile
from training.features.encoding import decoded_ahead
from training.fitting.checkpoint import Checkpoint
from training.fitting.examples import in_batches
from training.metrics.intervals import UNSEEN_IMAGES
from training.runs.run import Run

LEAST_SECONDS = 20
_STRANGERS_TAUGHT = 120
_STRANGERS_ASKED = 150  # Of fewer than 50 that count, 98% would mean all, and one frame would decide.
_PLAINLY_NOVEL = 1.1  # Nearer to the limit, the original's own verdict is a matter of chance.


class Student(Candidate):
    _encoder: Learner = PrivateAttr()
    _wariness: "_Wariness | None" = PrivateAttr(None)

    def build(self, run: Run) -> StandIn:
        return self._encoder

    def work(self, whole: Stage) -> float:
        return 0.01 if self.precision == "int8" else 0.02

    def adapt(self, own: Floats, original: Floats) -> tuple[None, Floats]:
        return None, own

    def novel_kept(self, features: Floats, encode: Callable[[Pixels], Floats]) -> float | None:
        return self._wariness(features, encode) if self._wariness else None


class _Wariness:
    """Asks a student about strange frames that it has never seen, and that the original marks as novel."""

    def __init__(self, search: Search) -> None:
        run, bench = search.bench.run, search.bench
        self._head, self._unseen = run.head, search.pool.unseen
        self._blanks = blank_frames(run.encoder().preprocessing.size)
        frames = strange_frames(bench.check.pixels, _STRANGERS_ASKED, seed=1)
        original = self._novelty(
            search.pool.features, lambda pixels: bench.encode(bench.plain, pixels), frames
        )
        self._frames = frames[original > _PLAINLY_NOVEL]

    def __call__(self, features: Floats, encode: Callable[[Pixels], Floats]) -> float | None:
        return (
            float(np.mean(self._novelty(features, encode, self._frames) > 1)) if len(self._frames) else None
        )

    def _novelty(self, features: Floats, encode: Callable[[Pixels], Floats], frames: Pixels) -> Floats:
        held_out, others = np.split(self._head.states(features), [self._unseen])
        blanks, strange = (self._head.states(_one_by_one(encode, each)) for each in (self._blanks, frames))
        return np.asarray(Novelty(fit_novelty(others, held_out, blanks))(strange), np.float32)


def why_no_student(search: Search) -> str | None:
    pool, goal = search.pool, search.goal
    if search.bench.run.index.places:
        return "Its maps would not be how it computed the concepts."
    limit = min(goal.max_drop, goal.max_concept_drop)
    if pool.by_labels and limit * pool.unseen < 100 * UNSEEN_IMAGES:
        return (
            f"The {pool.unseen:,} images that can be kept from it can't rule out a drop of {limit:g} points."
        )
    return None


def recorded(name: str) -> str:
    """An encoder's name for the manifest. A bundle travels, so it names no folder of ours."""
    source, _, location = name.partition(":")
    return f"{source}:{Path(location).name}" if Path(location).expanduser().is_dir() else name


def educate(search: Search, student: Student, encoder: Learner, seconds: float, kept_in: Path | None) -> None:
    """Teach `encoder` on all but the pool's unseen images, and make it the `student`'s."""
    bench, pool, run = search.bench, search.pool, search.bench.run
    rows = np.arange(pool.unseen, len(pool.dataset))
    dataset, features = pool.dataset.take(rows), pool.features[rows]
    student._encoder, student._wariness = encoder, _Wariness(search)

    frames = strange_frames(bench.calibration, _STRANGERS_TAUGHT, seed=0)
    (images,) = shrunk(run, dataset.images(), [encoder.shrink])
    lessons = _lessons(run, images, features)
    if pool.labelled:
        known, has_class = torch.tensor(dataset.concepts), torch.tensor(dataset.splits != "")
        lessons.concepts.copy_(known.where(~known.isnan(), lessons.concepts))
        lessons.classes[has_class] = torch.eye(len(dataset.classes))[dataset.labels][has_class]
    strange = _one_by_one(lambda pixels: bench.encode(bench.plain, pixels), frames)
    strangers = _lessons(run, _bytes(encoder.shrink(torch.from_numpy(frames))), strange)
    fingerprint = hashlib.sha256(
        repr((run.index.model_id, search.goal.student, student, dataset.paths)).encode()
    ).hexdigest()
    checkpoint = Checkpoint(kept_in, fingerprint) if kept_in else None
    teach(encoder, run.model, lessons, strangers, max(seconds, LEAST_SECONDS), checkpoint)
    search.checkpoints += [kept_in] if kept_in else []


def shrunk(run: Run, files: Sequence[ImageFile], shrinks: list[Shrink]) -> list[Tensor]:
    batches = [[files[row] for row in rows] for rows in in_batches(np.arange(len(files)), 32)]
    decoded = zip(
        tracked("Reading images", batches), decoded_ahead(batches, run.encoder().preprocessing), strict=True
    )
    parts = [[_bytes(shrink(torch.from_numpy(pixels))) for shrink in shrinks] for _, pixels in decoded]
    return [torch.cat(each) for each in zip(*parts, strict=True)]


def _lessons(run: Run, images: Tensor, features: Floats) -> Lessons:
    answers = run.head(run.head.states(features))
    taught = answers.state, answers.concept_probs, np.exp(answers.class_log_probs())
    return Lessons(images, *(torch.tensor(each, dtype=torch.float32) for each in taught))


def _bytes(images: Tensor) -> Tensor:
    return images.round().clamp(0, 255).to(torch.uint8).contiguous()


def _one_by_one(encode: Callable[[Pixels], Floats], frames: Pixels) -> Floats:
    return np.concatenate([encode(frame[None]) for frame in frames])
