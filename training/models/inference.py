"""A trained model on NumPy arrays, with the interface of a bundle's graphs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.inference.weighing import Weigher
from gcbm_serve.records.contract import HEAD_OUTPUTS, STATE, Floats, Outputs
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.records.trust import Trust, trust_input
from training.encoders import grid_of
from training.features.batches import Rows
from training.features.encoding import Features
from training.models.inputs import Inputs
from training.models.model import ConceptModel

_ROWS = 256


class AnyHead(Protocol):
    """A run's or a bundle's."""

    def __call__(self, states: Floats, override: Floats | None = None, trust: Trust = 1, /) -> Outputs: ...


def in_slices(head: Callable[..., Outputs], states: Floats, override: Floats | None, trust: Trust) -> Outputs:
    """An embedding model's head holds thousands of values a row, so it never gets all rows at once."""
    slices = (slice(at, at + _ROWS) for at in range(0, len(states), _ROWS))
    return Outputs.joined(
        head(states[rows], None if override is None else override[rows], trust) for rows in slices
    )


class TorchHead:
    def __init__(self, model: ConceptModel, description: ModelDescription | None = None) -> None:
        """It takes a `description` to weigh answers."""
        self._model, self._device = model.eval(), model.head.weight.device
        self._description = description

    @torch.no_grad()
    def states(self, features: Features) -> Floats:
        return torch.cat([self._model.state(batch) for batch in self._batches(features)]).cpu().numpy()

    def answers(self, inputs: Inputs, rows: Rows) -> Outputs:
        """Without overrides, for images that it could be trained on."""
        return self(self._model.states(inputs, rows).cpu().numpy())

    @torch.inference_mode()
    def maps(self, features: Features) -> Floats:
        """`[N, K, rows, columns]`, of a model that can locate."""
        maps = torch.cat([self._model.locate(batch)[1] for batch in self._batches(features)])
        return torch.unflatten(maps, 2, (grid_of(features.shape[1:]), -1)).cpu().numpy()

    def _batches(self, features: Features) -> Iterator[torch.Tensor]:
        for at in range(0, len(features), _ROWS):
            yield torch.tensor(features[at : at + _ROWS]).to(self._device).float()

    def __call__(self, states: Floats, override: Floats | None = None, trust: Trust = 1) -> Outputs:
        if override is None:
            override = np.full((1, self._model.concept_count), LEAVE_ALONE, np.float32)
        rows = np.broadcast_to(override, (len(states), override.shape[1]))
        return in_slices(self._answer, states, rows, trust)

    def _answer(self, state: Floats, override: Floats, trust: Trust) -> Outputs:
        trusted, model = self._pass(state, override), self._description
        if trust == 1:
            return trusted
        assert model is not None
        weigh = Weigher(model, model.weighing, model.temperature)
        return weigh(partial(self._pass, state), trusted, override, trust_input(trust, len(state)))

    @torch.inference_mode()
    def _pass(self, state: Floats, override: Floats, winner: Any = None) -> Outputs:
        given = (
            torch.tensor(one, device=self._device) for one in (state, override, winner) if one is not None
        )
        arrays = (output.cpu().numpy() for output in self._model(*given))
        return Outputs.of(dict(zip(HEAD_OUTPUTS, arrays, strict=True)) | {STATE: state})
