"""The one way to calibrate: for a new run, a fold, a tuned or packaged model, and `gcbm calibrate`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.records.contract import Floats, Outputs
from gcbm_serve.records.novelty import NoveltyModel
from gcbm_serve.records.trust import AUTO
from training.calibration.baseline import fit_baseline
from training.calibration.fit import Goals, fit_calibration
from training.calibration.goals import Model
from training.calibration.novelty import fit_novelty, sample_rows
from training.calibration.weighing import fit_weighing
from training.data import Dataset

_ENOUGH_FOR_BASELINE = 300


class Answered(NamedTuple):
    """Labelled images, and a model's outputs for any of their rows, which are computed when asked for."""

    dataset: Dataset
    outputs: Callable[[NDArray[np.intp]], Outputs]


def calibrate(
    model: Model,
    answers: Outputs,
    labelled: Dataset,
    goals: Goals,
    trained_on: Answered,
    *,
    blanks: Callable[[], Floats | None] = lambda: None,
    out_of_fold: bool = False,
    spare: Answered | None = None,
) -> Model:
    """`model`, calibrated for `goals` on its `answers` for `labelled` images that it never learned from.

    The novelty and the weighing describe the images that it was `trained_on`, so they are fitted only if it
    has none. `blanks` gives its states for `blank_frames`. `spare` images, which may be test images, only
    fill up the drift baseline, on which no answer or metric depends.
    """
    novelty = model.calibration.novelty or _novelty(trained_on, answers, blanks())
    calibration = fit_calibration(novelty, answers, labelled.labels, model.classes, goals, out_of_fold)

    others = trained_on.dataset.labels[~np.isin(trained_on.dataset.paths, labelled.paths)]
    counted, labels = _filled_up(answers, labelled.labels, spare)
    baseline = fit_baseline(model.classes, model.concepts, calibration, counted, labels, others)

    model = model.model_copy(update={"calibration": calibration, "baseline": baseline})
    if model.weighs:
        return model
    weighing = fit_weighing(
        trained_on.dataset, lambda rows: trained_on.outputs(rows).concept_probs, model.weighing
    )
    return model.model_copy(update={"weighing": weighing, "weighs": True, "trust": AUTO})


def _novelty(trained_on: Answered, held_out: Outputs, blanks: Floats | None) -> NoveltyModel:
    sample = sample_rows(np.arange(len(trained_on.dataset)))
    return fit_novelty(trained_on.outputs(sample).state, held_out.state, blanks)


def _filled_up(
    answers: Outputs, labels: NDArray[np.int64], spare: Answered | None
) -> tuple[Outputs, NDArray[np.int64]]:
    if spare is None or not len(spare.dataset) or len(labels) >= _ENOUGH_FOR_BASELINE:
        return answers, labels
    rows = np.random.default_rng(0).permutation(len(spare.dataset))[: _ENOUGH_FOR_BASELINE - len(labels)]
    return Outputs.joined([answers, spare.outputs(rows)]), np.concatenate(
        [labels, spare.dataset.labels[rows]]
    )
