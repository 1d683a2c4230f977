"""ProbCBM (Kim et al. 2023) as the ViP paper compares with it: anchors for each concept, and no sampling."""

from torch import Tensor

from training.models.anchors import Anchors
from training.models.layer import ConceptLayer, Concepts, Embeddings, Reading, Stem
from training.settings.run import LayerSettings


class ProbCbm(ConceptLayer):
    def __init__(self, feature_shape: tuple[int, ...], concept_count: int, settings: LayerSettings) -> None:
        super().__init__()
        self.width = settings.embedding_size
        self.stem = Stem(feature_shape, self.width)
        self.state_size = self.stem.size
        self.embeddings = Embeddings(self.stem, concept_count, self.width)
        self.anchors = Anchors(concept_count, self.width, settings)

    def state(self, features: Tensor) -> Tensor:
        return self.stem.forward(features)

    def read(self, state: Tensor) -> Reading:
        embeddings = self.embeddings(state)
        return Reading(self.anchors.logits(embeddings), embeddings)

    def head_input(self, reading: Reading, concepts: Concepts) -> Tensor:
        return self.anchors.move(reading.embeddings, concepts)
