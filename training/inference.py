"""A trained model on NumPy arrays, with the interface of a bundle's graphs."""

import numpy as np
import torch

from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.inference.suggestions import HeadFunction
from gcbm_serve.model.contract import Floats, Outputs
from gcbm_serve.model.overrides import LEAVE_ALONE
from training.encoders import Encoder
from training.features.encoding import encode_pixels
from training.models.model import ConceptModel

_ROWS = 256


def states_of_pixels(pixels: Pixels, encoder: Encoder, grid: int, model: ConceptModel) -> Floats:
    features = torch.from_numpy(encode_pixels(pixels, encoder, grid))
    return model.states([features.to(model.head.weight.device).float()]).cpu().numpy()


def in_slices(head: HeadFunction, states: Floats, override: Floats) -> Outputs:
    """An embedding model's head holds thousands of values a row, so it never gets all rows at once."""
    slices = (slice(at, at + _ROWS) for at in range(0, len(states), _ROWS))
    return Outputs.joined([head(states[rows], override[rows]) for rows in slices])


class TorchHead:
    def __init__(self, model: ConceptModel, concept_count: int) -> None:
        self._model, self._concept_count = model.eval(), concept_count
        self._device = model.head.weight.device

    @torch.inference_mode()
    def __call__(self, state: Floats, override: Floats | None = None) -> Outputs:
        if override is None:
            override = np.full((1, self._concept_count), LEAVE_ALONE, np.float32)
        rows = torch.tensor(override, device=self._device).expand(len(state), -1)
        outputs = self._model(torch.tensor(state, device=self._device), rows)
        class_logits, concept_probs, contributions, bias = (output.cpu().numpy() for output in outputs)
        return Outputs(class_logits, concept_probs, contributions, bias, state)
