"""Calibrating a finished model on labelled images."""

import numpy as np

from gcbm_serve.model.calibration import Calibration
from gcbm_serve.model.rates import Rate
from gcbm_serve.system.storage import StrPath
from gcbm_serve.system.terminal import notice
from training.calibration.baseline import fit_baseline
from training.calibration.fit import calibrated
from training.calibration.novelty import fit_novelty, sample_rows
from training.measuring.held_out import calibration_images
from training.measuring.opened import Sources, open_model

_MANY_NOVEL = 0.1  # Ten times the share that the limit allows on images like the training images.


def refit(
    source: StrPath,
    data: StrPath | None,
    target_accuracy: float,
    images: StrPath | None,
    embeddings: StrPath | None,
    encoder: str | None,
) -> tuple[Calibration, tuple[Rate, ...]]:
    """A new temperature, threshold and baseline. Novelty is about the training images, so it is kept."""
    opened = open_model(source)
    model, sources = opened.description, Sources.of(data or opened.own_data(), images, embeddings, encoder)
    train, held_out = calibration_images(opened.read(sources, model.classes, model), sources.data, opened)
    answers = opened.answers(held_out, sources)
    if model.triage:
        novelty = model.triage.novelty
    elif len(train):
        sample = train.take(sample_rows(np.arange(len(train))))
        novelty = fit_novelty(opened.states(sample, sources), answers.state, opened.blank_states(encoder))
    else:
        notice("The data names no training images, so novelty will say how unlike these images an image is.")
        novelty = fit_novelty(answers.state, answers.state[:0], opened.blank_states(encoder))
    triage = calibrated(novelty, answers.state, answers.class_logits, held_out.labels, target_accuracy)
    if (novel := triage.evidence.novel) > max(1, _MANY_NOVEL * len(held_out)):
        notice(
            f"{novel:,} of these {len(held_out):,} images are unlike the training images, and need review "
            "whatever the threshold. If they are sound, train with some of them (gcbm train --add)."
        )
    return triage, fit_baseline(model.classes, model.concepts, triage, answers, held_out.labels, train.labels)
