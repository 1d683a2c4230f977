"""What `gcbm calibrate` measures anew on labelled images."""

from typing import Any

import numpy as np

from gcbm_serve.records.trust import AUTO
from gcbm_serve.system.terminal import notice
from training.calibration.fit import Goals, recalibrated, with_goals
from training.calibration.novelty import blank_frames, fit_novelty, sample_rows
from training.calibration.weighing import fit_weighing
from training.data.records.findings import some
from training.runs.held_out import calibration_images, holds_nothing_out
from training.runs.opened import OpenedModel

_MANY_NOVEL = 0.1  # Ten times the share that the limit allows on images like the training images.


def refitted(opened: OpenedModel, goals: Goals) -> dict[str, Any]:
    """A new temperature, threshold and baseline. What is about the training images is kept if it is there."""
    model = opened.description
    if model.triage and holds_nothing_out(opened):
        notice(
            f"{opened.name} learned from these images, or as many of each class, so its out-of-fold answers "
            f"are used."
        )
        return {"triage": with_goals(model.triage, model.classes, goals)}
    train, held_out = calibration_images(opened)
    answers = opened.answers(held_out)
    if model.triage:
        novelty = model.triage.novelty
    else:
        blanks = (
            opened.states_of_pixels(blank_frames(model.preprocessing.size)) if model.preprocessing else None
        )
        if len(train):
            sample = train.take(sample_rows(np.arange(len(train))))
            novelty = fit_novelty(opened.states(sample), answers.state, blanks)
        else:
            notice(
                "The data names no training images, so novelty will say how unlike these images an image is."
            )
            novelty = fit_novelty(answers.state, answers.state[:0], blanks)
    fields = recalibrated(model, novelty, answers, held_out.labels, train.labels, goals)
    if (novel := fields["triage"].evidence.novel) > max(1, _MANY_NOVEL * len(held_out)):
        notice(
            f"{novel:,} of these {len(held_out):,} images are unlike the training images, and need review "
            "whatever the threshold. If they are sound, train with some of them (gcbm train --add)."
        )
    if model.weighing is None:
        known = train if len(train) else held_out
        if unseen := [name for at, name in enumerate(model.classes) if at not in known.labels]:
            notice(
                f"The data has no image of {some(unseen)}, so the model can't learn to weigh answers, "
                "and still takes them at their word."
            )
        else:
            weighing = fit_weighing(known, lambda rows: opened.answers(known.take(rows)).concept_probs)
            fields |= {"weighing": weighing, "trust": AUTO}
    return fields
