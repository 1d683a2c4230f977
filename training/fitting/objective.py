"""What training minimises: Graph CBM eq. 3 and 4 and ViP-CBM eq. 4, under random overrides."""

import torch
from torch import Tensor, nn

from gcbm_serve.concepts import ConceptSchema
from training.fitting.examples import Batch
from training.fitting.losses import concept_loss, elastic_net, nt_xent
from training.models.layer import Reading
from training.models.model import Answer, ConceptModel
from training.settings import Settings

_RANDINT = 0.25  # CEM's rate.
_UNCORRECTED = 0.2  # The share of images that get no override at all.


class Objective(nn.Module):
    question_of: Tensor
    exclusive: Tensor

    def __init__(self, model: ConceptModel, schema: ConceptSchema, settings: Settings) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        self.questions = len(schema.questions)
        exclusive = [schema.questions[question].exclusive for question in schema.question_of]
        self.register_buffer("question_of", torch.tensor(schema.question_of))
        self.register_buffer("exclusive", torch.tensor(exclusive))
        # The paper's f3, which only L_act uses, so it is not part of the model.
        self.image_to_concepts = nn.Linear(len(model.feature_mean), len(schema.concepts))

    def forward(self, batch: Batch) -> Tensor:
        settings, model = self.settings, self.model
        features = model.standardise(batch.features)
        state = model.layer.state(self._noisy(features))
        reading = model.layer.read(state)
        loss = self._concept_loss(reading.logits, None, batch) + model.layer.penalty(reading)
        if settings.hard_examples:
            reading = Reading(*map(torch.cat, zip(reading, self._hard_reading(state), strict=True)))
            batch = Batch(batch.features, *(torch.cat([labels, labels]) for labels in batch[1:]))
        override = self.random_override(batch)
        answer = model.decide(reading, override)
        loss = loss + nn.functional.cross_entropy(answer.class_logits, batch.classes)
        if settings.head_penalty:
            loss = loss + settings.head_penalty * elastic_net(model.head.weight)
        if model.graph is not None:
            loss = loss + self._concept_loss(answer.propagation.logits, override, batch)
            loss = loss + settings.graph.l1_weight * model.graph.l1() + self._contrast(features, answer)
        return loss

    def validation_loss(self, state: Tensor, batch: Batch, generator: torch.Generator) -> Tensor:
        """The class and concept losses on clean features, as the model will be used: with some overrides."""
        override = self.random_override(batch, generator)
        answer = self.model.decide(self.model.layer.read(state), override)
        class_loss = nn.functional.cross_entropy(answer.class_logits, batch.classes)
        return class_loss + self._concept_loss(answer.propagation.logits, override, batch)

    def random_override(self, batch: Batch, generator: torch.Generator | None = None) -> Tensor:
        """True labels for some concepts, `[B, K]`. A model that never saw corrections is hurt by them."""

        def uniform(columns: int) -> Tensor:
            return torch.rand(len(batch.classes), columns, generator=generator).to(batch.classes.device)

        if self.settings.random_overrides == "questions":
            # Squared, because a person more often answers a few questions than most of them.
            share = uniform(1).square() * (uniform(1) > _UNCORRECTED)
            chosen = (uniform(self.questions) < share)[:, self.question_of]
        else:
            rate = _RANDINT if self.settings.random_overrides == "randint" else 0
            chosen = uniform(len(self.question_of)) < rate
        return torch.where(chosen & (batch.weights > 0), batch.concepts, -1)

    def _noisy(self, features: Tensor) -> Tensor:
        if not self.settings.feature_noise:
            return features
        # One draw for all of an image's positions: separate draws would average away.
        shape = (len(features), *[1] * (features.ndim - 2), features.shape[-1])
        return features + self.settings.feature_noise * torch.randn(shape, device=features.device)

    @torch.no_grad()
    def _hard_reading(self, state: Tensor) -> Reading:
        """The layer's reading of each image blended with another.

        The layer soon gets every training image right, which leaves the graph and head no mistakes to
        learn from. Blends bring back mistakes like those on new images, and send the layer no gradient.
        """
        share = self.settings.hard_examples * torch.rand(len(state), 1, device=state.device)
        return self.model.layer.read(torch.lerp(state, state.roll(1, dims=0), share))

    def _concept_loss(self, logits: Tensor, override: Tensor | None, batch: Batch) -> Tensor:
        override = torch.full_like(logits, -1) if override is None else override
        logits = self.model.layer.with_margin(logits, batch.concepts)
        probs = self.model.scale.probabilities(logits, override)
        weights = batch.weights * (override < 0)
        return self.settings.concept_weight * concept_loss(
            logits, probs, self.exclusive, batch.concepts, weights
        )

    def _contrast(self, features: Tensor, answer: Answer) -> Tensor | float:
        graph = self.settings.graph
        if not graph.activation_contrast:
            return 0.0
        image = features if features.ndim == 2 else features.mean(1)
        activations = answer.concepts.activations[: len(image)]
        return graph.activation_contrast * nt_xent(
            self.image_to_concepts(image), activations, graph.temperature
        )
