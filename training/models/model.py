"""Everything after the encoder: concept layer, a paper's graph if it has one, and linear head.

It takes overrides only in training. Those of people go to `gcbm_serve.decision`.
"""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.records.places import Places
from gcbm_serve.records.weighing import Weighing
from gcbm_serve.tables import read_edge_list
from training.data import Dataset, Split
from training.encoders import Encoder
from training.features.batches import Rows, in_batches
from training.models.graph import ConceptGraph, Propagation
from training.models.inputs import Batch, Inputs
from training.models.layer import ConceptLayer, Concepts, Reading, Shape
from training.models.standardiser import Standardiser
from training.settings.families import family_of
from training.settings.run import Settings

_FAMILIES = "training.models.families"
_NEGLIGIBLE = 0.01  # Under an elastic net, a head weight below this share of the largest becomes 0.

Readings = list[tuple[Reading, Batch]]


class Pass(NamedTuple):
    class_logits: Tensor
    """`[B, C]`"""
    concepts: Concepts
    head_input: Tensor
    """`[B, K, E]`"""
    propagation: Propagation


class ConceptModel(nn.Module):
    """`model_class` says which subclass a family has. Training calls `annotate` once, and then for each model
    `prepare`, `start`, `thinned` and `extra_loss` in every update, and `finish`.
    """

    smoothing: Tensor | None
    is_fact: Tensor
    usual_facts: Tensor
    """`[K]`: the logits of facts, which no image changes."""
    sample_size = 2048
    """The images that the standardiser measures."""

    def __init__(self, settings: Settings, schema: ConceptSchema, feature_shape: Shape, classes: int) -> None:
        """An untrained model for features of `feature_shape`: `(D,)` pooled or `(P, D)` spatial."""
        super().__init__()
        self.settings, self.feature_shape, self.concept_count = settings, feature_shape, len(schema.concepts)
        self.standardise: Any = self._standardiser()
        layer = resolve_name(f"{_FAMILIES}.{family_of(settings.model).layer}")
        self.layer: ConceptLayer = layer(self.standardise.shape, schema, settings.layer)
        self.scale = self.layer.scale(schema)
        self.graph = ConceptGraph(self.concept_count, settings.graph) if settings.has_layered_graph else None
        self.head = nn.Linear(self.concept_count * self.layer.width, classes)
        self.register_buffer(
            "smoothing", _smoothing(schema) if self.scale.kind == "probability" else None, persistent=False
        )
        self._has_facts = any(schema.is_fact)
        self.register_buffer("is_fact", torch.tensor(schema.is_fact), persistent=False)
        self.register_buffer("usual_facts", torch.zeros(self.concept_count), persistent=self._has_facts)

    def _standardiser(self) -> nn.Module:
        settings = self.settings
        return Standardiser(self.feature_shape, settings.flatten, pooled_position=settings.pooled_position)

    def state(self, features: Tensor) -> Tensor:
        """The encoder's features to the state `[B, S]`."""
        return self.layer.state(self.layer.look(self.standardise(features)))

    def locate(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """If it has `places`: the state, and the weights `[B, K, P]` under which each concept was read."""
        raise NotImplementedError

    def read(self, state: Tensor) -> Reading:
        """The layer's reading, in which a grade has one peak, and a fact is as usual."""
        reading = self.layer.read(state)
        logits = reading.logits if self.smoothing is None else reading.logits @ self.smoothing
        return reading._replace(
            logits=torch.where(self.is_fact, self.usual_facts, logits) if self._has_facts else logits
        )

    def classify(self, reading: Reading, override: Tensor) -> Pass:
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

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The class logits and the concepts' probabilities."""
        reading = self.read(state)
        answer = self.classify(reading, torch.full_like(reading.logits, LEAVE_ALONE))
        return answer.class_logits, answer.concepts.probs

    def weighing(self, schema: ConceptSchema) -> Weighing:
        """What is known of it before calibration."""
        return Weighing(to_concepts=self.graph is not None and self.graph.adds)

    def _centred_head(self) -> tuple[Tensor, Tensor]:
        """Softmax ignores what all classes share. Without it, a weight's sign means for or against."""
        if self.settings.concepts_per_class:  # Centring would give every concept a part in every class.
            return self.head.weight, self.head.bias
        return self.head.weight - self.head.weight.mean(0), self.head.bias - self.head.bias.mean()

    @torch.no_grad()
    def states(self, inputs: Inputs, rows: Rows) -> Tensor:
        batches = inputs.source.batches(in_batches(rows, self.settings.batch_size))
        return torch.cat([self.state(features) for features in batches])

    @torch.no_grad()
    def readings(self, inputs: Inputs, split: Split) -> Readings:
        """The layer's readings of a split's clean images, with their labels."""
        self.eval()
        batches = inputs.batches(in_batches(inputs.dataset.rows(split), self.settings.batch_size))
        return [(self.read(self.state(features)), batch) for features, batch in batches]

    @classmethod
    def annotate(cls, dataset: Dataset, encoder: Encoder | None, settings: Settings) -> Dataset:
        """The dataset, with any labels that this family alone learns from."""
        return dataset

    @classmethod
    def prepare(cls, inputs: Inputs, settings: Settings) -> Inputs:
        """The inputs, with what must be found from the training split before a model can be built."""
        return inputs

    def start(self, inputs: Inputs, sample: Tensor) -> None:
        """Take first values from the data. `sample` is the features of some training images."""
        self.standardise.fit(sample)
        if (facts := inputs.dataset.facts) is not None:
            counts = facts[inputs.dataset.rows("train")].clip(min=0).sum(0)
            self.usual_facts.copy_(torch.from_numpy(counts + 0.5).log())
        if self.graph is not None and self.settings.graph.edges:
            schema = inputs.dataset.schema
            edges = read_edge_list(self.settings.graph.edges, schema)
            self.graph.start_from([(schema.index[e.source], schema.index[e.target], e.weight) for e in edges])

    def thinned(self, features: Tensor) -> Tensor:
        """The part of the features that one update sees."""
        return features

    def extra_loss(self, inputs: Inputs) -> Callable[[], Tensor | float]:
        """A term of every update's loss that rests on other images than the batch's."""
        return lambda: 0.0

    def finish(self, inputs: Inputs) -> None:
        """Do what gradient steps can't."""
        if self.settings.head_penalty:  # They hover around 0 without ever landing on it.
            weight = self.head.weight
            weight[weight.abs() < _NEGLIGIBLE * weight.abs().max()] = 0

    def places(self, dataset: Dataset) -> Places | None:
        """What it can locate, once it is trained on `dataset`."""
        return None


def _smoothing(schema: ConceptSchema) -> Tensor | None:
    """`[K, K]`: it puts each grade's logits on their nearest parabola, so that neighbours share evidence."""
    if not (grades := [schema.positions(group) for group in schema.groups if group.ordered]):
        return None
    matrix = np.eye(len(schema.concepts))
    for positions in grades:
        powers = np.vander(np.linspace(-1, 1, len(positions)), 3)
        matrix[np.ix_(positions, positions)] = powers @ np.linalg.pinv(powers)
    return torch.tensor(matrix, dtype=torch.float32)


def model_class(settings: Settings) -> type[ConceptModel]:
    family = family_of(settings.model)
    module = family.layer.partition(":")[0]
    return resolve_name(f"{_FAMILIES}.{module}:{family.model}") if family.model else ConceptModel
