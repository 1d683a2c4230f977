"""The training loop, and two ways to prune a graph. An edge is a pair of concepts, in all layers at once."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gcbm_serve.errors import SettingsError
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.system.terminal import notice, progress, tracked
from training.features.batches import in_batches
from training.fitting.checkpoint import Checkpoint, Selection, Snapshot, Tensors
from training.fitting.objective import Objective
from training.fitting.rarity import draw_epoch, repeat_factors
from training.models.graph import ConceptGraph
from training.models.inputs import Inputs

_WARM_UP = 0.05  # A share of the whole of training.
_VALIDATIONS = 25
_LEAST_EPOCHS = 10
_PRUNING_START, _PRUNING_END = 0.2, 0.7  # Shares of the whole of training.

OnEpoch = Callable[[dict[str, float]], object]


def fit(
    objective: Objective,
    inputs: Inputs,
    checkpoint: Checkpoint | None = None,
    on_epoch: OnEpoch | None = None,
) -> Selection:
    """Train `objective.model`, and a fine-tuned encoder, in place. They end as in their best epoch.

    Without a validation split, that is the last.
    """
    model, settings, train = objective.model, objective.settings, inputs.dataset.rows("train")
    batches = math.ceil(len(train) / settings.batch_size)
    epochs = settings.epochs or max(_LEAST_EPOCHS, math.ceil(settings.steps / batches))
    repeats = repeat_factors(inputs.dataset.take(train), settings.balance)
    learners = nn.ModuleList([objective, inputs.source.trainable])
    optimizer, device = _optimizer(objective, inputs.source.trainable), model.head.weight.device
    # Only in fp16 would small gradients vanish.
    scaler = torch.GradScaler(device.type, enabled=inputs.source.dtype == torch.float16)

    # To read a loss, the host must wait for the device. So it reads them as seldom as it would validate.
    losses = torch.zeros(epochs, batches, device=device)
    between_looks = max(1, epochs // _VALIDATIONS)
    between_validations = between_looks if inputs.judged == "val" else epochs
    done, best = 0, None
    best_weights: Tensors = {}
    if checkpoint and (snapshot := checkpoint.load()):
        done, best, best_weights = snapshot.epoch, snapshot.best, snapshot.best_weights
        learners.load_state_dict(snapshot.weights)
        optimizer.load_state_dict({**optimizer.state_dict(), "state": snapshot.optimizer})
        scaler.load_state_dict(snapshot.scaler or scaler.state_dict())

    first, steps = done * batches, epochs * batches
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _rate(first + step, steps))
    with progress(f"Training {settings.model} for {epochs} epochs", steps, first) as advance:
        for epoch in range(done + 1, epochs + 1):
            # Seeded anew in each epoch, so that a resumed training draws what an unbroken one would.
            rng = np.random.default_rng([settings.seed, epoch])
            torch.manual_seed(int(rng.integers(2**31)))
            objective.train()
            groups = in_batches(draw_epoch(train, repeats, rng), settings.batch_size)
            unclassified = inputs.concept_batches(len(groups), settings.batch_size, rng)
            for step, (features, batch) in enumerate(inputs.batches(groups, training=True)):
                loss = objective(features, batch)
                if more := next(unclassified):
                    loss = loss + objective.of_concepts(*more)
                losses[epoch - 1, step] = loss.detach()
                optimizer.zero_grad()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                schedule.step()
                advance(1)
            if checkpoint or (epochs - epoch) % between_looks == 0:
                _check_finite(losses)
            graph_is_final = prune_by_magnitude(model.graph, done=epoch / epochs)
            if graph_is_final and (epochs - epoch) % between_validations == 0:
                loss = objective.validation_loss(model.readings(inputs, inputs.judged))
                if best is None or loss < best.validation_loss:
                    best = Selection(epoch=epoch, validation_loss=loss)
                    best_weights = copy.deepcopy(learners.state_dict())
            if on_epoch:
                on_epoch(
                    {"epoch": epoch, "training_loss": losses[epoch - 1].mean().item()}
                    | _validated(objective, inputs)
                )
            if checkpoint:
                states = learners.state_dict(), optimizer.state_dict()["state"], scaler.state_dict()
                checkpoint.save(Snapshot(epoch, *states, best, best_weights))
    assert best is not None
    learners.load_state_dict(best_weights)
    learners.eval()
    return best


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


def _check_finite(losses: Tensor) -> None:
    """`losses` has a row for each epoch."""
    if not (is_sound := losses.isfinite().all(1)).all():
        raise SettingsError(
            f"Training diverged in epoch {is_sound.tolist().index(False) + 1}. Lower learning_rate."
        )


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
        return torch.optim.SGD(groups, rate, momentum=0.9, weight_decay=settings.weight_decay)
    return torch.optim.AdamW(groups, rate, weight_decay=settings.weight_decay, fused=True)


def _rate(step: int, steps: int) -> float:
    """A linear warm-up, then a cosine down to 0."""
    return min(1, (step + 1) / (_WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


@torch.no_grad()
def prune_by_magnitude(graph: ConceptGraph | None, done: float) -> bool:
    """Drop the weakest edges, quickly at first, so that the last ones can take over. True once finished."""
    if graph is None or not graph.settings.edges_per_concept or graph.settings.edges_only:
        return True
    left = min(1, max(0, (_PRUNING_END - done) / (_PRUNING_END - _PRUNING_START)))
    most = graph.mask.numel()
    goal = min(most, graph.settings.edges_per_concept * len(graph.mask))
    strength = torch.where(graph.mask, graph.adjacency().abs().sum(0), -1).flatten()
    kept = torch.zeros_like(strength, dtype=torch.bool)
    kept.index_fill_(0, strength.topk(round(goal + left**3 * (most - goal))).indices, True)
    graph.mask &= kept.view_as(graph.mask)
    return left == 0


@torch.no_grad()
def keep_salient(graph: ConceptGraph, validation_loss: Callable[[], float]) -> None:
    """Graph CBM appendix I: mask one edge at a time, and leave it out if the result is no worse.

    The paper judges by accuracy. On a small validation split hardly any single edge changes that, so all
    would go; the loss tells them apart.
    """
    strength = graph.adjacency().abs().sum(0)
    edges = sorted(map(tuple, strength.nonzero().tolist()), key=lambda edge: float(strength[edge]))
    graph.mask &= strength > 0
    best = validation_loss()
    for edge in tracked("Finding the salient edges", edges):
        graph.mask[edge] = False
        if (loss := validation_loss()) <= best:
            best = loss
        else:
            graph.mask[edge] = True
    notice(f"Kept {int(graph.mask.sum()):,} of {len(edges):,} edges.")
