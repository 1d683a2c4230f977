"""The scalar concept bottleneck (Koh et al. 2020): one number for each concept."""

from torch import Tensor, nn

from gcbm_serve.records.concepts import ConceptSchema
from training.models.layer import Concepts, Reading, Shape, StemLayer
from training.settings.run import LayerSettings


class Cbm(StemLayer):
    def __init__(self, feature_shape: Shape, schema: ConceptSchema, settings: LayerSettings) -> None:
        super().__init__(feature_shape, settings.embedding_size)
        self.head_reads_logits = settings.head_reads_logits
        size, hidden_size = self.state_size, settings.hidden_size
        hidden = [nn.Linear(size, hidden_size), nn.ReLU()] if hidden_size else []
        self.predictor = nn.Sequential(*hidden, nn.Linear(hidden_size or size, len(schema.concepts)))

    def read(self, state: Tensor) -> Reading:
        logits = self.predictor(state)
        return Reading(logits, logits)

    def head_input(self, reading: Reading, concepts: Concepts) -> Tensor:
        return (concepts.logits if self.head_reads_logits else concepts.activations)[..., None]
