"""The candidate that is another encoder: a small student, which learns the run's states from its images."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import cross_val_predict
from torch import nn

from export.tuning.distillation import LEAST_SECONDS, Student, educate, recorded, shrunk, why_no_student
from export.tuning.search import Search
from export.tuning.shrinking import Shrink, rows_for
from export.tuning.student import StudentEncoder
from gcbm_serve.bundle.tuning import Stage
from gcbm_serve.errors import EncoderError, ExportError
from gcbm_serve.records.contract import Floats
from gcbm_serve.system.terminal import notice
from training.data import ImageFile
from training.encoders import Encoder, load_encoder
from training.runs.run import Run

_SIZE, _STRIDE = 80, 16
_WINDOWS = (1, 3 / 4, 5 / 8, 1 / 2)  # Shares of the width of `pixels`.
_PILOT_IMAGES = 800
_LEAST_START = 0.5
_SHARE_OF_TIME = 0.6  # Of what is left. The rest is for judging it, and for the other candidates.


def try_student(search: Search) -> None:
    """Teach one, and try it alone: in fp32, and then in int8 or before the whole model."""
    name = search.goal.student
    if name is None or search.whole.size < 1.5 * _SIZE:
        return
    if _seconds_to_teach(search) < LEAST_SECONDS:
        notice("There is no time to teach a student. Raise --minutes to try one.")
        return
    if objection := why_no_student(search):
        notice(f"Leaving the student out. {objection}")
        return
    try:
        student = _taught(search, name)
    except (EncoderError, ExportError) as error:
        notice(f"Leaving the student out. {error}")
        return
    alone = search.try_alone(student)
    if alone and alone.passed and search.goal.int8:
        search.try_alone(student.model_copy(update={"precision": "int8"}))
    search.try_cascades(alone)


def _taught(search: Search, name: str) -> Student:
    bench, pool, goal = search.bench, search.pool, search.goal
    run, shape = bench.run, bench.check.pixels.shape[1:]
    backbone = _backbone(name, size := _size_for(_SIZE, shape))
    files, features = pool.dataset.images()[pool.unseen :], pool.features[pool.unseen :]
    windows = [round(share * shape[1]) for share in (_WINDOWS if goal.crop else _WINDOWS[:1])]
    shrinks = {window: Shrink(shape, window, size) for window in windows}
    window = _best_window(run, backbone, shrinks, files[:_PILOT_IMAGES], features[:_PILOT_IMAGES])

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        encoder = StudentEncoder(backbone, shrinks[window], features)
    student = Student(size=size[0], window=window, precision="fp32", student=recorded(name))
    educate(search, student, encoder, _seconds_to_teach(search), goal.checkpoint)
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
    for window, images in zip(shrinks, shrunk(run, files, list(shrinks.values())), strict=True):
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


def _seconds_to_teach(search: Search) -> float:
    return _SHARE_OF_TIME * search.seconds_left
