"""The two students: a small pretrained network, and the run's own encoder on fewer pixels."""

from functools import partial

import numpy as np
import torch
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import cross_val_predict
from torch import nn

from export.tuning.candidate import StandIn, fit_adapter
from export.tuning.distillation import Recipe, Student, shrunk, try_student
from export.tuning.reduction import Reduction, quality
from export.tuning.search import Search
from export.tuning.shrinking import Shrink
from gcbm_serve.bundle.tuning import Stage
from gcbm_serve.errors import EncoderError
from gcbm_serve.records.contract import Floats
from training.encoders import load_encoder
from training.fitting.distillation import StudentNetwork

_SMALL = Recipe("the student", peak_rate=1.5e-3, share_of_time=0.6, checkpoint_suffix=".checkpoint")
_SIZE, _STRIDE = 80, 16
_WINDOWS = (1, 3 / 4, 5 / 8, 1 / 2)  # Shares of the width of `pixels`.
_PILOT_IMAGES = 800
_LEAST_START = 0.5

# At this rate on cub100, DINOv2-small at 112 px nears its untaught self at 140 px in four epochs.
_OWN = Recipe("the taught encoder", peak_rate=2e-5, share_of_time=0.8, checkpoint_suffix=".own.checkpoint")
_PROMISING = 0.75  # Its cost as a share of the best plan's. It will still send some images on.
_LEAST_EPOCHS = 2
_STEP_COST = 3  # Of learning from an image, over answering it.


def try_small_student(search: Search) -> None:
    """In fp32, and then in int8 if that passes."""
    name = search.options.student
    if name is None or search.whole.size < 1.5 * _SIZE:
        return
    alone = try_student(search, _SMALL, partial(_small_student, search, name))
    if alone and alone.passed and search.options.int8:
        assert isinstance(alone.main, Student)
        search.try_alone(alone.main.model_copy(update={"precision": "int8"}))


def try_own_student(search: Search) -> None:
    """For classes too fine for a small one: the smallest reduction that fell short, if it could win."""
    alone = {stage: fit.alone for stage, fit in search.fitted.items() if isinstance(stage, Reduction)}
    short = [stage for stage, plan in alone.items() if not plan.passed]
    if not short or search.options.student is None:
        return
    start = min(short, key=lambda stage: (stage.size, -quality(alone[stage])))
    if alone[start].cost <= _PROMISING * search.best.cost:
        images = _LEAST_EPOCHS * (len(search.pool.dataset) - search.pool.unseen)
        least_seconds = search.seconds_for(images, _STEP_COST * start.work(search.whole))
        try_student(search, _OWN, partial(_own_student, search, start), least_seconds)


def _own_student(search: Search, start: Reduction) -> Student:
    """It starts as the reduction, with an adapter from its features to the original's."""
    pool, run = search.pool, search.profiler.run
    assert run.index.encoder is not None
    rows = np.arange(pool.unseen, pool.judged)  # The reduction's own adapter has seen the unseen images.
    own = search.profiler.features(start, pool.dataset.take(rows).images())
    adapter, _ = fit_adapter(own, pool.features[rows], pool.dataset.units()[rows])
    reduced, projection = start.build(run), nn.Linear(*adapter.weight.shape)
    projection.load_state_dict({"weight": adapter.weight.T, "bias": torch.zeros(projection.out_features)})
    # Dropout, or new statistics in a batch norm, would undo the start that the adapter gives it.
    network = StudentNetwork(reduced.network, projection, adapter.bias.data).eval()
    return Student.of(StandIn(reduced.shrink, network), run.index.encoder.name, start)


def _small_student(search: Search, name: str) -> Student:
    pool, shape = search.pool, search.profiler.check.pixels.shape[1:]
    windows = [round(share * shape[1]) for share in (_WINDOWS if search.options.crop else _WINDOWS[:1])]
    shrinks = {window: Shrink(shape, window, _SIZE, _STRIDE) for window in windows}
    network = _small_network(name, shrinks[shape[1]].size, pool.features[pool.unseen :])
    window = _best_window(search, network.backbone, shrinks)
    stage = Stage(size=_SIZE, window=window, precision="fp32")
    return Student.of(StandIn(shrinks[window], network.train()), name, stage)


def untaught(stage: Stage, shape: tuple[int, ...], features: Floats) -> StandIn:
    """An encoder of the same cost as the small student of that `stage`, for `pixels` of this `shape`."""
    assert stage.student is not None
    shrink = Shrink(shape, stage.window, stage.size, _STRIDE)
    return StandIn(shrink, _small_network(stage.student, shrink.size, features))


def _small_network(name: str, size: tuple[int, int], features: Floats) -> StudentNetwork:
    """Untaught, it gives the mean of the original's `features`."""
    backbone = load_encoder(name, size, check=False, shortened=True)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        projection = nn.Linear(backbone(backbone.blank()).shape[1], features[0].size)
    nn.init.zeros_(projection.weight)
    return StudentNetwork(backbone, projection, torch.tensor(features.mean(0)), float(features.std(0).mean()))


@torch.no_grad()
def _best_window(search: Search, backbone: nn.Module, shrinks: dict[int, Shrink]) -> int:
    """That from which the untaught student's features best predict the original's concepts.

    Raises `EncoderError` if it starts so far behind that the time is better spent on other candidates.
    """
    pool, run = search.pool, search.profiler.run
    pilot = slice(pool.unseen, pool.unseen + _PILOT_IMAGES)
    files, features = pool.dataset.images()[pilot], pool.features[pilot]
    answers, trials = run.head(run.head.states(features)), {}
    for window, images in zip(shrinks, shrunk(run, files, list(shrinks.values())), strict=True):
        own = torch.cat([backbone(batch) for batch in images.split(32)]).numpy()
        own = (own - own.mean(0)) / own.std(0).clip(min=1e-6)
        trials[window] = own, RidgeCV(np.geomspace(10, 1e4, 7)).fit(own, answers.concept_probs)
    window = max(trials, key=lambda window: trials[window][1].best_score_)
    own, ridge = trials[window]
    class_probs = np.exp(answers.class_log_probs())
    classes = cross_val_predict(Ridge(ridge.alpha_), own, class_probs, cv=min(10, len(own)))
    if (agreement := np.mean(classes.argmax(1) == class_probs.argmax(1))) < _LEAST_START:
        raise EncoderError(f"Untaught, it finds the original's class for only {agreement:.0%} of the images.")
    return window
