"""A trained model on NumPy arrays."""

from collections.abc import Iterator

import numpy as np
import torch

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.decision.edited_head import edited
from gcbm_serve.records.contract import Floats, Outputs
from training.encoders import grid_of
from training.features.batches import Rows
from training.features.encoding import Features
from training.models.inputs import Inputs
from training.models.model import ConceptModel

_ROWS = 256  # An embedding model's head holds thousands of values for each.


class TorchHead:
    """What the image alone says. A `Rule` on it takes the overrides."""

    def __init__(self, model: ConceptModel, described: ModelDescription | None = None) -> None:
        """With the edits of the model as it is `described`."""
        self._model, self._device = model.eval(), model.head.weight.device
        self._read = edited(self._as_trained, described) if described else self._as_trained

    @torch.no_grad()
    def states(self, features: Features) -> Floats:
        return torch.cat([self._model.state(batch) for batch in self._batches(features)]).cpu().numpy()

    def answers(self, inputs: Inputs, rows: Rows) -> Outputs:
        """For images that it could be trained on."""
        return self(self._model.states(inputs, rows).cpu().numpy())

    @torch.inference_mode()
    def maps(self, features: Features) -> Floats:
        """`[N, K, rows, columns]`, of a model that can locate."""
        maps = torch.cat([self._model.locate(batch)[1] for batch in self._batches(features)])
        return torch.unflatten(maps, 2, (grid_of(features.shape[1:]), -1)).cpu().numpy()

    def _batches(self, features: Features) -> Iterator[torch.Tensor]:
        for at in range(0, len(features), _ROWS):
            yield torch.tensor(features[at : at + _ROWS]).to(self._device).float()

    def __call__(self, states: Floats) -> Outputs:
        return self._read(states)

    @torch.inference_mode()
    def _as_trained(self, states: Floats) -> Outputs:
        parts = zip(*map(self._model, self._batches(states)), strict=True)
        class_logits, concept_probs = (torch.cat(part).cpu().numpy() for part in parts)
        return Outputs(class_logits, concept_probs, np.asarray(states))
