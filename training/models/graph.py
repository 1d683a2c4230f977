"""The concept graph of Graph CBM (Xu et al.), as a plug-in for any concept layer.

Each of L layers has an adjacency A `[K, K]`, where `A[i, j]` is the edge from concept j to concept i.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gcbm_serve.errors import SettingsError
from training.models.scales import Scale
from training.settings.run import GraphSettings

SIGMAS: dict[str, Callable[[Tensor], Tensor]] = {"relu": torch.relu, "elu": nn.functional.elu}


class Propagation(NamedTuple):
    logits: Tensor
    """`[B, K]`, after the last layer."""
    activations: list[Tensor]
    """V_act as it entered each layer."""


def renormalise(adjacency: Tensor) -> Tensor:
    """D^-1/2 (A + I) D^-1/2 for `[L, K, K]`. Degrees count absolute weights, so that edges can be signed."""
    looped = adjacency + torch.eye(adjacency.shape[-1], device=adjacency.device)
    inverse_root = looped.abs().sum(-1).rsqrt()
    return inverse_root[:, :, None] * looped * inverse_root[:, None, :]


class ConceptGraph(nn.Module):
    mask: Tensor

    def __init__(self, concept_count: int, settings: GraphSettings) -> None:
        super().__init__()
        self.settings = settings
        self.adds = settings.propagation != "paper"
        self.non_negative = settings.propagation == "paper" and settings.sigma == "relu"
        shape = (settings.layers, concept_count, concept_count)
        # Eq. 1 needs a start away from ReLU's dead zero. Above about 1 / K it blurs every concept into one.
        start = torch.rand(shape) / concept_count if self.non_negative else torch.zeros(shape)
        self.weights = nn.Parameter(start)
        self.register_buffer("mask", ~torch.eye(concept_count, dtype=torch.bool))

    def adjacency(self) -> Tensor:
        """`[L, K, K]`, zero where there is no edge."""
        return (self.weights.relu() if self.non_negative else self.weights) * self.mask

    def forward(self, logits: Tensor, override: Tensor, scale: Scale) -> Propagation:
        """Pass messages. An overridden concept is set again before every layer."""
        if not self.adds:
            return self._equation_1(logits, override, scale)
        entered = []
        for adjacency in self.adjacency().unbind():
            entered.append(scale.activations(logits, override))
            logits = logits + entered[-1] @ adjacency.T
        return Propagation(logits, entered)

    def _equation_1(self, logits: Tensor, override: Tensor, scale: Scale) -> Propagation:
        """Eq. 1, right: V_act = sigma(renormalise(A) V_act)."""
        entered = []
        for adjacency in renormalise(self.adjacency()).unbind():
            entered.append(scale.pinned(logits, override))
            logits = SIGMAS[self.settings.sigma](entered[-1] @ adjacency.T)
        return Propagation(logits, entered)

    def pooled_embedding(self, embeddings: Tensor, activations: list[Tensor]) -> Tensor:
        """Eq. 1, left, then mean pooling: the concepts' `embeddings` `[K, d]` to z_g `[B, d]`.

        V_emb is `[B, K, d]` in every layer, but only its mean is used. Wherever sigma is the identity, the
        pooling vector `[B, K]` can go backwards through the layers instead. That is exact for ReLU after
        the first layer, where nothing is negative any more. With signed edges, it is our choice of sigma.
        """
        layers = list(zip(renormalise(self.adjacency()).unbind(), activations, strict=True))
        pooling = torch.full_like(activations[0], 1 / len(embeddings))
        for adjacency, activation in reversed(layers[self.non_negative :]):
            pooling = (pooling @ adjacency) * activation
        if not self.non_negative:
            return pooling @ embeddings
        adjacency, activation = layers[0]
        first = ((adjacency * activation[:, None, :]) @ embeddings).relu_()
        return (pooling[:, None, :] @ first).squeeze(1)

    def l1(self) -> Tensor:
        """The paper doesn't say how L1 is reduced. This is the sum over the edges, per layer and concept."""
        return self.adjacency().abs().sum(-1).mean()

    @torch.no_grad()
    def start_from(self, edges: list[tuple[int, int, float]]) -> None:
        """Begin with these edges, as source, target and weight, and with `edges_only` allow no others."""
        sources, targets, weights = (list(column) for column in zip(*edges, strict=True))
        if self.non_negative and min(weights) < 0:
            raise SettingsError('With eq. 1 and ReLU no edge can be negative. Set graph.sigma = "elu".')
        # The layers' effects add up, so each carries its share of the weight.
        self.weights[:, targets, sources] = self.weights.new_tensor(weights) / len(self.weights)
        if self.settings.edges_only:
            self.mask.fill_(False)
            self.mask[targets, sources] = True
