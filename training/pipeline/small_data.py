"""Training that suits the amount of data. With little, several recipes compete on held-out images."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from gcbm_serve.errors import DataError
from gcbm_serve.records.contract import Outputs
from gcbm_serve.system.terminal import notice
from training.calibration.fit import fit_temperature
from training.data import Dataset
from training.fitting.checkpoint import Checkpoint
from training.fitting.folds import Folded, draw_folds
from training.fitting.inputs import Inputs
from training.fitting.procedure import Trained, train_model
from training.models.inference import TorchHead
from training.settings.configuration import Resolver
from training.settings.families import family_of
from training.settings.run import Settings

_FEW_IMAGES = 1500
_ENOUGH_VALIDATION = 150
_STEPS = 300, 900  # Between these, an update for each image.
_CLEAR_GAIN = 0.05  # In nats. On few images, chance alone gives a recipe less than this over a simpler one.


@dataclass(frozen=True)
class Suited:
    settings: Settings
    defaults: dict[str, Any]
    trained: Trained
    out_of_fold: Outputs | None = None
    """For the training and validation images, where the latter are too few to calibrate on."""


def train_suited(inputs: Inputs, resolve: Resolver, checkpoint: Checkpoint | None) -> Suited:
    settings, dataset = resolve({}), inputs.dataset
    seen, val = np.flatnonzero(dataset.splits != "test"), dataset.rows("val")
    plain = settings.fine_tune or family_of(settings.model).label_free
    if plain or (len(seen) - len(val) > _FEW_IMAGES and not settings.learn_from_validation):
        return Suited(settings, {}, train_model(inputs, settings, checkpoint))

    folds = np.full(len(dataset), -1)
    if len(val) < _ENOUGH_VALIDATION or settings.learn_from_validation:
        folds[seen] = draw_folds(dataset.take(seen), settings.calibration_folds, settings.seed)
    if folds.max() < 1:
        if settings.learn_from_validation:
            raise DataError("learn_from_validation needs enough images for two or more calibration_folds.")
        recipes = list(_recipes(resolve, len(seen) - len(val), learn_from_validation=False))
        tried = [Suited(each, defaults, train_model(inputs, each)) for each, defaults in recipes]
        return tried[_best([_validation_answers(one.trained, inputs) for one in tried], dataset.take(val))]

    learns = dataset.drawn_validation and not settings.graph.salient
    recipes = list(_recipes(resolve, len(seen), learn_from_validation=learns))
    notice(f"{len(val):,} validation images are too few to calibrate on, so out-of-fold answers stand in.")
    answers = [(folded := Folded.train(inputs, each, folds))(folded.states) for each, _ in recipes]
    best = _best(answers, dataset.take(seen))
    return Suited(*recipes[best], train_model(inputs, recipes[best][0]), answers[best])


def _recipes(resolve: Resolver, images: int, **more: bool) -> Iterator[tuple[Settings, dict[str, Any]]]:
    for recipe in family_of(resolve({}).model).for_little_data:
        defaults = {**recipe, **more, "steps": int(np.clip(images, *_STEPS))}
        yield resolve(defaults), defaults


def _validation_answers(trained: Trained, inputs: Inputs) -> Outputs:
    assert inputs.features is not None
    head = TorchHead(trained.model)
    return head(head.states(inputs.features[inputs.dataset.rows("val")]))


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
