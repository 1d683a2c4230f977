"""What happens to an encoder's features before a concept layer sees them."""

import torch
from torch import Tensor, nn


class Standardiser(nn.Module):
    """Centres the features and scales them all alike, so that one set of defaults suits every encoder."""

    mean: Tensor
    std: Tensor

    def __init__(self, feature_shape: tuple[int, ...], unit_length: bool, pooled_position: bool) -> None:
        super().__init__()
        self.unit_length = unit_length
        self.skip_pooled = len(feature_shape) == 2 and not pooled_position
        self.shape = (feature_shape[0] - 1, feature_shape[1]) if self.skip_pooled else tuple(feature_shape)
        self.register_buffer("mean", torch.zeros(feature_shape[-1]))
        self.register_buffer("std", torch.ones(()))

    def fit(self, features: Tensor) -> None:
        vectors = self._select(features).flatten(0, -2)
        self.mean = vectors.mean(0)
        self.std = (vectors - self.mean).std().clamp(min=1e-6)

    def forward(self, features: Tensor) -> Tensor:
        return (self._select(features) - self.mean) / self.std

    def _select(self, features: Tensor) -> Tensor:
        if self.unit_length:
            features = nn.functional.normalize(features, dim=-1)
        return features[:, 1:] if self.skip_pooled else features
