"""Random changes to a batch of images, for every network that learns from pixels."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from training.features.batches import uploaded
from training.settings.run import Change

_TILT = math.radians(11)
_ZOOM = 0.15
_SHIFT = 1 / 16  # Of each side.
_RESAMPLED = 0.75  # The share of the images that are tilted or zoomed. The rest stay as sharp as in serving.
_LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Augmenter:
    changes: Collection[Change]
    jitter: float = 0.2
    """The largest change of light and of colour."""

    def __call__(self, pixels: Tensor) -> Tensor:
        """`[B, H, W, 3]` in 0..255, as floats. It draws from PyTorch's generator for the CPU."""
        images = pixels.float()
        if set(self.changes) - {"light", "colour"}:
            planes = images.permute(0, 3, 1, 2)
            maps = uploaded(self._maps(*images.shape[:3]).numpy(), images.device)
            grid = nn.functional.affine_grid(maps, list(planes.shape), align_corners=False)
            moved = nn.functional.grid_sample(planes, grid, "bicubic", "border", align_corners=False)
            images = moved.permute(0, 2, 3, 1).contiguous()

        def factor() -> Tensor:
            return uploaded((1 + self.jitter * _signed(len(images), 1, 1, 1)).numpy(), images.device)

        if "light" in self.changes:
            images = factor() * torch.lerp(images.mean((1, 2, 3), keepdim=True), images, factor())
        if "colour" in self.changes:
            grey = sum(share * images[..., at, None] for at, share in enumerate(_LUMA))
            images = grey + factor() * (images - grey)
        return images.clamp(0, 255)

    def _maps(self, count: int, height: int, width: int) -> Tensor:
        """`[B, 2, 3]`: from a place in the new image to one in the old, both from -1 to 1."""

        def drawn(change: Change, *shape: int) -> Tensor:
            return _signed(count, *shape) * (change in self.changes)

        is_resampled = torch.rand(count) < _RESAMPLED
        turn = math.pi / 2 if height == width else math.pi
        angle = turn * (2 * drawn("turn")).floor() + _TILT * drawn("tilt") * is_resampled
        scale = (1 + _ZOOM) ** (drawn("zoom") * is_resampled)
        cos, sin, side = scale * angle.cos(), scale * angle.sin(), torch.where(drawn("mirror") < 0, -1, 1)
        sides = torch.tensor([width, height])
        x, y = (2 * (_SHIFT * sides * drawn("shift", 2)).round() / sides).T
        rows = side * cos, -sin * height / width, x, side * sin * width / height, cos, y
        return torch.stack(rows, dim=1).view(count, 2, 3)


def _signed(*shape: int) -> Tensor:
    return 2 * torch.rand(shape) - 1
