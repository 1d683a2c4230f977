"""The first step of a stand-in: a central window of `pixels`, at a lower resolution."""

import torch
from torch import Tensor, nn


class Shrink(nn.Module):
    down: Tensor
    across: Tensor

    def __init__(self, shape: tuple[int, ...], window: int, size: int, stride: int) -> None:
        """`shape` is that of one image's `pixels`. `window` and `size` are widths.

        The heights keep the proportions of `pixels`, the smaller one as a multiple of `stride`.
        """
        super().__init__()
        self.height, self.width, _ = shape
        window_rows = round(window * self.height / self.width)
        rows = stride * max(1, round(size * self.height / self.width / stride))
        self.size = size, size if self.height == self.width else rows
        self.rows, self.columns = _central(window_rows, self.height), _central(window, self.width)
        self.register_buffer("down", _resampling(window_rows, self.size[1]), persistent=False)
        self.register_buffer("across", _resampling(window, size), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        """`[B, H, W, 3]`, as floats in 0..255."""
        images = pixels.float()[:, self.rows, self.columns]
        if images.shape[1:] == (len(self.down), len(self.across), 3):
            return images
        # TensorRT has no antialiased resize. With the matrix on the left, int8 leaves the products alone.
        shorter: Tensor = self.down @ images.flatten(2)
        narrower: Tensor = self.across @ shorter.unflatten(2, (-1, 3)).transpose(1, 2).flatten(2)
        return torch.unflatten(narrower, 2, (-1, 3)).transpose(1, 2)

    def placing(self, own_grid: int, grid: int) -> Tensor:
        """`[own_grid², grid²]`: how much of each cell on the window lies in each cell on `pixels`."""

        def overlaps(part: slice, whole: int) -> Tensor:
            ours = torch.linspace(part.start / whole, part.stop / whole, own_grid + 1)[:, None]
            theirs = torch.linspace(0, 1, grid + 1)
            shared = (ours[1:].minimum(theirs[1:]) - ours[:-1].maximum(theirs[:-1])).clamp(min=0)
            return shared / shared.sum(1, keepdim=True)

        return torch.kron(overlaps(self.rows, self.height), overlaps(self.columns, self.width))


def _central(length: int, whole: int) -> slice:
    return slice((whole - length) // 2, (whole + length) // 2)


def _resampling(window: int, size: int) -> Tensor:
    """`[size, window]`: antialiased bicubic resizing along one axis."""
    identity = torch.eye(window)[None, None]
    return nn.functional.interpolate(identity, (size, window), mode="bicubic", antialias=True)[0, 0]
