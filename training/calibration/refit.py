"""What `gcbm calibrate` measures anew on labelled images."""

from functools import partial

from gcbm_serve.records.contract import Floats
from gcbm_serve.system.terminal import notice
from training.calibration.calibrate import Answered, calibrate
from training.calibration.fit import Goals
from training.calibration.goals import Model, retargeted
from training.calibration.novelty import blank_frames
from training.data import Dataset
from training.data.records.findings import some
from training.runs.held_out import calibration_images, holds_nothing_out
from training.runs.opened import OpenedModel

_MANY_NOVEL = 0.1  # Ten times the share that the limit allows on images like the training images.


def recalibrated(model: Model, opened: OpenedModel, goals: Goals) -> Model:
    """`model` is the index of `opened`. It gets a new temperature, threshold and baseline."""
    if holds_nothing_out(opened):
        notice(
            f"{opened.name} learned from these images, or as many of each class, so its out-of-fold answers "
            f"are used."
        )
        return retargeted(model, goals)
    train, held_out = calibration_images(opened)
    if not len(train):
        train = held_out
        if not model.calibration.is_fitted:
            notice(
                "The data names no training images, so novelty will say how unlike these images an image is."
            )
    trained_on, answers = answered(opened, train), opened.answers(held_out)
    fitted = calibrate(model, answers, held_out, goals, trained_on, blanks=partial(blank_states, opened))
    if (novel := fitted.calibration.evidence.novel) > max(1, _MANY_NOVEL * len(held_out)):
        notice(
            f"{novel:,} of these {len(held_out):,} images are unlike the training images, and need review "
            "whatever the threshold. If they are sound, train with some of them (gcbm train --add)."
        )
    unseen = [name for at, name in enumerate(model.classes) if at not in train.labels]
    if unseen and fitted.weighing.profiles is None:
        notice(
            f"The data has no image of {some(unseen)}, so the model can't learn how each class looks, "
            "and by default still takes answers at their word."
        )
    return fitted


def answered(opened: OpenedModel, dataset: Dataset) -> Answered:
    return Answered(dataset, lambda rows: opened.answers(dataset.take(rows)))


def blank_states(opened: OpenedModel) -> Floats | None:
    """None for a run that has no encoder."""
    preprocessing = opened.description.preprocessing
    return opened.states_of_pixels(blank_frames(preprocessing.size)) if preprocessing else None
