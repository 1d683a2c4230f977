"""The scalar concept bottleneck (Koh et al. 2020): one number for each concept."""

from torch import Tensor, nn

from training.models.layer import ConceptLayer, Concepts, Reading, Stem
from training.settings.run import LayerSettings


class Cbm(ConceptLayer):
    def __init__(self, feature_shape: tuple[int, ...], concept_count: int, settings: LayerSettings) -> None:
        super().__init__()
        self.stem = Stem(feature_shape, settings.embedding_size)
        self.state_size = self.stem.size
        self.head_reads_logits = settings.head_reads_logits
        hidden = [nn.Linear(self.stem.size, settings.hidden_size), nn.ReLU()] if settings.hidden_size else []
        self.predictor = nn.Sequential(
            *hidden, nn.Linear(settings.hidden_size or self.stem.size, concept_count)
        )

    def state(self, features: Tensor) -> Tensor:
        return self.stem.forward(features)

    def read(self, state: Tensor) -> Reading:
        logits = self.predictor(state)
        return Reading(logits, logits)

    def head_input(self, reading: Reading, concepts: Concepts) -> Tensor:
        return (concepts.logits if self.head_reads_logits else concepts.activations)[..., None]
