"""The training loop."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcbm_serve.errors import SettingsError
from gcbm_serve.record import Record
from gcbm_serve.terminal import progress
from training.fitting.examples import Examples, in_batches
from training.fitting.objective import Objective
from training.settings import Settings

_WARM_UP = 0.05  # These are shares of the whole of training.
_PRUNING = (0.2, 0.7)
_VALIDATIONS = 25
_LEAST_EPOCHS = 10


class Selection(Record):
    """The epoch whose weights were kept: the one with the lowest loss on the validation split."""

    epoch: int
    validation_loss: float


def planned_epochs(settings: Settings, train_size: int) -> int:
    batches = math.ceil(train_size / settings.batch_size)
    return settings.epochs or max(_LEAST_EPOCHS, math.ceil(settings.steps / batches))


def fit(objective: Objective, examples: Examples, settings: Settings) -> Selection:
    """Train `objective.model` in place. It ends with the weights of its best epoch."""
    train = examples.dataset.rows("train")
    epochs = planned_epochs(settings, len(train))
    steps = epochs * len(in_batches(train, settings.batch_size))
    optimizer = _optimizer(objective, settings)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _cosine(step, steps))
    best: tuple[Selection, dict[str, Tensor]] | None = None
    with progress(f"Training {settings.model}", epochs) as advance:
        for epoch in range(1, epochs + 1):
            objective.train()
            order = np.random.default_rng([settings.seed, epoch]).permutation(train)
            for batch in examples.batches(in_batches(order, settings.batch_size), training=True):
                loss = objective(batch)
                if not loss.isfinite():
                    raise SettingsError(f"Training diverged in epoch {epoch}. Lower learning_rate.")
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
            pruned = _prune(objective, settings, done=epoch / epochs)
            if pruned and (epochs - epoch) % max(1, epochs // _VALIDATIONS) == 0:
                selection = Selection(epoch=epoch, validation_loss=validation_loss(objective, examples))
                if best is None or selection.validation_loss < best[0].validation_loss:
                    best = selection, copy.deepcopy(objective.state_dict())
            advance(1)
    assert best is not None
    objective.load_state_dict(best[1])
    objective.eval()
    return best[0]


@torch.no_grad()
def validation_loss(objective: Objective, examples: Examples) -> float:
    objective.eval()
    rows = examples.dataset.rows("val")
    same_overrides = torch.Generator().manual_seed(0)
    total = 0.0
    for batch in examples.batches(in_batches(rows, objective.settings.batch_size)):
        state = objective.model.state(batch.features)
        total += len(state) * objective.validation_loss(state, batch, same_overrides).item()
    return total / len(rows)


def _optimizer(objective: Objective, settings: Settings) -> torch.optim.Optimizer:
    model, rate = objective.model, settings.learning_rate
    groups: list[dict[str, Any]] = [
        {"params": [*model.layer.parameters(), *objective.image_to_concepts.parameters()]},
        {"params": model.head.parameters(), "lr": rate * settings.head_learning_rate_scale},
    ]
    if model.graph is not None:
        edge_rate = rate * settings.graph.learning_rate_scale
        groups.append({"params": model.graph.parameters(), "lr": edge_rate, "weight_decay": 0})
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, rate, momentum=0.9, weight_decay=settings.weight_decay)
    return torch.optim.AdamW(groups, rate, weight_decay=settings.weight_decay, fused=True)


def _cosine(step: int, steps: int) -> float:
    return min(1, (step + 1) / (_WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


def _prune(objective: Objective, settings: Settings, done: float) -> bool:
    """Thin the graph, quickly at first, so that the last edges can take over. True once it is thin."""
    graph = objective.model.graph
    if graph is None or not settings.graph.edges_per_concept or settings.graph.edges_only:
        return True
    start, end = _PRUNING
    left = min(1, max(0, (end - done) / (end - start)))
    goal = settings.graph.edges_per_concept * graph.mask.shape[-1]
    graph.keep_strongest(round(goal + left**3 * max(0, graph.mask.numel() - goal)))
    return left == 0
