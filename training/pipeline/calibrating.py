"""A new model's calibration, and its first figures."""

from dataclasses import replace
from pathlib import Path

from gcbm_serve.bundle.artifacts import RUN
from gcbm_serve.records.contract import Floats
from training.calibration.calibrate import Answered, calibrate
from training.calibration.figures import measured
from training.calibration.fit import Goals
from training.calibration.goals import inheriting, with_reviewers_of
from training.calibration.novelty import blank_frames
from training.encoders import grid_of
from training.features.encoding import encode_pixels
from training.fitting.rarity import preferences
from training.metrics.summary import summarise
from training.models.inference import TorchHead
from training.runs.run import Run, RunIndex
from training.search.search import Found


def calibrated(index: RunIndex, found: Found, previous: Run | None, folder: Path) -> RunIndex:
    """On the validation images, or on out-of-fold answers, and then measured on the test split."""
    judged, (model, inputs, _), answer = found.judged, found.trained, found.trained.answers
    dataset, encoder = inputs.dataset, inputs.encoder

    def blanks() -> Floats | None:
        if encoder is None:
            return None
        frames = blank_frames(encoder.preprocessing.size)
        return TorchHead(model).states(encode_pixels(frames, encoder, grid_of(model.feature_shape)))

    train, val, test = dataset.rows("train"), judged.rows, dataset.rows("test")
    validation = replace(judged.answers, state=answer(val).state) if judged.out_of_fold else judged.answers
    tested, goals = answer(test) if len(test) else None, Goals()
    if previous:
        index = with_reviewers_of(previous.index, index)
        goals = Goals.of(previous.index.calibration).among(dataset.classes)
    preferred = preferences(
        dataset.take(train), model.settings.balance, validation.class_logits, dataset.labels[val]
    )
    index = calibrate(
        index,
        validation,
        dataset.take(val),
        replace(goals, preferences=preferred),
        Answered(dataset.take(train), lambda some: answer(train[some])),
        blanks=blanks,
        out_of_fold=judged.out_of_fold,
        novel_from=judged.novel_from,
        spare=Answered(dataset.take(test), tested.take) if tested else None,
        settings=model.settings,
    )
    index = inheriting(index, RUN, folder)
    validated = summarise(validation, dataset.take(val), index.calibration)
    index = index.model_copy(update={"validation_metrics": validated})
    return measured(index, tested, dataset.take(test), model.settings.card.subgroups) if tested else index
