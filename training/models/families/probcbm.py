"""ProbCBM (Kim et al. 2023) as the ViP paper compares with it: anchors for each concept, and no sampling."""

from torch import Tensor

from gcbm_serve.records.concepts import ConceptSchema
from training.models.families.anchors import Anchors
from training.models.layer import Concepts, Embeddings, Reading, Shape, StemLayer
from training.settings.run import LayerSettings


class ProbCbm(StemLayer):
    def __init__(self, feature_shape: Shape, schema: ConceptSchema, settings: LayerSettings) -> None:
        super().__init__(feature_shape, settings.embedding_size)
        self.width = settings.embedding_size
        self.embeddings = Embeddings(self.stem, len(schema.concepts), self.width)
        self.anchors = Anchors(len(schema.concepts), self.width, settings)

    def read(self, state: Tensor) -> Reading:
        embeddings = self.embeddings(state)
        return Reading(self.anchors.logits(embeddings), embeddings)

    def head_input(self, reading: Reading, concepts: Concepts) -> Tensor:
        return self.anchors.move(reading.embeddings, concepts)
