"""The training loop, and two ways to prune a graph. An edge is a pair of concepts, in all layers at once."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gcbm_serve.errors import SettingsError
from gcbm_serve.system.terminal import notice, progress, tracked
from training.encoders.device import encoder_dtype
from training.fitting.checkpoint import Checkpoint, Selection, Snapshot, Tensors
from training.fitting.examples import Examples, in_batches
from training.fitting.objective import Objective
from training.fitting.pointing import Pointing
from training.fitting.rarity import draw_epoch, showings
from training.models.graph import ConceptGraph
from training.settings.run import Settings

_WARM_UP = 0.05  # A share of the whole of training.
_VALIDATIONS = 25
_LEAST_EPOCHS = 10
_PRUNING_START, _PRUNING_END = 0.2, 0.7  # Shares of the whole of training.


def fit(objective: Objective, examples: Examples, checkpoint: Checkpoint | None = None) -> Selection:
    """Train `objective.model`, and a fine-tuned encoder, in place. They end as in their best epoch.

    Without a validation split, that is the last.
    """
    settings, train = objective.settings, examples.dataset.rows("train")
    batches = math.ceil(len(train) / settings.batch_size)
    epochs = settings.epochs or max(_LEAST_EPOCHS, math.ceil(settings.steps / batches))
    repeats = showings(examples.dataset.take(train), settings.balance)
    pointing = Pointing(examples)
    learners = nn.ModuleList([objective, *([examples.tuned] if examples.tuned else [])])
    optimizer = _optimizer(objective, examples, settings)
    rates = [group["lr"] for group in optimizer.param_groups]
    # Only in fp16 would small gradients vanish, and only an encoder computes in that.
    scaler = torch.GradScaler(
        examples.device.type, enabled=settings.fine_tune and encoder_dtype() == torch.float16
    )

    # To read a loss, the host must wait for the device. So it reads them as seldom as it would validate.
    losses, between_looks = (
        torch.zeros(epochs, batches, device=examples.device),
        max(1, epochs // _VALIDATIONS),
    )
    between_validations = between_looks if examples.judged == "val" else epochs
    done, best = 0, None
    best_weights: Tensors = {}
    if checkpoint and (snapshot := checkpoint.load()):
        done, best, best_weights = snapshot.epoch, snapshot.best, snapshot.best_weights
        learners.load_state_dict(snapshot.weights)
        optimizer.load_state_dict({**optimizer.state_dict(), "state": snapshot.optimizer})
        scaler.load_state_dict(snapshot.scaler or scaler.state_dict())

    with progress(
        f"Training {settings.model} for {epochs} epochs", epochs * batches, done * batches
    ) as advance:
        for epoch in range(done + 1, epochs + 1):
            # Seeded anew in each epoch, so that a resumed training draws what an unbroken one would.
            rng = np.random.default_rng([settings.seed, epoch])
            torch.manual_seed(int(rng.integers(2**31)))
            objective.train()
            groups = in_batches(draw_epoch(train, repeats, rng), settings.batch_size)
            for step, batch in enumerate(examples.batches(groups, training=True), (epoch - 1) * batches):
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * _schedule(step, epochs * batches)
                loss = objective(batch) + settings.point_weight * pointing.loss(objective.model)
                losses[divmod(step, batches)] = loss.detach()
                optimizer.zero_grad()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                advance(1)
            if checkpoint or (epochs - epoch) % between_looks == 0:
                _check_finite(losses)
            graph_is_final = prune_by_magnitude(objective.model.graph, done=epoch / epochs)
            if graph_is_final and (epochs - epoch) % between_validations == 0:
                loss = objective.validation_loss(objective.readings(examples, examples.judged))
                if best is None or loss < best.validation_loss:
                    best = Selection(epoch=epoch, validation_loss=loss)
                    best_weights = copy.deepcopy(learners.state_dict())
            if checkpoint:
                states = learners.state_dict(), optimizer.state_dict()["state"], scaler.state_dict()
                checkpoint.save(Snapshot(epoch, *states, best, best_weights))
    assert best is not None
    learners.load_state_dict(best_weights)
    learners.eval()
    return best


def _check_finite(losses: Tensor) -> None:
    """`losses` has a row for each epoch."""
    if not (is_sound := losses.isfinite().all(1)).all():
        raise SettingsError(
            f"Training diverged in epoch {is_sound.tolist().index(False) + 1}. Lower learning_rate."
        )


def _optimizer(objective: Objective, examples: Examples, settings: Settings) -> torch.optim.Optimizer:
    model, rate = objective.model, settings.learning_rate
    groups: list[dict[str, Any]] = [
        {"params": [*model.layer.parameters(), *objective.image_to_concepts.parameters()]},
        {"params": model.head.parameters(), "lr": rate * settings.head_learning_rate_scale},
    ]
    if model.graph is not None:
        edge_rate = rate * settings.graph.learning_rate_scale
        groups.append({"params": model.graph.parameters(), "lr": edge_rate, "weight_decay": 0})
    if examples.tuned is not None:
        groups.append({"params": examples.tuned.parameters(), "lr": settings.encoder_learning_rate})
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, rate, momentum=0.9, weight_decay=settings.weight_decay)
    return torch.optim.AdamW(groups, rate, weight_decay=settings.weight_decay, fused=True)


def _schedule(step: int, steps: int) -> float:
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
