"""What a concept model, and any encoder that is fine-tuned with it, gives the training loop."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gcbm_serve.errors import SettingsError
from gcbm_serve.records.overrides import LEAVE_ALONE
from training.features.batches import in_batches
from training.fitting.loop import Course, is_looked_at
from training.fitting.objective import Objective
from training.fitting.pruning import prune_by_magnitude
from training.fitting.rarity import draw_epoch, repeat_factors
from training.models.inputs import Inputs

_LEAST_EPOCHS = 10
_UNSETTLED = 2 / 3  # Until then, a fine-tuned encoder changes too fast for a validation to be worth its time.

OnEpoch = Callable[[dict[str, float]], object]


def course_of(objective: Objective, inputs: Inputs, on_epoch: OnEpoch | None) -> Course:
    """Without a validation split, only the last epoch may be kept."""
    model, settings, train = objective.model, objective.settings, inputs.dataset.rows("train")
    batches = math.ceil(len(train) / settings.batch_size)
    epochs = settings.epochs or max(_LEAST_EPOCHS, math.ceil(settings.steps / batches))
    repeats = repeat_factors(inputs.dataset.take(train), settings.balance)

    def losses(rng: np.random.Generator) -> Iterator[Tensor]:
        objective.train()
        groups = in_batches(draw_epoch(train, repeats, rng), settings.batch_size)
        unclassified = inputs.concept_batches(len(groups), settings.batch_size, rng)
        for features, batch in inputs.batches(groups, training=True):
            loss = objective(features, batch)
            yield loss + objective.of_concepts(*more) if (more := next(unclassified)) else loss

    def review(epoch: int, done: float, losses: Tensor) -> float | None:
        graph_is_final = prune_by_magnitude(model.graph, done)
        if on_epoch:
            on_epoch({"epoch": epoch, "training_loss": losses.mean().item()} | _validated(objective, inputs))
        is_settled = graph_is_final and (done > _UNSETTLED or not settings.fine_tune)
        if done == 1 or (is_settled and inputs.judged == "val" and is_looked_at(epoch, epochs)):
            return objective.validation_loss(model.readings(inputs, inputs.judged))
        return None

    return Course(
        title=f"{'Fine-tuning' if settings.fine_tune else 'Training'} {settings.model} for {epochs} epochs",
        learners=nn.ModuleList([objective, inputs.source.trainable]),
        optimizer=_optimizer(objective, inputs.source.trainable),
        losses=losses,
        epochs=epochs,
        batches=batches,
        diverged=lambda epoch: SettingsError(f"Training diverged in epoch {epoch}. Lower learning_rate."),
        seed=settings.seed,
        in_fp16=inputs.source.dtype == torch.float16,
        review=review,
    )


@torch.no_grad()
def _validated(objective: Objective, inputs: Inputs) -> dict[str, float]:
    if inputs.judged != "val":
        return {}
    readings = objective.model.readings(inputs, "val")
    passes = (
        (objective.model.classify(one, torch.full_like(one.logits, LEAVE_ALONE)), batch)
        for one, batch in readings
    )
    right = torch.cat([answer.class_logits.argmax(1) == batch.classes for answer, batch in passes])
    return {
        "validation_loss": objective.validation_loss(readings),
        "validation_accuracy": right.float().mean().item(),
    }


def _optimizer(objective: Objective, encoder: nn.Module) -> torch.optim.Optimizer:
    model, settings, rate = objective.model, objective.settings, objective.settings.learning_rate
    groups: list[dict[str, Any]] = [
        {"params": [*model.layer.parameters(), *objective.image_to_concepts.parameters()]},
        {"params": model.head.parameters(), "lr": rate * settings.head_learning_rate_scale},
        {"params": encoder.parameters(), "lr": settings.encoder_learning_rate},
    ]
    if objective.bottleneck is not None:
        groups.append({"params": objective.bottleneck.parameters(), "lr": 3 * rate, "weight_decay": 0})
    if model.graph is not None:
        edge_rate = rate * settings.graph.learning_rate_scale
        groups.append({"params": model.graph.parameters(), "lr": edge_rate, "weight_decay": 0})
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, rate, momentum=0.9, weight_decay=settings.weight_decay, fused=True)
    return torch.optim.AdamW(groups, rate, weight_decay=settings.weight_decay, fused=True)
