"""What every concept layer provides. B is the batch, K the concepts, S the state's size."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from training.models.scales import ProbabilityScale, Scale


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
    """Built as `Layer(feature_shape, concept_count, settings)`."""

    scale: ClassVar[type[Scale]] = ProbabilityScale
    state_size: int
    width: int = 1
    """E: how many inputs the head gets from each concept."""

    def state(self, features: Tensor) -> Tensor:
        """`[B, S]`: all that the layer keeps of the encoder's features."""
        return features

    @abstractmethod
    def read(self, state: Tensor) -> Reading:
        """The concept logits for a state."""

    def head_input(self, reading: Reading, concepts: Concepts) -> Tensor:
        """`[B, K, E]`. This is how an override, or a change spread by the graph, reaches the head."""
        return concepts.activations[..., None]

    def with_margin(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The logits that the concept loss sees."""
        return logits

    def penalty(self, reading: Reading, final: Tensor, clip_scores: Tensor) -> Tensor | float:
        """A term of the loss that belongs to this layer alone. `final` are the logits after the graph."""
        return 0.0
