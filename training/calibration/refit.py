"""What `gcbm calibrate` measures anew on labelled images."""

from functools import partial

import numpy as np
from scipy.stats import binom

from gcbm_serve.errors import DataError
from gcbm_serve.records.contract import Floats, Outputs
from gcbm_serve.records.novelty import Novelty
from gcbm_serve.system.terminal import notice
from training.calibration.calibrate import Answered, calibrate
from training.calibration.figures import Model, measured, under_new_calibration
from training.calibration.fit import Goals
from training.calibration.goals import retargeted
from training.calibration.novelty import FALSE_ALARMS, blank_frames
from training.data import Dataset, Ledger
from training.data.records.findings import some
from training.runs.held_out import calibration_images, testing_images
from training.runs.opened import OpenedModel

_CHANCE = 0.001  # That images like the training images are taken for another site's.
_ENOUGH_FOR_NOVELTY = 20


def recalibrated(model: Model, opened: OpenedModel, goals: Goals) -> tuple[Model, Ledger | None]:
    """`model` is the index of `opened`. It gets a new temperature, threshold, baseline and figures.

    Its ledger then has the images that this took.
    """
    dataset, ledger = opened.read(), opened.ledger
    if (images := calibration_images(dataset, opened)) is None:
        notice(f"{opened.name} learned from these images, so its out-of-fold answers are used.")
        return tested(
            under_new_calibration(retargeted(model, goals), model.calibration), opened, dataset
        ), ledger
    train, held_out, is_own = images
    answers, unfitted = opened.answers(held_out), model
    if _is_another_site(model, answers):
        unfitted = model.model_copy(
            update={"calibration": model.calibration.model_copy(update={"novelty": None})}
        )
    if not len(train):
        train = held_out
        if not model.calibration.is_fitted:
            notice(
                "The data names no training images, so novelty will say how unlike these images an image is."
            )
    trained_on, blanks = answered(opened, train), partial(blank_states, opened)
    fitted = calibrate(unfitted, answers, held_out, goals, trained_on, blanks=blanks)
    unseen = [name for at, name in enumerate(model.classes) if at not in train.labels]
    if unseen and fitted.weighing.profiles is None:
        notice(
            f"The data has no image of {some(unseen)}, so the model can't learn how each class looks, "
            "and by default still takes answers at their word."
        )
    fitted = under_new_calibration(fitted, model.calibration)
    if fitted.results:
        results = fitted.results.model_copy(update={"is_of_another_site": not is_own})
        fitted = fitted.model_copy(update={"results": results})
    if is_own or "test" in dataset.splits:
        fitted = tested(fitted, opened, dataset)
    return fitted, ledger and ledger.with_images(held_out, "calibration")


def _is_another_site(model: Model, answers: Outputs) -> bool:
    """Whether more of the images are novel than chance allows, and they are enough to say what is usual."""
    if model.calibration.novelty is None:
        return False
    novel, images = int(np.sum(Novelty(model.calibration.novelty)(answers.state) > 1)), len(answers.state)
    if binom.sf(novel - 1, images, FALSE_ALARMS) >= _CHANCE:
        return False
    found = f"{novel:,} of these {images:,} images are unlike the training images"
    if images < _ENOUGH_FOR_NOVELTY:
        notice(f"{found}, and stay novel. It takes {_ENOUGH_FOR_NOVELTY} to learn what is usual here.")
        return False
    notice(f"{found}. Novelty is fitted anew, to this data.")
    return True


def tested(model: Model, opened: OpenedModel, dataset: Dataset) -> Model:
    """Unchanged if the data has no test images."""
    try:
        test = testing_images(dataset, opened)
    except DataError:
        return model
    return measured(model, opened.answers(test), test, opened.settings.card.subgroups)


def answered(opened: OpenedModel, dataset: Dataset) -> Answered:
    return Answered(dataset, lambda rows: opened.answers(dataset.take(rows)))


def blank_states(opened: OpenedModel) -> Floats | None:
    """None for a run that has no encoder."""
    preprocessing = opened.description.preprocessing
    return opened.states_of_pixels(blank_frames(preprocessing.size)) if preprocessing else None
