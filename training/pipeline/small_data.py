"""Defaults that follow the amount of data. With little, several compete on held-out images."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from gcbm_serve.errors import DataError
from gcbm_serve.records.contract import Outputs
from gcbm_serve.system.terminal import notice
from training.calibration.fit import fit_temperature
from training.data import Dataset, draw_folds
from training.fitting.checkpoint import Checkpoint
from training.fitting.folds import Folded
from training.fitting.loop import OnEpoch
from training.fitting.procedure import Trained, train_model
from training.models.inference import TorchHead
from training.models.inputs import Inputs
from training.settings.families import family_of
from training.settings.run import Settings

_FEW_IMAGES = 1500
_ENOUGH_VALIDATION = 150
_STEPS = 300, 900  # Between these, an update for each image.
_CLEAR_GAIN = 0.05  # In nats. On few images, chance alone gives a recipe less than this over a simpler one.

Resolver = Callable[[dict[str, Any]], Settings]
"""From small-data defaults to the settings, in which the user's choices go over them."""


class SmallDataChoice(NamedTuple):
    trained: Trained
    defaults: dict[str, Any]
    """Those that won. With enough data there are none."""
    out_of_fold: Outputs | None = None
    """For the training and validation images, where the latter are too few to calibrate on."""


def choose_and_train(
    inputs: Inputs, resolve: Resolver, checkpoint: Checkpoint | None = None, on_epoch: OnEpoch | None = None
) -> SmallDataChoice:
    """`on_epoch` hears only of the model that wins."""
    settings, dataset = resolve({}), inputs.dataset
    seen, val = np.flatnonzero(dataset.splits != "test"), dataset.rows("val")
    is_small = len(seen) - len(val) <= _FEW_IMAGES or settings.learn_from_validation
    if settings.fine_tune or not (is_small and family_of(settings.model).small_data):
        return SmallDataChoice(train_model(inputs, settings, checkpoint, on_epoch), {})

    folds = np.full(len(dataset), -1)
    if len(val) < _ENOUGH_VALIDATION or settings.learn_from_validation:
        folds[seen] = draw_folds(dataset.take(seen), settings.calibration_folds, settings.seed)
    if folds.max() < 1:
        if settings.learn_from_validation:
            raise DataError("learn_from_validation needs enough images for two or more calibration_folds.")
        recipes = _recipes(settings, len(seen) - len(val), learn_from_validation=False)
        logs: list[list[dict[str, float]]] = [[] for _ in recipes]
        tried = [
            train_model(inputs, resolve(recipe), None, on_epoch and log.append)
            for recipe, log in zip(recipes, logs, strict=True)
        ]
        best = _best([TorchHead(one.model).answers(inputs, val) for one in tried], dataset.take(val))
        for figures in logs[best]:
            assert on_epoch is not None
            on_epoch(figures)
        return SmallDataChoice(tried[best], recipes[best])

    recipes = _recipes(settings, len(seen), "val" in dataset.drawn and not settings.graph.salient)
    notice(f"{len(val):,} validation images are too few to calibrate on, so out-of-fold answers stand in.")
    folded = (Folded.train(inputs, resolve(recipe), folds) for recipe in recipes)
    answers = [one(one.states) for one in folded]
    best = _best(answers, dataset.take(seen))
    return SmallDataChoice(
        train_model(inputs, resolve(recipes[best]), None, on_epoch), recipes[best], answers[best]
    )


def _recipes(settings: Settings, images: int, learn_from_validation: bool) -> list[dict[str, Any]]:
    shared = {"learn_from_validation": learn_from_validation, "steps": int(np.clip(images, *_STEPS))}
    return [{**recipe, **shared} for recipe in family_of(settings.model).small_data]


def _best(answers: list[Outputs], dataset: Dataset) -> int:
    return int(np.argmin([_loss(each, dataset) + _CLEAR_GAIN * at for at, each in enumerate(answers)]))


def _loss(answers: Outputs, dataset: Dataset) -> float:
    """The log loss of the classes, each of equal weight and once calibrated, plus that of the concepts."""
    labels, truth = dataset.labels, dataset.concepts
    log_probs = answers.class_log_probs(fit_temperature(answers.class_logits, labels))
    classes = np.average(log_probs[np.arange(len(labels)), labels], weights=1 / np.bincount(labels)[labels])
    probs = answers.concept_probs.clip(1e-4, 1 - 1e-4)
    concepts = (xlogy(truth, probs) + xlogy(1 - truth, 1 - probs))[~np.isnan(truth)]
    return -float(classes + (concepts.mean() if concepts.size else 0))
