"""What the rest of training knows of an encoder."""

import hashlib
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from gcbm_serve.bundle.manifest import EncoderSpec
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.system.storage import file_sha256

_TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "sentencepiece.bpe.model", "tokenizer.model"),
)


class Encoder(nn.Module, ABC):
    """A pretrained image model with its normalisation. Each source implements `extract`."""

    mean: Tensor
    std: Tensor
    spec: EncoderSpec
    """The record that pins its weights, which `load_encoder` gives it."""

    most_images = sys.maxsize
    """At once. It is lowered when the GPU's memory runs out."""

    mirrored = False
    """As `EncoderSpec.mirrored`."""
    knows_words = False
    least_presence = 0.25
    """The cosine from which a phrase may be said to fit an image. This is LF-CBM's, for CLIP."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.adopt(preprocessing)

    def adopt(self, preprocessing: Preprocessing) -> None:
        """Take this as its preprocessing, normalisation and all."""
        self.preprocessing = preprocessing
        for name, values in (("mean", preprocessing.mean), ("std", preprocessing.std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(3, 1, 1), persistent=False)

    @abstractmethod
    def extract(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised `[B, 3, H, W]` to the pooled vector `[B, D]` and the P positions `[B, P, D']`."""

    def embed_text(self, phrases: Sequence[str]) -> Tensor:
        """`[K, D]`, in the space of the pooled vector, if it `knows_words`."""
        raise NotImplementedError

    def project(self) -> bool:
        """Make the pooled vector one of that space. True if it was not."""
        return False

    def shorten(self) -> bool:
        """Leave out its last stage. True if it is of a kind that can."""
        return False

    def mirror(self, on: bool) -> None:
        self.mirrored, self.spec = on, self.spec.model_copy(update={"mirrored": on})

    def blank(self) -> Tensor:
        """The `pixels` of one black image."""
        return torch.zeros(1, *self.preprocessing.shape, dtype=torch.uint8)

    def feature_shape(self, grid: int) -> tuple[int, ...]:
        return tuple(self(self.blank(), grid).shape[1:])

    def map_shape(self, positions: Tensor) -> tuple[int, int]:
        """The rows and columns of `[B, P, D]`: those factors of P that are most nearly the image's shape."""
        count, (height, width, _) = int(positions.shape[1]), self.preprocessing.shape
        factors = [(rows, count // rows) for rows in range(1, count + 1) if count % rows == 0]
        return min(factors, key=lambda pair: abs(math.log(pair[0] * width / (pair[1] * height))))

    def normalised(self, pixels: Tensor) -> Tensor:
        """`[B, H, W, 3]` in 0..255 as `extract` takes it."""
        # The cast comes first because TensorRT accepts nothing else on a uint8 input.
        images = pixels.float().permute(0, 3, 1, 2)
        return ((images[:, [2, 1, 0]] if self.preprocessing.bgr else images) - self.mean) / self.std

    def forward(self, pixels: Tensor, grid: int = 0) -> Tensor:
        """uint8 `[B, H, W, 3]` to pooled features `[B, D]`, or with a `grid` to spatial ones `[B, 1 + P, D]`.

        The P positions are the map averaged down to at most `grid` by `grid`. The pooled vector precedes
        them: a ViT keeps most of what tells fine classes apart in its class token.
        """
        images = self.normalised(pixels)
        if self.mirrored:
            return self.extract(torch.cat([images, images.flip(3)]))[0].unflatten(0, (2, -1)).mean(0)  # type: ignore[no-any-return]
        pooled, positions = self.extract(images)
        if not grid:
            return pooled
        if pooled.shape[-1] != positions.shape[-1]:  # A projection follows the pooling.
            pooled = positions.mean(1)
        return torch.cat([pooled[:, None], _averaged(positions, *self.map_shape(positions), grid)], dim=1)


class Built(NamedTuple):
    """An encoder, and what to check it against."""

    encoder: Encoder
    native: Preprocessing
    """Its preprocessing at its own resolution."""
    own_pipeline: Callable[[Image.Image], Tensor] | None
    """Any library's way from an image to the normalised `[3, H, W]`, which `native` restates."""

    def check(self) -> None:
        """Raise if the restatement is wrong, or if the features are a matter of chance."""
        if self.own_pipeline and not pipeline_agrees(self.native, self.own_pipeline):
            raise ValueError(
                "its own processor does more to an image than resize, crop and normalise it to one size, "
                "which is all that a bundle can do"
            )
        images = self.encoder.normalised(torch.tensor(self.encoder.preprocessing(_ramps()[0]))[None])
        first, second = (torch.cat([t.flatten() for t in self.encoder.extract(images)]) for _ in range(2))
        if not first.isfinite().all():
            raise ValueError("its features are not finite")
        if not torch.allclose(first, second, rtol=1e-3, atol=1e-3):
            raise ValueError("two passes over one image give different features")


def pipeline_agrees(native: Preprocessing, pipeline: Callable[[Image.Image], Tensor]) -> bool:
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (native.mean, native.std))

    def agrees(image: Image.Image) -> bool:
        ours, theirs = torch.tensor(native(image)).permute(2, 0, 1) / 255, pipeline(image)
        if ours.shape != theirs.shape:
            return False
        errors = (theirs * std + mean - (ours.flip(0) if native.bgr else ours)).abs()
        # Libraries round the place of a crop or of a padding's edge differently, by up to a pixel.
        pixel = 1 / min(native.shape[:2])
        return bool((errors > pixel + 0.015).float().mean() <= 2 * pixel)

    return all(map(agrees, _ramps()))


def _ramps() -> list[Image.Image]:
    """A wide image and a tall one. They are smooth, so that no filter matters."""
    y, x = np.indices((480, 640))
    ramps = np.dstack([x / 639, y / 479, 1 - x * y / (639 * 479)])
    return [Image.fromarray((255 * one).astype(np.uint8)) for one in (ramps, ramps.swapaxes(0, 1))]


def grid_of(feature_shape: tuple[int, ...]) -> int:
    """The `grid` that gives features of this shape."""
    return math.isqrt(feature_shape[0] - 1) if len(feature_shape) == 2 else 0


def _averaged(positions: Tensor, rows: int, columns: int, grid: int) -> Tensor:
    """Adaptive average pooling to a square, as one matrix product, which ONNX has for every pair of sizes."""
    grid = min(grid, rows, columns)
    if rows == columns == grid:
        return positions

    def weights(side: int) -> NDArray[np.float64]:
        cells = np.arange(grid)[:, None]
        covers = (np.arange(side) >= cells * side // grid) & (np.arange(side) * grid < (cells + 1) * side)
        return np.asarray(covers / covers.sum(1, keepdims=True))

    return positions.new_tensor(np.kron(weights(rows), weights(columns)).tolist()) @ positions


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
    def local(cls, folder: Path, pattern: str = "*.safetensors") -> "Pretrained":
        weights = sorted(folder.glob(pattern))
        if not weights:
            raise FileNotFoundError(f"{folder} has no {pattern[1:]} file, and pickled weights are never read")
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

    def download_tokenizer(self, repository: str) -> None:
        for name in _TOKENIZER_FILES:
            with suppress(EntryNotFoundError):  # Each kind of tokenizer has a few of them.
                hf_hub_download(repository, name, revision=self.revision)
