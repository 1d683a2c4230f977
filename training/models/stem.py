"""The first step of the supervised layers, which is all that differs between pooled and spatial features."""

import torch
from torch import Tensor, nn


class Stem(nn.Module):
    """Features to a flat vector: as they are if pooled, else through a 1 x 1 convolution to d channels."""

    def __init__(self, feature_shape: tuple[int, ...], channels: int) -> None:
        super().__init__()
        self.positions = feature_shape[0] if len(feature_shape) == 2 else 0
        self.convolution = nn.Linear(feature_shape[-1], channels) if self.positions else nn.Identity()
        self.size = self.positions * channels or feature_shape[0]

    def forward(self, features: Tensor) -> Tensor:
        reduced: Tensor = self.convolution(features)
        return reduced.flatten(1)


class Embeddings(nn.Module):
    """A stem's output to N embeddings, `[B, N, d]`.

    On a spatial map this is one linear map from the positions to N, shared by the d channels, as in the
    ViP paper (figure 3). A pooled vector has no positions, so it gets a full linear map.
    """

    def __init__(self, stem: Stem, count: int, channels: int) -> None:
        super().__init__()
        self.spatial, self.channels = bool(stem.positions), channels
        self.linear = (
            nn.Linear(stem.positions, count) if self.spatial else nn.Linear(stem.size, count * channels)
        )

    def forward(self, flat: Tensor) -> Tensor:
        if not self.spatial:
            return torch.unflatten(self.linear(flat), 1, (-1, self.channels))
        by_channel = flat.unflatten(1, (-1, self.channels)).transpose(1, 2)
        return torch.transpose(self.linear(by_channel), 1, 2)
