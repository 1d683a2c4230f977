"""Two ways to prune a layered graph. An edge is a pair of concepts, in all layers at once."""

from collections.abc import Callable

import torch

from gcbm_serve.system.terminal import notice, tracked
from training.models.graph import ConceptGraph

_PRUNING_START, _PRUNING_END = 0.2, 0.7  # Shares of the whole of training.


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
