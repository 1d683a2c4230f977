"""From inputs to a trained model: build it, start it from the data, fit it, and finish it."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcbm_serve.records.contract import Outputs
from training.encoders.device import best_device
from training.features.batches import Rows, in_batches
from training.features.source import FineTunedFeatures
from training.fitting.checkpoint import Checkpoints, Selection
from training.fitting.course import OnEpoch, course_of
from training.fitting.loop import fit
from training.fitting.objective import Objective
from training.fitting.pruning import keep_salient
from training.models.inference import TorchHead
from training.models.inputs import Inputs
from training.models.model import ConceptModel, model_class
from training.settings.run import Settings


class Trained(NamedTuple):
    model: ConceptModel
    inputs: Inputs
    """Less any concepts that the model has dropped, and with its encoder as it has learned."""
    selection: Selection

    def answers(self, rows: Rows) -> Outputs:
        return TorchHead(self.model).answers(self.inputs, rows)


@dataclass(frozen=True)
class Sitting:
    """What surrounds a training and is no part of its recipe."""

    checkpoints: Checkpoints | None = None
    deadline: float = math.inf
    """Of `time.monotonic`."""
    on_epoch: OnEpoch | None = None

    def part(self, share: float) -> "Sitting":
        """For a model that is only a means to another, with this share of the time that is left."""
        now = time.monotonic()
        return replace(self, deadline=now + share * (self.deadline - now), on_epoch=None)


UNHURRIED = Sitting()


def train_model(inputs: Inputs, settings: Settings, sitting: Sitting = UNHURRIED) -> Trained:
    """Fit a model on the training split. Every choice along the way is made on the validation split."""
    device, family, splits = best_device(), model_class(settings), inputs.dataset.splits
    teachers = _teachers(inputs, settings, sitting)
    if settings.learn_from_validation:
        inputs = inputs.with_splits(np.where(splits == "val", "train", splits))
    if settings.fine_tune:
        inputs = inputs.fine_tuning(settings, partial(_mean_concepts, teachers) if teachers else None)
    with torch.random.fork_rng(devices=[] if device.type == "cpu" else [device]):
        torch.manual_seed(settings.seed)
        inputs = family.prepare(inputs, settings)
        dataset, count = inputs.dataset, min(family.sample_size, inputs.source.sample_size)
        rows = np.random.default_rng(settings.seed).permutation(dataset.rows("train"))[:count]
        sample = torch.cat(list(inputs.source.batches(in_batches(rows, settings.batch_size))))
        model = family(settings, dataset.schema, tuple(sample.shape[1:]), len(dataset.classes)).to(device)
        with torch.no_grad():
            model.start(inputs, sample)
        objective = Objective(model, inputs).to(device)
        checkpoints = sitting.checkpoints if settings.fine_tune else None
        checkpoint = checkpoints.of(settings, dataset.splits) if checkpoints else None
        selection = fit(course_of(objective, inputs, sitting.on_epoch), checkpoint, sitting.deadline)
        assert selection is not None
        if isinstance(inputs.source, FineTunedFeatures):
            inputs.source.finish()
        if model.graph is not None and settings.graph.salient:
            readings = model.readings(inputs, inputs.judged)
            keep_salient(model.graph, lambda: objective.validation_loss(readings))
        with torch.no_grad():
            model.finish(inputs)
    return Trained(model, replace(inputs.with_splits(splits), teacher=None), selection)


def _teachers(inputs: Inputs, settings: Settings, sitting: Sitting) -> list[Trained]:
    """The same recipe under other seeds. The student is left two shares of the time."""
    count, alone = settings.teachers, settings.model_copy(update={"teachers": 0, "mirror_view": False})
    return [
        train_model(
            inputs, alone.model_copy(update={"seed": settings.seed + at}), sitting.part(1 / (count - at + 2))
        )
        for at in range(count)
    ]


@torch.no_grad()
def _mean_concepts(teachers: list[Trained], pixels: Tensor) -> Tensor:
    readings = []
    for model, inputs, _ in teachers:
        assert isinstance(inputs.source, FineTunedFeatures)
        readings.append(model(model.state(inputs.source.encode(pixels)))[1])
    return torch.stack(readings).mean(0)
