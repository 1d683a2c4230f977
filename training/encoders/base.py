"""What the rest of training knows of an encoder."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

from gcbm_serve.errors import EncoderError
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.system.storage import file_sha256


class Encoder(nn.Module, ABC):
    """A pretrained image model with its normalisation. Each source implements `extract`."""

    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.preprocessing = preprocessing
        for name, values in (("mean", preprocessing.mean), ("std", preprocessing.std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(3, 1, 1), persistent=False)

    @abstractmethod
    def extract(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised `[B, 3, H, W]` to the pooled vector `[B, D]` and the P positions `[B, P, D']`."""

    def embed_text(self, phrases: Sequence[str]) -> Tensor:
        """`[K, D]`, in the space of the pooled vector."""
        raise EncoderError("This encoder can't embed words. Choose an open_clip: encoder.")

    def normalised(self, pixels: Tensor) -> Tensor:
        """`[B, H, W, 3]` in 0..255 as `extract` takes it."""
        # The cast comes first because TensorRT accepts nothing else on a uint8 input.
        return (pixels.float().permute(0, 3, 1, 2) - self.mean) / self.std

    def forward(self, pixels: Tensor, grid: int = 0) -> Tensor:
        """uint8 `[B, H, W, 3]` to pooled features `[B, D]`, or with a `grid` to spatial ones `[B, 1 + P, D]`.

        The P positions are the map averaged down to at most `grid` by `grid`. The pooled vector precedes
        them: a ViT keeps most of what tells fine classes apart in its class token.
        """
        pooled, positions = self.extract(self.normalised(pixels))
        if not grid:
            return pooled
        if pooled.shape[-1] != positions.shape[-1]:  # A projection follows the pooling.
            pooled = positions.mean(1)
        return torch.cat([pooled[:, None], _averaged(positions, grid)], dim=1)


def grid_of(feature_shape: tuple[int, ...]) -> int:
    """The `grid` that gives features of this shape."""
    return math.isqrt(feature_shape[0] - 1) if len(feature_shape) == 2 else 0


def _averaged(positions: Tensor, grid: int) -> Tensor:
    """Adaptive average pooling as one matrix product, which ONNX has for every pair of sizes."""
    side = math.isqrt(positions.shape[1])
    if side <= grid:
        return positions
    cells = np.arange(grid)[:, None]
    covers = (np.arange(side) >= cells * side // grid) & (np.arange(side) * grid < (cells + 1) * side)
    weights = covers / covers.sum(1, keepdims=True)
    return positions.new_tensor(np.kron(weights, weights).tolist()) @ positions


def as_positions(feature_map: Tensor) -> Tensor:
    """A convolutional map `[B, D, H, W]` as `[B, H * W, D]`."""
    return feature_map.flatten(2).transpose(1, 2)


@dataclass(frozen=True)
class Pretrained:
    """A local folder with an encoder's configuration and safetensors weights."""

    folder: Path
    revision: str
    """The hub's commit or, for a user's own folder, a hash of its weights and configuration."""

    @classmethod
    def local(cls, folder: Path) -> "Pretrained":
        weights = sorted(folder.glob("*.safetensors"))
        if not weights:
            raise FileNotFoundError(f"{folder} has no .safetensors file, and pickled weights are never read")
        digest = hashlib.sha256()
        for path in [*weights, *sorted(folder.glob("*config.json"))]:
            digest.update(bytes.fromhex(file_sha256(path)))
        return cls(folder, f"sha256:{digest.hexdigest()}")

    @classmethod
    def download(cls, repository: str, revision: str | None, first: str, *others: str) -> "Pretrained":
        """Fetch the named files, all from one commit. A pinned commit that is cached needs no network."""
        folder = Path(hf_hub_download(repository, first, revision=revision)).parent
        for name in others:
            hf_hub_download(repository, name, revision=folder.name)
        return cls(folder, folder.name)
