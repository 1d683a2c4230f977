"""What happens to an encoder's features before a concept layer sees them."""

import torch
from torch import Tensor, nn


class Standardiser(nn.Module):
    """Centres and scales the features, so that one set of defaults suits every encoder and dataset.

    On images that look alike, such as cells, a few directions hold nearly all the variance, and training
    would overlook the faint ones that tell concepts apart. So the `flattened` strongest principal
    components are shrunk to the size of the next. Whitening them all would amplify noise instead.
    """

    mean: Tensor
    std: Tensor
    components: Tensor
    shrinkage: Tensor

    def __init__(
        self, shape: tuple[int, ...], flattened: int, unit_length: bool = False, pooled_position: bool = True
    ) -> None:
        super().__init__()
        self.unit_length = unit_length
        self.skip_pooled = len(shape) == 2 and not pooled_position
        self.shape = (shape[0] - 1, shape[1]) if self.skip_pooled else tuple(shape)
        self.flattened = min(flattened, shape[-1] // 4)
        self.register_buffer("mean", torch.zeros(self.shape))
        self.register_buffer("std", torch.ones(()))
        self.register_buffer("components", torch.zeros(shape[-1], self.flattened))
        self.register_buffer("shrinkage", torch.zeros(self.flattened))

    def fit(self, features: Tensor) -> None:
        """Measure a sample of the training images' features."""
        self.mean = self._select(features).mean(0)
        vectors = (self._select(features) - self.mean).flatten(0, -2)
        if count := min(self.flattened, len(features) // 4):
            variances, directions = torch.linalg.eigh(vectors.T.double().cov())
            spreads = variances.clamp(min=1e-12).sqrt()
            self.components[:, :count] = directions[:, -count:]
            self.shrinkage[:count] = 1 - spreads[-count - 1] / spreads[-count:]
        self.std = self._flatten(vectors).std().clamp(min=1e-6)

    def forward(self, features: Tensor) -> Tensor:
        return self._flatten(self._select(features) - self.mean) / self.std

    def _select(self, features: Tensor) -> Tensor:
        if self.unit_length:
            features = nn.functional.normalize(features, dim=-1)
        return features[:, 1:] if self.skip_pooled else features

    def _flatten(self, centred: Tensor) -> Tensor:
        if not self.flattened:
            return centred
        return centred - (centred @ self.components * self.shrinkage) @ self.components.T
