"""Everything after the encoder: concept layer, override, graph and linear head."""

from collections.abc import Iterable
from pkgutil import resolve_name
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.overrides import LEAVE_ALONE
from training.models.graph import ConceptGraph, Propagation
from training.models.layer import ConceptLayer, Concepts, Reading
from training.models.located import Located
from training.models.standardiser import MapStandardiser, Standardiser
from training.settings.families import family_of
from training.settings.run import Settings


class Pass(NamedTuple):
    class_logits: Tensor
    """`[B, C]`"""
    concepts: Concepts
    head_input: Tensor
    """`[B, K, E]`"""
    propagation: Propagation


class ConceptModel(nn.Module):
    def __init__(
        self, settings: Settings, schema: ConceptSchema, feature_shape: tuple[int, ...], class_count: int
    ) -> None:
        """An untrained model for features of `feature_shape`: `(D,)` pooled or `(P, D)` spatial."""
        super().__init__()
        family, count = family_of(settings.model), len(schema.concepts)
        self.standardise = (
            MapStandardiser(feature_shape, settings.flatten)
            if family.locates
            else Standardiser(feature_shape, settings.flatten, family.label_free, settings.pooled_position)
        )
        layer = resolve_name(f"{__package__}.{family.layer}")
        self.layer: ConceptLayer = layer.of(self.standardise.shape, schema, settings.layer)
        self.scale = self.layer.scale(schema)
        self.graph = ConceptGraph(count, settings.graph) if settings.has_graph else None
        self.head = nn.Linear(count * self.layer.width, class_count)
        self.concept_count, self.is_sparse = count, settings.concepts_per_class is not None

    def state(self, features: Tensor) -> Tensor:
        """The encoder's features to the state `[B, S]`."""
        return self.layer.state(self.layer.look(self.standardise(features)))

    def locate(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The state, and the weights `[B, K, P]` under which each concept was read from the positions."""
        assert isinstance(self.layer, Located)
        features = self.standardise(features)
        maps = self.layer.log_maps(features).exp()
        return self.layer.state(self.layer.under(maps, features)), maps[:, self.layer.question_of]

    @torch.no_grad()
    def states(self, batches: Iterable[Tensor]) -> Tensor:
        return torch.cat([self.state(features) for features in batches])

    def decide(self, reading: Reading, override: Tensor) -> Pass:
        """From the layer's reading and an override `[B, K]` to the classes."""
        propagation = Propagation(reading.logits, [])
        if self.graph is not None:
            propagation = self.graph(reading.logits, override, self.scale)
        scale = self.scale
        probs = scale.probabilities(propagation.logits, override)
        own_probs = scale.probabilities(reading.logits, torch.full_like(override, LEAVE_ALONE))
        override = scale.implied(probs, override)
        concepts = Concepts(
            probs=probs,
            logits=scale.pinned(propagation.logits, override),
            activations=scale.activations(propagation.logits, override),
            own_probs=own_probs,
            given=override >= 0,
            contradicted=(override >= 0) & (scale.present(probs) ^ scale.present(own_probs)),
        )
        head_input = self.layer.head_input(reading, concepts)
        class_logits = nn.functional.linear(head_input.flatten(1), *self._centred_head())
        return Pass(class_logits, concepts, head_input, propagation)

    def forward(
        self, state: Tensor, override: Tensor, winner: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """What `head.onnx` computes at a trust of 1: class logits, concept probabilities, and the
        contributions and bias of the likeliest class, or of `winner` `[B]`.
        """
        answer = self.decide(self.layer.read(state), override.clamp(max=1))
        weight, bias = self._centred_head()
        if winner is None:
            winner = answer.class_logits.argmax(-1)  # As `rank_classes` decides, which no graph can call.
        contributions = (weight[winner].unflatten(1, (-1, self.layer.width)) * answer.head_input).sum(-1)
        return answer.class_logits, answer.concepts.probs, contributions, bias[winner]

    def _centred_head(self) -> tuple[Tensor, Tensor]:
        """Softmax ignores what all classes share. Without it, a contribution's sign means for or against."""
        if self.is_sparse:  # Centring would give every concept a part in every class.
            return self.head.weight, self.head.bias
        return self.head.weight - self.head.weight.mean(0), self.head.bias - self.head.bias.mean()
