"""A trained model on NumPy arrays, with the interface of a bundle's graphs."""

from collections.abc import Callable

import numpy as np
import torch

from gcbm_serve.model.contract import HEAD_OUTPUTS, STATE, Floats, Outputs
from gcbm_serve.model.overrides import LEAVE_ALONE
from training.features.encoding import Features
from training.models.model import ConceptModel

_ROWS = 256


def in_slices(head: Callable[..., Outputs], states: Floats, override: Floats | None = None) -> Outputs:
    """An embedding model's head holds thousands of values a row, so it never gets all rows at once."""
    slices = (slice(at, at + _ROWS) for at in range(0, len(states), _ROWS))
    return Outputs.joined(head(states[rows], None if override is None else override[rows]) for rows in slices)


class TorchHead:
    def __init__(self, model: ConceptModel) -> None:
        self._model, self._device = model.eval(), model.head.weight.device

    def states(self, features: Features) -> Floats:
        batches = (torch.tensor(features[at : at + _ROWS]) for at in range(0, len(features), _ROWS))
        return self._model.states(batch.to(self._device).float() for batch in batches).cpu().numpy()

    def __call__(self, states: Floats, override: Floats | None = None) -> Outputs:
        if override is None:
            override = np.full((1, self._model.concept_count), LEAVE_ALONE, np.float32)
        return in_slices(self._answer, states, np.broadcast_to(override, (len(states), override.shape[1])))

    @torch.inference_mode()
    def _answer(self, state: Floats, override: Floats) -> Outputs:
        outputs = self._model(*(torch.tensor(array, device=self._device) for array in (state, override)))
        arrays = (output.cpu().numpy() for output in outputs)
        return Outputs.of(dict(zip(HEAD_OUTPUTS, arrays, strict=True)) | {STATE: state})
