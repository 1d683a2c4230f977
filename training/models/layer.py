"""What every concept layer provides. B is the batch, K the concepts, S the state's size."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from training.models.scales import ProbabilityScale, Scale

Shape = tuple[int, ...]


class Reading(NamedTuple):
    """What a concept layer makes of a state, before any override."""

    logits: Tensor
    """`[B, K]`"""
    embeddings: Tensor
    """`[B, K, ...]`: whatever else the layer needs for the head's input."""


class Concepts(NamedTuple):
    """The concepts after the overrides and the graph. Each field is `[B, K]`."""

    probs: Tensor
    logits: Tensor
    activations: Tensor
    given: Tensor
    """Which are overridden, or share an exclusive group with one that is."""
    contradicted: Tensor
    """Which of those the layer had wrong. The ViP paper changes only these."""
    own_probs: Tensor
    """The layer's own belief, with neither."""


class ConceptLayer(nn.Module, ABC):
    """Features go through `look`, `state` and `read`, in that order.

    It is built from the shape of one image's features, the `ConceptSchema` and the `LayerSettings`.
    """

    scale: ClassVar[type[Scale]] = ProbabilityScale
    state_size: int
    width: int = 1
    """E: how many inputs the head gets from each concept."""

    def look(self, features: Tensor) -> Tensor:
        """What it takes from the features. Training adds its noise to this."""
        return features

    def state(self, features: Tensor) -> Tensor:
        """`[B, S]`: all that the layer keeps of the encoder's features."""
        return features

    @abstractmethod
    def read(self, state: Tensor) -> Reading:
        """The concept logits for a state."""

    def head_input(self, reading: Reading, concepts: Concepts) -> Tensor:
        """`[B, K, E]`. This is how an override, or a change spread by the graph, reaches the head."""
        return concepts.activations[..., None]

    def shared_anchors(self) -> Tensor | None:
        """`[2, m]`: absent and present, if every concept's embedding gathers round the same two points."""
        return None

    def with_margin(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The logits that the concept loss sees."""
        return logits

    def penalty(self, reading: Reading, final: Tensor, clip_scores: Tensor) -> Tensor | float:
        """A term of the loss that belongs to this layer alone. `final` are the logits after the graph."""
        return 0.0


class Stem(nn.Module):
    """The first step of the supervised layers, which is all that differs between pooled and spatial features.

    It makes a flat vector: of the features as they are if pooled, else of a 1 x 1 convolution to d channels.
    """

    def __init__(self, feature_shape: Shape, channels: int) -> None:
        super().__init__()
        self.positions = feature_shape[0] if len(feature_shape) == 2 else 0
        self.convolution = nn.Linear(feature_shape[-1], channels) if self.positions else nn.Identity()
        self.size = self.positions * channels or feature_shape[0]

    def forward(self, features: Tensor) -> Tensor:
        reduced: Tensor = self.convolution(features)
        return reduced.flatten(1)


class StemLayer(ConceptLayer):
    """A layer whose state is its stem's output."""

    def __init__(self, feature_shape: Shape, channels: int) -> None:
        super().__init__()
        self.stem = Stem(feature_shape, channels)
        self.state_size = self.stem.size

    def state(self, features: Tensor) -> Tensor:
        return self.stem.forward(features)


class Embeddings(nn.Module):
    """A stem's output to N embeddings, `[B, N, d]`.

    On a spatial map this is one linear map from the positions to N, shared by the d channels, as in the
    ViP paper (figure 3). A pooled vector has no positions, so it gets a full linear map.
    """

    def __init__(self, stem: Stem, count: int, channels: int) -> None:
        super().__init__()
        self.spatial, self.channels = bool(stem.positions), channels
        self.linear = (
            nn.Linear(stem.positions, count) if self.spatial else nn.Linear(stem.size, count * channels)
        )

    def forward(self, flat: Tensor) -> Tensor:
        if not self.spatial:
            return torch.unflatten(self.linear(flat), 1, (-1, self.channels))
        by_channel = flat.unflatten(1, (-1, self.channels)).transpose(1, 2)
        return torch.transpose(self.linear(by_channel), 1, 2)
