"""The loss that draws a located model's maps to where people have pointed."""

import numpy as np
import torch
from torch import Tensor

from training.features.places import placed_rows
from training.fitting.examples import Examples
from training.models.located import Located
from training.models.model import ConceptModel

_IMAGES = 6  # In every update, since an ordinary batch would seldom hold one of so few.
_NOISE = 0.7  # As a multiple of the features' spread. Without it, a few images are learned by heart.


class Pointing:
    def __init__(self, examples: Examples) -> None:
        self._examples, self._rows = examples, placed_rows(examples.dataset)

    def loss(self, model: ConceptModel) -> Tensor | float:
        """The mean cross-entropy from the weights that were given to the maps."""
        places = self._examples.dataset.places
        if places is None or not len(self._rows):
            return 0.0
        assert isinstance(model.layer, Located)
        rows = self._rows[torch.randperm(len(self._rows))[:_IMAGES].numpy()]
        features = model.standardise(next(self._examples.features([rows])))
        log_maps = model.layer.log_maps(features + _NOISE * torch.randn_like(features))
        given = torch.from_numpy(np.stack(list(places[rows]))).to(log_maps)
        return -(given * log_maps).sum() / given.sum()
