"""The label-free layers: PCBM, LF-CBM and CDM. Each scores a concept by a direction in feature space."""

import math

import torch
from torch import Tensor, nn

from training.models.layer import ConceptLayer, Concepts, Reading
from training.models.scales import ScoreScale
from training.settings.run import LayerSettings

_GATE_TEMPERATURE = 0.1  # These three are CDM's own.
_GATE_PRIOR = 1e-4
_GATE_PENALTY = 1e-4


def cubed_similarity(scores: Tensor, clip_scores: Tensor) -> Tensor:
    """LF-CBM's measure, `[N, K]` to `[K]`: the cosine across images of the centred and cubed scores."""
    # Any scale would do. This one keeps the cubes of small cosines from vanishing.
    ours, clips = ((s - s.mean(0)) / s.std().detach() for s in (scores, clip_scores))
    return nn.functional.cosine_similarity(ours**3, clips**3, dim=0, eps=1e-12)


class Pcbm(ConceptLayer):
    """The post-hoc CBM (Yuksekgonul et al. 2023). Raw cosines barely train, so they are standardised."""

    scale = ScoreScale
    directions: Tensor
    offsets: Tensor

    def __init__(self, feature_shape: tuple[int, ...], concept_count: int, settings: LayerSettings) -> None:
        super().__init__()
        (self.state_size,) = feature_shape
        self.register_buffer("directions", torch.zeros(concept_count, self.state_size))
        self.register_buffer("offsets", torch.zeros(concept_count))

    def set_directions(self, directions: Tensor, states: Tensor) -> None:
        """Scale `[K, S]` so that each score has mean 0 and spread 1 on the training `states`."""
        self.directions = directions / (states @ directions.T).std(0).clamp(min=1e-8)[:, None]
        self.offsets = -(states @ self.directions.T).mean(0)

    def read(self, state: Tensor) -> Reading:
        scores = state @ self.directions.T + self.offsets
        return Reading(scores, scores)


class LfCbm(Pcbm):
    """The label-free CBM (Oikarinen et al. 2023): directions in any encoder's space that imitate CLIP."""

    def head_input(self, reading: Reading, concepts: Concepts) -> Tensor:
        # Class labels train the head alone, so the graph stays label-free as well.
        return concepts.activations.detach()[..., None]

    def penalty(self, reading: Reading, final: Tensor, clip_scores: Tensor) -> Tensor | float:
        return -cubed_similarity(final, clip_scores).mean() if final.requires_grad else 0.0


class Cdm(Pcbm):
    """The concept discovery model (Panousis et al. 2023): each score times a gate that the image opens."""

    def __init__(self, feature_shape: tuple[int, ...], concept_count: int, settings: LayerSettings) -> None:
        super().__init__(feature_shape, concept_count, settings)
        self.gate = nn.Linear(self.state_size, concept_count)

    def read(self, state: Tensor) -> Reading:
        gate_logits = self.gate(state / math.sqrt(self.state_size))  # At unit length, as CLIP's features are.
        gate = gate_logits.sigmoid()
        if self.training:  # A relaxed Bernoulli sample
            gate = ((gate_logits + torch.rand_like(gate).logit(1e-6)) / _GATE_TEMPERATURE).sigmoid()
        return Reading(gate * super().read(state).logits, gate_logits)

    def penalty(self, reading: Reading, final: Tensor, clip_scores: Tensor) -> Tensor | float:
        """The KL divergence of the gates from a prior that keeps them shut."""
        log_open, log_shut = (nn.functional.logsigmoid(sign * reading.embeddings) for sign in (1, -1))
        divergence = log_open.exp() * (log_open - math.log(_GATE_PRIOR))
        divergence = divergence + log_shut.exp() * (log_shut - math.log1p(-_GATE_PRIOR))
        return _GATE_PENALTY * divergence.sum(-1).mean()
