"""One recipe's held-out answers, and its model. With little data, folds answer and defaults compete."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from gcbm_serve.errors import DataError
from gcbm_serve.records.contract import Outputs
from gcbm_serve.system.terminal import notice
from training.calibration.fit import fit_temperature
from training.calibration.novelty import limit_out_of_fold
from training.data import Dataset, draw_folds
from training.features.batches import Rows
from training.fitting.folds import Folded
from training.fitting.procedure import UNHURRIED, Sitting, Trained, train_model
from training.models.inputs import Inputs
from training.settings.families import family_of
from training.settings.run import Settings

_FEW_IMAGES = 1500
_ENOUGH_VALIDATION = 150
_ENOUGH_OUT_OF_FOLD = 200  # A fold costs a fine-tuning, so no more are trained than give this many answers.
_STEPS = 300, 900  # Between these, an update for each image.
_FINE_TUNING = {"batch_size": 16, "epochs": None, "concept_weight": 3.0}
_CLEAR_GAIN = 0.05  # In nats. On few images, chance alone gives a recipe less than this over a simpler one.

Resolver = Callable[[dict[str, Any]], Settings]
"""From small-data defaults to the settings, in which the user's choices go over them."""


@dataclass(frozen=True)
class Judged:
    settings: Settings
    defaults: dict[str, Any]
    """The small-data defaults that won. With enough data there are none."""
    rows: Rows
    answers: Outputs
    """For those `rows`, by a model that never learned from them."""
    finish: Callable[[Sitting], Trained]
    """It gives the model to keep. After folds, that has yet to be trained."""
    out_of_fold: bool = False
    novel_from: float | None = None
    """The distance that new images reach, if the model's own states can't show it."""


def judge(inputs: Inputs, resolve: Resolver, sitting: Sitting = UNHURRIED) -> Judged:
    """`on_epoch` hears only of the model that is finished. Folds leave it its share of the time."""
    settings, dataset = resolve({}), inputs.dataset
    folds, val = folds_for(dataset, settings), dataset.rows("val")
    if folds is None:
        if settings.learn_from_validation:
            raise DataError("learn_from_validation needs enough images for two or more calibration_folds.")
        recipes = _recipes(dataset, settings, len(dataset.rows("train")))
        return _best(
            [_validated(inputs, resolve, one, sitting, len(recipes) > 1) for one in recipes], dataset
        )

    if sitting.deadline == math.inf:  # A search says so once, for its quick model.
        notice(
            f"{len(val):,} validation images are too few to calibrate on, so out-of-fold answers stand in."
        )
    images = len(dataset.rows("train")) + len(val)
    recipes = _recipes(dataset, settings, images, "val" in dataset.drawn and not settings.graph.salient)
    for_folds = sitting.part(1 - 1 / trainings(dataset, settings))
    return _best([_folded(inputs, resolve, recipe, folds, for_folds) for recipe in recipes], dataset)


def folds_for(dataset: Dataset, settings: Settings) -> NDArray[np.intp] | None:
    """Each image's fold, or -1. None if the validation split is to judge."""
    is_needed = len(dataset.rows("val")) < _ENOUGH_VALIDATION or settings.learn_from_validation
    if not (is_needed and _is_small(dataset, settings)):
        return None
    folds, seen = np.full(len(dataset), -1), np.flatnonzero(dataset.splits != "test")
    folds[seen] = draw_folds(dataset.take(seen), settings.calibration_folds, settings.seed)
    if folds.max() < 1:
        return None
    if settings.fine_tune:
        folds[folds >= math.ceil(_ENOUGH_OUT_OF_FOLD * (folds.max() + 1) / len(seen))] = -1
    return folds


def trainings(dataset: Dataset, settings: Settings) -> float:
    """The work of judging and finishing a recipe, in trainings on all the images."""
    folds = folds_for(dataset, settings)
    return (
        1 if folds is None else float(folds.max() + 2 - np.sum(folds >= 0) / np.sum(dataset.splits != "test"))
    )


def losses(answers: Outputs, dataset: Dataset) -> NDArray[np.float64]:
    """`[N]`. Its mean is the log loss of the classes, each of equal weight and once calibrated, plus that of
    the concepts.
    """
    labels, known = dataset.labels, ~np.isnan(dataset.concepts)
    log_probs = answers.class_log_probs(fit_temperature(answers.class_logits, labels))
    weights = 1 / np.bincount(labels)[labels]
    classes = log_probs[np.arange(len(labels)), labels] * weights / weights.mean()
    probs, truth = answers.concept_probs.clip(1e-4, 1 - 1e-4), np.nan_to_num(dataset.concepts)
    concepts = (known * (xlogy(truth, probs) + xlogy(1 - truth, 1 - probs))).sum(1)
    return np.asarray(-classes - concepts * len(labels) / max(1, known.sum()), np.float64)


def _is_small(dataset: Dataset, settings: Settings) -> bool:
    is_few = len(dataset.rows("train")) <= _FEW_IMAGES or settings.learn_from_validation
    return is_few and bool(family_of(settings.model).small_data)


def _recipes(
    dataset: Dataset, settings: Settings, images: int, learn_from_validation: bool = False
) -> list[dict[str, Any]]:
    if not _is_small(dataset, settings):
        return [{}]
    shared = {"learn_from_validation": learn_from_validation, "steps": int(np.clip(images, *_STEPS))}
    recipes = [_FINE_TUNING] if settings.fine_tune else family_of(settings.model).small_data
    return [{**recipe, **shared} for recipe in recipes]


def _validated(
    inputs: Inputs, resolve: Resolver, defaults: dict[str, Any], sitting: Sitting, has_rivals: bool
) -> Judged:
    settings, val = resolve(defaults), inputs.dataset.rows("val")
    log: list[dict[str, float]] = []
    on_epoch = log.append if has_rivals and sitting.on_epoch else sitting.on_epoch
    trained = train_model(inputs, settings, replace(sitting, on_epoch=on_epoch))

    def finish(sitting: Sitting) -> Trained:
        for figures in log:
            assert sitting.on_epoch is not None
            sitting.on_epoch(figures)
        return trained

    return Judged(settings, defaults, val, trained.answers(val), finish)


def _folded(
    inputs: Inputs, resolve: Resolver, defaults: dict[str, Any], folds: NDArray[np.intp], sitting: Sitting
) -> Judged:
    settings = resolve(defaults)
    folded = Folded.train(inputs, settings, folds, sitting)
    return Judged(
        settings,
        defaults,
        np.flatnonzero(folds >= 0),
        folded(folded.states),
        lambda sitting: train_model(inputs, settings, sitting),
        out_of_fold=True,
        novel_from=limit_out_of_fold(folded.seen_and_held_out()) if settings.fine_tune else None,
    )


def _best(rivals: list[Judged], dataset: Dataset) -> Judged:
    if len(rivals) == 1:
        return rivals[0]
    means = [losses(one.answers, dataset.take(one.rows)).mean() for one in rivals]
    return rivals[int(np.argmin(means + _CLEAR_GAIN * np.arange(len(rivals))))]
