"""The label-free models: PCBM, LF-CBM and CDM. Each scores a concept by a direction in feature space."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from gcbm_serve.decision.fitting import profiles_of_slopes
from gcbm_serve.errors import SettingsError
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.records.weighing import Weighing
from training.data import Split
from training.models.inputs import Inputs
from training.models.layer import ConceptLayer, Concepts, Reading, Shape
from training.models.model import ConceptModel
from training.models.scales import ScoreScale
from training.models.standardiser import Standardiser
from training.settings.run import LayerSettings, Settings
from training.words.directions import concept_vectors, cubed_similarity, follow_labels, imitate_clip
from training.words.head import Scored, fit_head
from training.words.space import JointSpace, unit

_CLIP_SCALE = 100
_GATE_TEMPERATURE = 0.1  # These three are CDM's own.
_GATE_PRIOR = 1e-4
_GATE_PENALTY = 1e-4


class Pcbm(ConceptLayer):
    """The post-hoc CBM (Yuksekgonul et al. 2023). Raw cosines barely train, so they are standardised."""

    scale = ScoreScale
    directions: Tensor
    offsets: Tensor

    def __init__(self, feature_shape: Shape, schema: ConceptSchema, settings: LayerSettings) -> None:
        super().__init__()
        (self.state_size,) = feature_shape
        self.register_buffer("directions", torch.zeros(len(schema.concepts), self.state_size))
        self.register_buffer("offsets", torch.zeros(len(schema.concepts)))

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

    def __init__(self, feature_shape: Shape, schema: ConceptSchema, settings: LayerSettings) -> None:
        super().__init__(feature_shape, schema, settings)
        self.gate = nn.Linear(self.state_size, len(schema.concepts))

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


class LabelFreeModel(ConceptModel):
    """It finds its directions from words or from examples, and training leaves them as they are."""

    layer: Pcbm
    scale: ScoreScale

    def _standardiser(self) -> nn.Module:
        return Standardiser(self.feature_shape, self.settings.flatten, unit_length=True)

    @classmethod
    def prepare(cls, inputs: Inputs, settings: Settings) -> Inputs:
        if inputs.features.ndim != 2:
            raise SettingsError(f"{settings.model} needs the pooled features of a frozen encoder.")
        if inputs.space is None:
            features = unit(inputs.features)
            vectors = concept_vectors(features, inputs.dataset, settings.seed)
            return replace(inputs, space=JointSpace.of(features, vectors), directions=vectors)
        directions, shares = follow_labels(inputs.space.images, inputs.dataset, inputs.space.concepts)
        return replace(inputs, directions=directions, shares=shares)

    def start(self, inputs: Inputs, sample: Tensor) -> None:
        super().start(inputs, sample)
        directions = torch.as_tensor(inputs.directions, device=sample.device)
        if self.settings.layer.scores == "raw":
            scaled, undone = _CLIP_SCALE * nn.functional.normalize(directions), self.standardise
            self.layer.directions, self.layer.offsets = scaled * undone.std, scaled @ undone.mean
        else:
            self.layer.set_directions(directions, self.states(inputs, inputs.dataset.rows("train")))
        self._fit_scale(inputs, self._scored(inputs, "train"))

    def finish(self, inputs: Inputs) -> None:
        train, per_class = self._scored(inputs, "train"), self.settings.concepts_per_class
        if self.settings.refit_head or per_class:
            val = self._scored(inputs, inputs.judged)
            head = fit_head(train, val, self._directions(), self.head.out_features, per_class)
            self.head.load_state_dict(head._asdict())
        else:
            super().finish(inputs)
        self._fit_scale(inputs, train)

    def weighing(self, schema: ConceptSchema) -> Weighing:
        """Words have no labels to count, and a sparse head should keep its few reasons: it is the head's."""
        weighing = super().weighing(schema)
        if not (self.settings.data.concepts or self.settings.concepts_per_class):
            return weighing
        slopes = (self._centred_head()[0] * (self.scale.high - self.scale.low)).detach().cpu().numpy()
        return weighing.model_copy(update={"profiles": profiles_of_slopes(slopes, schema)})

    def _fit_scale(self, inputs: Inputs, train: Scored) -> None:
        shares = None if inputs.shares is None else train.scores.new_tensor(inputs.shares)
        self.scale.fit(train.scores, shares)

    def _scored(self, inputs: Inputs, split: Split) -> Scored:
        readings, batches = zip(*self.readings(inputs, split), strict=True)
        scores = [self._after_graph(reading) for reading in readings]
        return Scored(torch.cat(scores), torch.cat([batch.classes for batch in batches]))

    def _directions(self) -> Tensor:
        """`[K, S]`: those of the scores, which a graph has mixed."""
        axes = torch.eye(self.layer.state_size + 1, self.layer.state_size, device=self.head.weight.device)
        scores = self._after_graph(self.layer.read(axes))  # The last row is the origin.
        return (scores[:-1] - scores[-1]).T

    def _after_graph(self, reading: Reading) -> Tensor:
        return self.classify(reading, torch.full_like(reading.logits, LEAVE_ALONE)).concepts.logits


class ImitatingModel(LabelFreeModel):
    """Its directions are in its own encoder's space. A concept that they imitate badly is dropped."""

    @classmethod
    def prepare(cls, inputs: Inputs, settings: Settings) -> Inputs:
        inputs = super().prepare(inputs, settings)
        assert inputs.space is not None
        assert inputs.directions is not None
        space = replace(inputs.space, concepts=inputs.directions)
        directions, kept = imitate_clip(unit(inputs.features), space, inputs.dataset, settings)
        return replace(inputs, space=space, directions=directions).with_concepts(kept)
