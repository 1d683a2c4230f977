"""ViP-CBM (Qi et al.): the image is a matrix Z `[m, d]` that projects each concept's embedding v `[d]`."""

import torch
from torch import Tensor, nn

from gcbm_serve.records.concepts import ConceptSchema
from training.models.families.anchors import Anchors, norm
from training.models.layer import ConceptLayer, Concepts, Embeddings, Reading, Shape, Stem
from training.settings.run import LayerSettings


def project(z: Tensor, v: Tensor) -> Tensor:
    """Eq. 1: `z` `[B, m, d]` and `v` `[K, d]` to u `[B, K, m]`."""
    return ((z + z / norm(z)[..., None]) @ v.T).relu().transpose(1, 2)


class _VisualProjection(ConceptLayer):
    """The part that both variants share (figure 3). The state is Z."""

    def __init__(self, feature_shape: Shape, schema: ConceptSchema, settings: LayerSettings) -> None:
        super().__init__()
        self.width = settings.projection_size
        self.state_size = self.width * settings.embedding_size
        self.stem = Stem(feature_shape, settings.embedding_size)
        self.rows = Embeddings(self.stem, self.width, settings.embedding_size)
        self.concept_embeddings = nn.Parameter(torch.randn(len(schema.concepts), settings.embedding_size))
        if settings.start == "balanced":  # Projections then start at the size of the anchors.
            nn.init.normal_(self.concept_embeddings, std=settings.embedding_size**-0.5)

    def state(self, features: Tensor) -> Tensor:
        return self.rows.forward(self.stem(features)).flatten(1)


class Vip(_VisualProjection):
    def __init__(self, feature_shape: Shape, schema: ConceptSchema, settings: LayerSettings) -> None:
        super().__init__(feature_shape, schema, settings)
        self.anchors = Anchors(1, self.width, settings)
        self.margin = settings.margin

    def read(self, state: Tensor) -> Reading:
        u = project(state.unflatten(1, (self.width, -1)), self.concept_embeddings)
        return Reading(self.anchors.logits(u), u)

    def head_input(self, reading: Reading, concepts: Concepts) -> Tensor:
        return self.anchors.move(reading.embeddings, concepts)

    def shared_anchors(self) -> Tensor:
        return torch.cat([self.anchors.negative, self.anchors.positive])

    def with_margin(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Eq. 3. It reads the label, so it exists in training only, and must not help at a negative scale."""
        return logits - self.anchors.scale.abs() * self.margin * (2 * labels - 1)


class LinearVip(_VisualProjection):
    """The paper's LP variant: u = Z v, and a hyperplane (eq. 6) in place of the anchors."""

    def __init__(self, feature_shape: Shape, schema: ConceptSchema, settings: LayerSettings) -> None:
        super().__init__(feature_shape, schema, settings)
        self.plane = nn.Linear(self.width, 1)

    def read(self, state: Tensor) -> Reading:
        u = (state.unflatten(1, (self.width, -1)) @ self.concept_embeddings.T).transpose(1, 2)
        return Reading(self.plane(u).squeeze(-1), u)

    def head_input(self, reading: Reading, concepts: Concepts) -> Tensor:
        """Eq. 10 reflects a wrong concept in the plane. One that the graph moved follows its logit."""
        u, before = reading.embeddings, reading.logits[..., None]
        overridden = torch.where(concepts.contradicted[..., None], -before, before)
        after = torch.where(concepts.given[..., None], overridden, concepts.logits[..., None])
        return u + (after - before) * self.plane.weight / self.plane.weight.square().sum()
