"""What training minimises: Graph CBM eq. 3 and 4 and ViP-CBM eq. 4, and the loss of the decision rule."""

import torch
from torch import Tensor, nn

from gcbm_serve.records.overrides import LEAVE_ALONE
from training.features.batches import uploaded
from training.fitting.bottleneck import Bottleneck, remainder_loss
from training.fitting.rarity import logit_adjustments
from training.models.inputs import Batch, Inputs
from training.models.model import ConceptModel, Pass, Readings

_L1_SHARE = 0.99  # Of the elastic net, as in PCBM and LF-CBM.
_FLOOR = 1e-6
_NEAR_MISS = 3  # The weight of an ordered class's ranked loss.
_RANDINT = 0.25  # CEM's rate.
_UNCORRECTED = 0.2  # The share of images that get no override at all.


def concept_loss(
    logits: Tensor, shares: Tensor | None, exclusive: Tensor, labels: Tensor, weights: Tensor
) -> Tensor:
    """The weighted mean binary cross-entropy of `[B, K]` concepts. Unknown labels have weight 0.

    A concept in an `exclusive` group is scored on its share of the group, the others on their logit.
    """
    loss = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    if shares is not None:
        shares = shares * (1 - 2 * _FLOOR) + _FLOOR
        loss = torch.where(exclusive, -labels * shares.log() - (1 - labels) * (1 - shares).log(), loss)
    return (weights * loss).sum() / weights.sum().clamp(min=1)


def ranked_loss(probs: Tensor, truth: Tensor) -> Tensor:
    """`[B]`, for grades `[B, V]`: the log loss of each "is it above this one?". A far miss fails more."""
    below, is_below = probs.cumsum(1)[:, :-1] * (1 - 2 * _FLOOR) + _FLOOR, truth.cumsum(1)[:, :-1]
    below = below.clamp(_FLOOR, 1 - _FLOOR)
    return -(is_below * below.log() + (1 - is_below) * (1 - below).log()).sum(1)


def nt_xent(anchors: Tensor, views: Tensor, temperature: float) -> Tensor:
    """Graph CBM eq. 2, for `[B, N]` pairs: each anchor should pick its own view out of the batch.

    The equation as printed has its sums inside the logarithm. Its text names NT-Xent, which this is.
    """
    similarity = nn.functional.normalize(anchors) @ nn.functional.normalize(views).T
    own = torch.arange(len(views), device=views.device)
    return nn.functional.cross_entropy(similarity / temperature, own)


def elastic_net(weight: Tensor) -> Tensor:
    return _L1_SHARE * weight.abs().sum() + (1 - _L1_SHARE) / 2 * weight.square().sum()


class Objective(nn.Module):
    question_of: Tensor
    concept_embeddings: Tensor
    logit_adjustments: Tensor

    def __init__(self, model: ConceptModel, inputs: Inputs) -> None:
        super().__init__()
        self.model, self.settings, self._extra_loss = model, model.settings, model.extra_loss(inputs)
        train, count = inputs.dataset.take(inputs.dataset.rows("train")), model.concept_count
        self.questions, self._ordered_classes = len(train.schema.questions), train.ordered_classes
        self._grades = [train.schema.positions(group) for group in train.schema.groups if group.ordered]
        self.register_buffer("question_of", torch.tensor(train.schema.question_of))
        embeddings = torch.tensor(inputs.space.concepts) if inputs.space else torch.empty(count, 0)
        self.register_buffer("concept_embeddings", embeddings)
        adjustments = logit_adjustments(train, self.settings.balance)
        self.register_buffer("logit_adjustments", torch.from_numpy(adjustments))
        self.bottleneck = Bottleneck(train) if self.settings.remainder_weight else None
        if self.bottleneck is not None:  # The head starts from what the classes' sizes say.
            nn.init.zeros_(model.head.weight)
            model.head.bias.data.copy_(self.bottleneck.shares.log())
        # The paper's f3, which only L_act uses, so it is not part of the model.
        self.image_to_concepts = nn.Linear(model.feature_shape[-1], count)

    def forward(self, features: Tensor, batch: Batch) -> Tensor:
        settings, model = self.settings, self.model
        features = model.layer.look(model.standardise(model.thinned(features)))
        seen, blended = self._blend(self._noisy(features), batch)
        reading = model.read(model.layer.state(seen))
        override = self._random_override(batch)
        answer = model.classify(reading, override)

        loss = self._class_loss(answer, batch) + self._concept_loss(reading.logits, None, blended)
        clip_scores = batch.joint @ self.concept_embeddings.T
        loss = loss + model.layer.penalty(reading, answer.concepts.logits, clip_scores)
        if settings.head_penalty:
            loss = loss + settings.head_penalty * elastic_net(model.head.weight)
        if model.graph is not None:
            # The graph should undo the blend. That is not the layer's task, so its logits are held still.
            spread = answer.propagation.logits - reading.logits + reading.logits.detach()
            logits = spread if model.graph.adds else answer.propagation.logits
            loss = loss + self._concept_loss(logits, override, batch)
            loss = loss + settings.graph.l1_weight * model.graph.l1()
            loss = loss + self._contrast(features, batch, answer)
        return loss + self._extra_loss()

    def of_concepts(self, features: Tensor, batch: Batch, weight: float) -> Tensor:
        """For images that have no class."""
        layer = self.model.layer
        seen = self._noisy(layer.look(self.model.standardise(self.model.thinned(features))))
        return weight * self._concept_loss(self.model.read(layer.state(seen)).logits, None, batch)

    @torch.no_grad()
    def validation_loss(self, readings: Readings) -> float:
        """The class and concept losses, under the same overrides each time if it is trained with any."""
        same_overrides, losses = torch.Generator().manual_seed(0), []
        for reading, batch in readings:
            override = self._random_override(batch, same_overrides)
            answer = self.model.classify(reading, override)
            losses.append(nn.functional.cross_entropy(answer.class_logits, batch.classes))
            losses.append(self._concept_loss(answer.propagation.logits, override, batch))
        return torch.stack(losses).double().sum().item() / len(readings)

    def _class_loss(self, answer: Pass, batch: Batch) -> Tensor:
        loss = nn.functional.cross_entropy(answer.class_logits + self.logit_adjustments, batch.classes)
        if self._ordered_classes:
            truth = nn.functional.one_hot(batch.classes, answer.class_logits.shape[1]).float()
            loss = (
                loss
                + _NEAR_MISS
                * ranked_loss((answer.class_logits + self.logit_adjustments).softmax(1), truth).mean()
            )
        if self.bottleneck is None:
            return loss
        scores = self.bottleneck(answer.concepts.probs)
        loss = (loss + nn.functional.cross_entropy(scores + self.logit_adjustments, batch.classes)) / 2
        return loss + self.settings.remainder_weight * remainder_loss(answer.class_logits, scores)

    def _random_override(self, batch: Batch, generator: torch.Generator | None = None) -> Tensor:
        """True labels for some concepts, `[B, K]`, as CEM is trained."""

        def uniform(columns: int) -> Tensor:
            shape, device = (len(batch.classes), columns), batch.classes.device
            if generator is None:
                return torch.rand(shape, device=device)
            return uploaded(torch.rand(shape, generator=generator).numpy(), device)  # The same on any device.

        if self.settings.random_overrides == "questions":
            # Squared, because a person more often answers a few questions than most of them.
            share = uniform(1).square() * (uniform(1) > _UNCORRECTED)
            chosen = (uniform(self.questions) < share)[:, self.question_of]
        else:
            rate = _RANDINT if self.settings.random_overrides == "randint" else 0
            chosen = uniform(len(self.question_of)) < rate
        return torch.where(chosen & (batch.weights > 0), batch.concepts, LEAVE_ALONE)

    def _noisy(self, features: Tensor) -> Tensor:
        spread = self.settings.feature_noise
        return features + spread * torch.randn_like(features) if spread else features

    def _blend(self, features: Tensor, batch: Batch) -> tuple[Tensor, Batch]:
        """Mixup: each image's features move up to half way to another's, and its concept labels with them.

        The layer soon gets every training image right, which would leave the graph and head no mistakes to
        learn from. They must still name the main image, so blends give them doubts like those on new images.
        """
        if not self.settings.blend:
            return features, batch
        share = self.settings.blend * torch.rand(len(features), 1, device=features.device)
        labelled, weights, flat = (
            torch.lerp(values, values.roll(1, dims=0), share)
            for values in (batch.concepts * batch.weights, batch.weights, features.flatten(1))
        )
        concepts = (labelled / weights.clamp(min=1e-6)).clamp(0, 1)
        blended = batch._replace(concepts=concepts, weights=weights * (batch.weights > 0))
        return flat.view_as(features), blended

    def _concept_loss(self, logits: Tensor, override: Tensor | None, batch: Batch) -> Tensor:
        if not self.settings.concept_weight:
            return logits.new_zeros(())
        scale = self.model.scale
        override = torch.full_like(logits, LEAVE_ALONE) if override is None else override
        logits = self.model.layer.with_margin(logits, batch.concepts)
        shares = scale.probabilities(logits, override) if len(scale.members) else None
        weights = batch.weights * (override < 0)
        loss = concept_loss(logits, shares, scale.exclusive, batch.concepts, weights)
        for grade in self._grades:
            assert shares is not None
            missed = ranked_loss(shares[:, grade], batch.concepts[:, grade]) * weights[:, grade].amin(1)
            loss = loss + missed.sum() / weights.sum().clamp(min=1)
        return self.settings.concept_weight * loss

    def _contrast(self, features: Tensor, batch: Batch, answer: Pass) -> Tensor | float:
        """alpha (L_act + L_emb)"""
        assert self.model.graph is not None
        settings = self.settings.graph
        loss: Tensor | float = 0.0
        if settings.activation_contrast:
            anchors = self.image_to_concepts(features if features.ndim == 2 else features.mean(1))
            views = answer.concepts.activations
            loss += settings.activation_contrast * nt_xent(anchors, views, settings.temperature)
        if settings.embedding_contrast:
            views = self.model.graph.pooled_embedding(self.concept_embeddings, answer.propagation.activations)
            loss += settings.embedding_contrast * nt_xent(batch.joint, views, settings.temperature)
        return loss
