"""What training minimises: Graph CBM eq. 3 and 4 and ViP-CBM eq. 4, under random overrides."""

import torch
from torch import Tensor, nn

from gcbm_serve.concepts import ConceptSchema
from gcbm_serve.contract import Floats
from training.data.dataset import Split
from training.fitting.examples import Batch, Examples, in_batches
from training.fitting.losses import concept_loss, elastic_net, nt_xent
from training.models.layer import Reading
from training.models.model import Answer, ConceptModel
from training.settings import Settings

_RANDINT = 0.25  # CEM's rate.
_UNCORRECTED = 0.2  # The share of images that get no override at all.

Readings = list[tuple[Reading, Batch]]


class Objective(nn.Module):
    question_of: Tensor
    concept_embeddings: Tensor

    def __init__(
        self, model: ConceptModel, schema: ConceptSchema, settings: Settings, embeddings: Floats | None = None
    ) -> None:
        """`embeddings` `[K, d]` are those of label-free concepts, in the space of `Batch.joint`."""
        super().__init__()
        self.model, self.settings = model, settings
        self.questions, count = len(schema.questions), len(schema.concepts)
        self.register_buffer("question_of", torch.tensor(schema.question_of))
        self.register_buffer(
            "concept_embeddings", torch.empty(count, 0) if embeddings is None else torch.tensor(embeddings)
        )
        # The paper's f3, which only L_act uses, so it is not part of the model.
        self.image_to_concepts = nn.Linear(model.standardise.shape[-1], count)

    def forward(self, batch: Batch) -> Tensor:
        settings, model, size = self.settings, self.model, len(batch.classes)
        features = model.standardise(batch.features)
        state = model.layer.state(self._noisy(features))
        reading = model.layer.read(state)
        loss = self._concept_loss(reading.logits, None, batch)

        if settings.hard_examples:
            reading = Reading(*map(torch.cat, zip(reading, self._hard_reading(state), strict=True)))
            batch = batch._replace(
                **{n: torch.cat([getattr(batch, n)] * 2) for n in ("classes", "concepts", "weights")}
            )
        override = self._random_override(batch)
        answer = model.decide(reading, override)
        loss = loss + nn.functional.cross_entropy(answer.class_logits, batch.classes)
        clip_scores = batch.joint @ self.concept_embeddings.T
        loss = loss + model.layer.penalty(reading, answer.concepts.logits[:size], clip_scores)
        if settings.head_penalty:
            loss = loss + settings.head_penalty * elastic_net(model.head.weight)
        if model.graph is not None:
            loss = loss + self._concept_loss(answer.propagation.logits, override, batch)
            loss = (
                loss + settings.graph.l1_weight * model.graph.l1() + self._contrast(features, batch, answer)
            )
        return loss

    @torch.no_grad()
    def readings(self, examples: Examples, split: Split) -> Readings:
        """The layer's readings of a split's clean images, with their labels."""
        self.eval()
        batches = examples.batches(in_batches(examples.dataset.rows(split), self.settings.batch_size))
        return [
            (self.model.layer.read(self.model.state(b.features)), b._replace(features=torch.empty(0)))
            for b in batches
        ]

    @torch.no_grad()
    def validation_loss(self, readings: Readings) -> float:
        """The class and concept losses of the model as it will be used: with some overrides."""
        same_overrides, total = torch.Generator().manual_seed(0), 0.0
        for reading, batch in readings:
            override = self._random_override(batch, same_overrides)
            answer = self.model.decide(reading, override)
            total += nn.functional.cross_entropy(answer.class_logits, batch.classes).item()
            total += self._concept_loss(answer.propagation.logits, override, batch).item()
        return total / len(readings)

    def _random_override(self, batch: Batch, generator: torch.Generator | None = None) -> Tensor:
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
        if not self.settings.concept_weight:
            return logits.new_zeros(())
        scale = self.model.scale
        override = torch.full_like(logits, -1) if override is None else override
        logits = self.model.layer.with_margin(logits, batch.concepts)
        shares = scale.probabilities(logits, override) if scale.exclusive.any() else None
        loss = concept_loss(logits, shares, scale.exclusive, batch.concepts, batch.weights * (override < 0))
        return self.settings.concept_weight * loss

    def _contrast(self, features: Tensor, batch: Batch, answer: Answer) -> Tensor | float:
        """alpha (L_act + L_emb), on the images that are not blends."""
        assert self.model.graph is not None
        settings, size = self.settings.graph, len(features)
        loss: Tensor | float = 0.0
        if settings.activation_contrast:
            anchors = self.image_to_concepts(features if features.ndim == 2 else features.mean(1))
            views = answer.concepts.activations[:size]
            loss += settings.activation_contrast * nt_xent(anchors, views, settings.temperature)
        if settings.embedding_contrast and self.concept_embeddings.numel():
            activations = [activation[:size] for activation in answer.propagation.activations]
            views = self.model.graph.pooled_embedding(self.concept_embeddings, activations)
            loss += settings.embedding_contrast * nt_xent(batch.joint, views, settings.temperature)
        return loss
