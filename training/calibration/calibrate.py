"""The one way to calibrate: for a new run, a fold, a tuned or packaged model, and `gcbm calibrate`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.decision.fitting import fit_weights
from gcbm_serve.decision.rule import Rule
from gcbm_serve.records.calibration import Calibration
from gcbm_serve.records.contract import Floats, Outputs
from gcbm_serve.records.novelty import NoveltyModel
from gcbm_serve.records.packed import Packed
from gcbm_serve.records.trust import AUTO
from training.calibration.baseline import fit_baseline
from training.calibration.edges import fit_edges
from training.calibration.figures import Model
from training.calibration.fit import Goals, fit_calibration
from training.calibration.novelty import fit_novelty, sample_rows
from training.data import Dataset
from training.fitting.profiles import class_shares, count_profiles
from training.metrics.summary import with_facts
from training.settings.run import Settings

_ENOUGH_FOR_BASELINE, _ENOUGH_OF_CLASS = 300, 5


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
    novel_from: float | None = None,
    spare: Answered | None = None,
    settings: Settings | None = None,
) -> Model:
    """`model`, calibrated for `goals` on its `answers` for `labelled` images that it never learned from.

    The novelty and the profiles describe the images that it was `trained_on`, so they are fitted only if it
    has none. `blanks` gives its states for `blank_frames`. `spare` images, which may be test images, only
    fill up the drift baseline, on which no answer or metric depends. A new model comes with its `settings`,
    and gets its edges.
    """
    novelty = model.calibration.novelty or _novelty(trained_on, answers, blanks(), novel_from)
    described = [
        at for at in model.calibration.uncalibrated if np.sum(labelled.labels == at) < _ENOUGH_OF_CLASS
    ]

    def fitted(answers: Outputs, temperature: float | None = None) -> Calibration:
        given = answers, labelled.labels, model.classes, goals, out_of_fold, temperature
        return fit_calibration(novelty, *given).model_copy(update={"uncalibrated": tuple(described)})

    model = _with_weighing(model.model_copy(update={"calibration": fitted(answers)}), answers, trained_on)
    if settings and settings.has_graph and not settings.has_layered_graph and model.weighing.profiles:
        rule = Rule(model.model_copy(update={"edges": ()}), None)
        model = model.model_copy(update=fit_edges(rule, answers, labelled, settings.graph))
    if labelled.facts is not None:  # The rule takes them in at the temperature, so that stays.
        answers = with_facts(model, answers, labelled)
        model = model.model_copy(update={"calibration": fitted(answers, model.temperature)})

    others = trained_on.dataset.labels[~np.isin(trained_on.dataset.paths, labelled.paths)]
    counted, labels = _filled_up(model, answers, labelled.labels, spare)
    baseline = fit_baseline(model.classes, model.concepts, model.calibration, counted, labels, others)
    return model.model_copy(update={"baseline": baseline})


def _with_weighing(model: Model, answers: Outputs, trained_on: Answered) -> Model:
    if model.weighing.profiles is None:
        model = _with_profiles(model, trained_on)
    if model.weighing.profiles is None:
        return model
    weighing = model.weighing.model_copy(update={"weights": fit_weights(model, answers)})
    return model.model_copy(update={"weighing": weighing})


def _with_profiles(model: Model, trained_on: Answered) -> Model:
    """Unchanged if the images lack a class, or if its concepts are scores that nobody has labelled."""
    dataset = trained_on.dataset
    if model.concept_kind == "score" and np.isnan(dataset.concepts).all():
        return model.model_copy(update={"trust": AUTO})
    if model.trust != AUTO and len(np.unique(dataset.labels)) < len(model.classes):
        return model
    profiles = count_profiles(dataset, lambda rows: trained_on.outputs(rows).concept_probs)
    counted = {"profiles": Packed.of(profiles), "shares": Packed.of(class_shares(dataset))}
    return model.model_copy(update={"weighing": model.weighing.model_copy(update=counted), "trust": AUTO})


def _novelty(
    trained_on: Answered, held_out: Outputs, blanks: Floats | None, limit: float | None
) -> NoveltyModel:
    sample = sample_rows(np.arange(len(trained_on.dataset)))
    units = trained_on.dataset.units()[sample]
    return fit_novelty(trained_on.outputs(sample).state, held_out.state, blanks, units, limit)


def _filled_up(
    model: Model, answers: Outputs, labels: NDArray[np.int64], spare: Answered | None
) -> tuple[Outputs, NDArray[np.int64]]:
    if spare is None or not len(spare.dataset) or len(labels) >= _ENOUGH_FOR_BASELINE:
        return answers, labels
    rows = np.random.default_rng(0).permutation(len(spare.dataset))[: _ENOUGH_FOR_BASELINE - len(labels)]
    more = with_facts(model, spare.outputs(rows), spare.dataset.take(rows))
    return Outputs.joined([answers, more]), np.concatenate([labels, spare.dataset.labels[rows]])
