"""The concept embedding model (Espinosa Zarlenga et al. 2022): two embeddings for each concept."""

from torch import Tensor, nn

from gcbm_serve.records.concepts import ConceptSchema
from training.models.layer import Concepts, Embeddings, Reading, Shape, StemLayer
from training.settings.run import LayerSettings


class Cem(StemLayer):
    def __init__(self, feature_shape: Shape, schema: ConceptSchema, settings: LayerSettings) -> None:
        super().__init__(feature_shape, settings.embedding_size)
        self.width = settings.embedding_size
        self.embeddings = Embeddings(self.stem, 2 * len(schema.concepts), self.width)
        self.scorer = nn.Linear(2 * self.width, 1)

    def read(self, state: Tensor) -> Reading:
        pairs = nn.functional.leaky_relu(self.embeddings(state)).unflatten(1, (-1, 2))  # [B, K, 2, d]
        return Reading(self.scorer(pairs.flatten(2)).squeeze(-1), pairs)

    def head_input(self, reading: Reading, concepts: Concepts) -> Tensor:
        """p c+ + (1 - p) c-"""
        present, absent = reading.embeddings[:, :, 0], reading.embeddings[:, :, 1]
        return absent + concepts.probs[..., None] * (present - absent)
