"""How any student is taught and tried: what it learns from, for how long, and when it can't pass."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from pydantic import PrivateAttr
from torch import Tensor
from typing_extensions import Self

from export.tuning.candidate import Candidate, StandIn
from export.tuning.ood_frames import ood_frames
from export.tuning.search import Search
from export.tuning.shrinking import Shrink
from gcbm_serve.bundle.tuning import Plan, Stage
from gcbm_serve.errors import EncoderError, ExportError
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.monitoring.gate import least_drop
from gcbm_serve.records.contract import Floats
from gcbm_serve.system.terminal import notice, tracked
from training.data import Dataset, ImageFile
from training.encoders import Encoder
from training.features.augmentation import Augmenter
from training.features.batches import in_batches
from training.features.encoding import decoded_ahead
from training.fitting.checkpoint import Checkpoint
from training.fitting.distillation import Targets, distil
from training.runs.run import Run
from training.search.pilot import Pilot, pilot_rows
from training.settings.run import Change

_LEAST_SECONDS = 20
_OOD_FRAMES = 120
_SLIGHT: tuple[Change, ...] = ("mirror", "shift")  # They change a state too little to compute it again.


class Recipe(NamedTuple):
    title: str
    peak_rate: float
    share_of_time: float
    """Of what is left. The rest is for judging it, and for the other candidates."""
    checkpoint_suffix: str


class Student(Candidate):
    _stand_in: StandIn = PrivateAttr()

    @classmethod
    def of(cls, stand_in: StandIn, name: str, stage: Stage) -> Self:
        """`name` is that of its backbone. A bundle travels, so the manifest gets no folder of ours."""
        source, _, location = name.partition(":")
        name = f"{source}:{Path(location).name}" if Path(location).expanduser().is_dir() else name
        student = cls(size=stage.size, window=stage.window, precision=stage.precision, student=name)
        student._stand_in = stand_in
        return student

    def build(self, run: Run) -> StandIn:
        return self._stand_in


def try_student(
    search: Search, recipe: Recipe, untaught: Callable[[], Student], least_seconds: float = 0
) -> Plan | None:
    """Teach one, and try it alone and before the whole model. The plan is that of it alone."""
    try:
        _check_prospects(search, recipe, least_seconds)
        student = untaught()
        _teach(search, student, recipe)
    except (EncoderError, ExportError) as error:
        notice(f"Leaving {recipe.title} out. {error}")
        return None
    alone = search.try_alone(student)
    search.try_cascades(alone)
    return alone


def _check_prospects(search: Search, recipe: Recipe, least_seconds: float) -> None:
    pool, limit = search.pool, min(search.tuning.max_drop, search.tuning.max_concept_drop)
    if search.profiler.run.index.places:
        raise ExportError("Its maps would not be how it computed the concepts.")
    if limit < least_drop(pool.unseen):
        raise ExportError(
            f"The {pool.unseen:,} images that can be kept from it can't rule out a drop of {limit:g} points."
        )
    if recipe.share_of_time * search.seconds_left < max(least_seconds, _LEAST_SECONDS):
        raise ExportError("There is no time to teach it. Raise --minutes to try it.")


def _teach(search: Search, student: Student, recipe: Recipe) -> None:
    """On all but the pool's unseen images, and on frames unlike them, so that it knows a novel image."""
    profiler, pool, run = search.profiler, search.pool, search.profiler.run
    seconds, stand_in = max(recipe.share_of_time * search.seconds_left, _LEAST_SECONDS), student.build(run)
    rows = np.arange(pool.unseen, len(pool.dataset))
    dataset = pool.dataset.take(rows)
    (pixels,) = shrunk(run, dataset.images(), [stand_in.shrink])
    images = _targets(run, pixels, pool.features[rows])
    if pool.labelled:
        known, has_class = torch.tensor(dataset.concepts), torch.tensor(dataset.splits != "")
        images.concepts.copy_(known.where(~known.isnan(), images.concepts))
        images.classes[has_class] = torch.eye(len(run.index.trained_classes))[dataset.labels][has_class]
    frames = ood_frames(profiler.calibration, _OOD_FRAMES, seed=0)
    ood = _targets(run, _bytes(stand_in.shrink, frames), profiler.encode(profiler.plain, frames))

    identity = repr((run.index.model_id, search.options.student, student, dataset.paths))
    path = Path(f"{Path(search.options.out).resolve()}{recipe.checkpoint_suffix}")
    checkpoint = Checkpoint(path, hashlib.sha256(identity.encode()).hexdigest())
    augment = Augmenter(_changes(search, stand_in, dataset, pixels))
    distil(stand_in.network, run.model, images, ood, recipe.peak_rate, seconds, checkpoint, augment)
    search.checkpoints.append(path)


def _changes(search: Search, stand_in: StandIn, dataset: Dataset, pixels: Tensor) -> tuple[Change, ...]:
    """Those that the run allows, or else that spoil no label. If nothing can tell, it only shifts."""
    if (allowed := search.profiler.run.index.settings.augment) is not None:
        return tuple(change for change in _SLIGHT if change in allowed)
    backbone = stand_in.network.backbone
    if not (isinstance(backbone, Encoder) and search.pool.labelled and len(rows := pilot_rows(dataset))):
        return ("shift",)
    pilot = Pilot(dataset.take(rows), copy.deepcopy(backbone).eval())
    return pilot.safe_changes(pixels[rows].numpy(), among=_SLIGHT)


def shrunk(run: Run, files: Sequence[ImageFile], shrinks: list[Shrink]) -> list[Tensor]:
    batches = [[files[row] for row in rows] for rows in in_batches(np.arange(len(files)), 32)]
    decoded = zip(
        tracked("Reading images", batches), decoded_ahead(batches, run.encoder().preprocessing), strict=True
    )
    parts = [[_bytes(shrink, pixels) for shrink in shrinks] for _, pixels in decoded]
    return [torch.cat(each) for each in zip(*parts, strict=True)]


def _targets(run: Run, pixels: Tensor, features: Floats) -> Targets:
    answers = run.head(run.head.states(features))
    taught = answers.state, answers.concept_probs, np.exp(answers.class_log_probs())
    return Targets(pixels, *(torch.tensor(each, dtype=torch.float32) for each in taught))


def _bytes(shrink: Shrink, pixels: Pixels) -> Tensor:
    return shrink.forward(torch.from_numpy(pixels)).round().clamp(0, 255).to(torch.uint8).contiguous()
