"""The student that is the run's own encoder on fewer pixels, for classes too fine for a small one."""

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import Self

from export.tuning.candidate import fit_adapter
from export.tuning.distillation import LEAST_SECONDS, Student, educate, recorded, why_no_student
from export.tuning.reduction import ReducedEncoder, Reduction, quality
from export.tuning.search import Search
from export.tuning.student import Learner
from gcbm_serve.bundle.tuning import Stage
from gcbm_serve.errors import EncoderError, ExportError
from gcbm_serve.records.contract import Floats
from gcbm_serve.system.terminal import notice

_PROMISING = 0.75  # Its cost as a share of the best plan's. It will still send some images on.
_SHARE_OF_TIME = 0.8  # Of what is left. The rest is for judging it.
_LEAST_EPOCHS = 2
_STEP_COST = 3  # Of learning from an image, over answering it.


class OwnStudent(Student):
    def work(self, whole: Stage) -> float:
        return (self.size / whole.size) ** 2


class OwnEncoder(Learner):
    rate = 2e-5  # On cub100, DINOv2-small at 112 px then nears its untaught self at 140 px in four epochs.

    def __init__(self, reduced: ReducedEncoder, grid: int, own: Floats, original: Floats) -> None:
        """It starts as the reduction, with an adapter from its `own` features to the `original`'s."""
        super().__init__()
        self.reduced, self.shrink, self.grid = reduced, reduced.shrink, grid
        adapter, _ = fit_adapter(own, original)
        self.projection = nn.Linear(own.shape[-1], original.shape[-1])
        self.projection.load_state_dict({"weight": adapter.weight.T, "bias": torch.zeros(original.shape[-1])})
        self.offset = adapter.bias

    def train(self, mode: bool = True) -> Self:
        """Dropout, or new statistics in a batch norm, would undo the start that the adapter gives it."""
        return super().train(False)

    def features(self, images: Tensor) -> Tensor:
        projected: Tensor = self.projection(self.reduced.features(images, self.grid))
        return projected + self.offset


def try_own_student(search: Search) -> None:
    """Teach the smallest reduction that fell short, if that could beat the best plan by enough."""
    short = [
        stage for stage, fit in search.fitted.items() if isinstance(stage, Reduction) and not fit.alone.passed
    ]
    if not short or search.goal.student is None or why_no_student(search):
        return
    start = min(short, key=lambda stage: (stage.size, -quality(search.fitted[stage].alone)))
    if search.fitted[start].alone.cost > _PROMISING * search.best.cost:
        return
    lessons = len(search.pool.dataset) - search.pool.unseen
    epoch = _STEP_COST * search.plain_seconds * start.work(search.whole) * lessons
    if _SHARE_OF_TIME * search.seconds_left < max(_LEAST_EPOCHS * epoch, LEAST_SECONDS):
        notice(f"There is no time to teach the encoder at {start.size} px. Raise --minutes to try it.")
        return
    try:
        student = _taught(search, start)
    except (EncoderError, ExportError) as error:
        notice(f"Leaving the taught encoder out. {error}")
        return
    search.try_cascades(search.try_alone(student))


def _taught(search: Search, start: Reduction) -> OwnStudent:
    pool, run, checkpoint = search.pool, search.bench.run, search.goal.checkpoint
    assert run.index.encoder is not None
    rows = np.arange(pool.unseen, pool.judged)  # The reduction's own adapter has seen the unseen images.
    own = search.bench.features(start, pool.dataset.take(rows).images())
    encoder = OwnEncoder(ReducedEncoder(run, start), run.grid, own, pool.features[rows])
    student = OwnStudent(**start.model_dump(), student=recorded(run.index.encoder.name))
    kept_in = checkpoint and checkpoint.with_suffix(".own.checkpoint")
    educate(search, student, encoder, _SHARE_OF_TIME * search.seconds_left, kept_in)
    return student
