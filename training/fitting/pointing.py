"""The loss that draws a located model's maps to where people have pointed."""

import torch
from torch import Tensor

from training.features.places import placed_rows
from training.fitting.device_arrays import DeviceArrays
from training.fitting.examples import Examples
from training.models.located import Located
from training.models.model import ConceptModel

_IMAGES = 6  # In every update, since an ordinary batch would seldom hold one of so few.
_NOISE = 0.7  # As a multiple of the features' spread. Without it, a few images are learned by heart.


class Pointing:
    def __init__(self, examples: Examples) -> None:
        self._examples, self._rows = examples, placed_rows(examples.dataset)
        places = examples.dataset.places
        self._places = None if places is None else DeviceArrays([places[self._rows]], examples.device)

    def loss(self, model: ConceptModel) -> Tensor | float:
        """The mean cross-entropy from the weights that were given to the maps."""
        if self._places is None or not len(self._rows):
            return 0.0
        assert isinstance(model.layer, Located)
        drawn = torch.randperm(len(self._rows))[:_IMAGES].numpy()
        features = model.standardise(next(self._examples.features([self._rows[drawn]])))
        log_maps = model.layer.log_maps(features + _NOISE * torch.randn_like(features))
        given = next(self._places.take([drawn]))[0].to(log_maps)
        return -(given * log_maps).sum() / given.sum()
