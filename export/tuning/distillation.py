"""The candidate that is another encoder: a small student, which learns the run's states from its images."""

import hashlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from pydantic import PrivateAttr
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import cross_val_predict
from torch import Tensor, nn

from export.tuning.candidate import Candidate, StandIn
from export.tuning.search import Search
from export.tuning.shrinking import Shrink, rows_for
from export.tuning.strangers import strange_frames
from export.tuning.student import Lessons, StudentEncoder, teach
from gcbm_serve.bundle.tuning import Stage
from gcbm_serve.errors import EncoderError, ExportError
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.model.contract import Floats
from gcbm_serve.model.novelty import Novelty
from gcbm_serve.system.terminal import notice, tracked
from training.calibration.novelty import blank_frames, fit_novelty
from training.data.regions import ImageFile
from training.encoders import Encoder, load_encoder
from training.features.encoding import decoded_ahead
from training.fitting.checkpoint import Checkpoint
from training.fitting.examples import in_batches
from training.run import Run

_SIZE, _STRIDE = 80, 16
_WINDOWS = (1, 3 / 4, 5 / 8, 1 / 2)  # Shares of the width of `pixels`.
_PILOT_IMAGES = 800
_LEAST_START = 0.5
_SHARE_OF_TIME = 0.6  # Of what is left. The rest is for judging it, and for the other candidates.
_LEAST_SECONDS = 20
_STRANGERS_TAUGHT, _STRANGERS_ASKED = 120, 60
_PLAINLY_NOVEL = 1.1  # Nearer to the limit, the original's own verdict is a matter of chance.


class Student(Candidate):
    _encoder: StudentEncoder = PrivateAttr()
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


def try_student(search: Search) -> None:
    """Teach one, and try it alone: in fp32, and then in int8 or before the whole model."""
    run, name = search.bench.run, search.goal.student
    if name is None or search.whole.size < 1.5 * _SIZE:
        return
    if _seconds_to_teach(search) < _LEAST_SECONDS:
        notice("There is no time to teach a student. Raise --minutes to try one.")
        return
    if run.index.places:
        notice("Leaving the student out. Its maps would not be how it computed the concepts.")
        return
    try:
        student = _taught(search, name)
    except (EncoderError, ExportError) as error:
        notice(f"Leaving the student out. {error}")
        return
    alone = search.try_alone(student, paid_for=True)
    if alone and alone.passed and search.goal.int8:
        search.try_alone(student.model_copy(update={"precision": "int8"}), paid_for=True)
    search.try_cascades(alone)


def _taught(search: Search, name: str) -> Student:
    bench, pool, goal = search.bench, search.pool, search.goal
    run, shape = bench.run, bench.check.pixels.shape[1:]
    backbone = _backbone(name, size := _size_for(_SIZE, shape))
    rows = np.arange(pool.unseen, len(pool.dataset))
    dataset, features = pool.dataset.take(rows), pool.features[rows]
    files = dataset.images()
    windows = [round(share * shape[1]) for share in (_WINDOWS if goal.crop else _WINDOWS[:1])]
    shrinks = {window: Shrink(shape, window, size) for window in windows}
    window = _best_window(run, backbone, shrinks, files[:_PILOT_IMAGES], features[:_PILOT_IMAGES])

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        encoder = StudentEncoder(backbone, shrinks[window], features)
    source, _, location = name.partition(":")  # A bundle travels, so it names no folder of ours.
    recorded = f"{source}:{Path(location).name}" if Path(location).expanduser().is_dir() else name
    student = Student(size=size[0], window=window, precision="fp32", student=recorded)
    student._encoder, student._wariness = encoder, _Wariness(search)

    frames = strange_frames(bench.calibration, _STRANGERS_TAUGHT, seed=0)
    (images,) = _shrunk(run, files, [encoder.shrink])
    lessons = _lessons(run, images, features)
    if pool.labelled:
        known, has_class = torch.tensor(dataset.concepts), torch.tensor(dataset.splits != "")
        lessons.concepts.copy_(known.where(~known.isnan(), lessons.concepts))
        lessons.classes[has_class] = torch.eye(len(dataset.classes))[dataset.labels][has_class]
    strange = _one_by_one(lambda pixels: bench.encode(bench.plain, pixels), frames)
    strangers = _lessons(run, _bytes(encoder.shrink(torch.from_numpy(frames))), strange)
    fingerprint = hashlib.sha256(
        repr((run.index.model_id, name, student, dataset.paths)).encode()
    ).hexdigest()
    checkpoint = Checkpoint(goal.checkpoint, fingerprint) if goal.checkpoint else None
    teach(encoder, run.model, lessons, strangers, max(_seconds_to_teach(search), _LEAST_SECONDS), checkpoint)
    return student


def untaught(stage: Stage, shape: tuple[int, ...], features: Floats) -> StudentEncoder:
    """An encoder of the same cost as the student of that `stage`, for `pixels` of this `shape`."""
    assert stage.student is not None
    size = _size_for(stage.size, shape)
    return StudentEncoder(_backbone(stage.student, size), Shrink(shape, stage.window, size), features)


def _size_for(width: int, shape: tuple[int, ...]) -> tuple[int, int]:
    return width, rows_for(width, shape, _STRIDE)


def _backbone(name: str, size: tuple[int, int]) -> Encoder:
    backbone, _ = load_encoder(name, size, check=False)
    # At this size, a ResNet's last stage sees nine positions, and has three quarters of the weights.
    if hasattr(model := getattr(backbone, "model", None), "layer4"):
        model.layer4 = model.fc = nn.Identity()  # type: ignore[union-attr]
    return backbone


@torch.no_grad()
def _best_window(
    run: Run, backbone: Encoder, shrinks: dict[int, Shrink], files: Sequence[ImageFile], features: Floats
) -> int:
    """That from which the untaught student's features best predict the original's concepts.

    Raises `EncoderError` if it starts so far behind that the time is better spent on other candidates.
    """
    answers, trials = run.head(run.head.states(features)), {}
    for window, images in zip(shrinks, _shrunk(run, files, list(shrinks.values())), strict=True):
        own = torch.cat([backbone(batch) for batch in images.split(32)]).numpy()
        own = (own - own.mean(0)) / own.std(0).clip(min=1e-6)
        trials[window] = own, RidgeCV(np.geomspace(10, 1e4, 7)).fit(own, answers.concept_probs)
    window = max(trials, key=lambda window: trials[window][1].best_score_)
    own, ridge = trials[window]
    classes = cross_val_predict(
        Ridge(ridge.alpha_), own, np.exp(answers.class_log_probs()), cv=min(10, len(own))
    )
    if (agreement := np.mean(classes.argmax(1) == answers.winners())) < _LEAST_START:
        raise EncoderError(f"Untaught, it finds the original's class for only {agreement:.0%} of the images.")
    return window


def _shrunk(run: Run, files: Sequence[ImageFile], shrinks: list[Shrink]) -> list[Tensor]:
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


def _seconds_to_teach(search: Search) -> float:
    return _SHARE_OF_TIME * (search.goal.deadline - time.monotonic())
