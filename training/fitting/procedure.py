"""From inputs to a trained model: build it, start it from the data, fit it, and finish it."""

from typing import NamedTuple

import numpy as np
import torch

from training.encoders.device import best_device
from training.features.batches import in_batches
from training.fitting.checkpoint import Checkpoint, Selection
from training.fitting.loop import OnEpoch, fit, keep_salient
from training.fitting.objective import Objective
from training.models.inputs import Inputs
from training.models.model import ConceptModel, model_class
from training.settings.run import Settings


class Trained(NamedTuple):
    model: ConceptModel
    inputs: Inputs
    """Less any concepts that the model has dropped."""
    selection: Selection


def train_model(
    inputs: Inputs, settings: Settings, checkpoint: Checkpoint | None = None, on_epoch: OnEpoch | None = None
) -> Trained:
    """Fit a model on the training split. Every choice along the way is made on the validation split."""
    device, family, splits = best_device(), model_class(settings), inputs.dataset.splits
    if settings.learn_from_validation:
        inputs = inputs.with_splits(np.where(splits == "val", "train", splits))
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
        selection = fit(objective, inputs, checkpoint, on_epoch)
        if model.graph is not None and settings.graph.salient:
            readings = model.readings(inputs, inputs.judged)
            keep_salient(model.graph, lambda: objective.validation_loss(readings))
        with torch.no_grad():
            model.finish(inputs)
    return Trained(model, inputs.with_splits(splits), selection)
