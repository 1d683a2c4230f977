"""An encoder that looks at fewer pixels, and the linear map from its features to the original's."""

import math

import numpy as np
import torch
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import cross_val_predict
from torch import Tensor, nn

from export.graph.lean_vit import lean
from gcbm_serve.bundle.tuning import Stage
from gcbm_serve.errors import EncoderError
from gcbm_serve.model.contract import Floats
from training.encoders import Encoder, grid_of, reload_encoder
from training.run import Run

_PENALTIES = np.geomspace(0.003, 3, 7)  # For each row, on inputs of unit spread.
_FOLDS = 10


@torch.no_grad()
def stride_of(encoder: Encoder) -> int:
    """The pixels from one position of its map to the next. A useful size is a multiple of this."""
    side = encoder.preprocessing.size
    _, positions = encoder.cpu().extract(torch.zeros(1, 3, side, side))
    return max(1, side // math.isqrt(positions.shape[1]))


class ReducedEncoder(nn.Module):
    """It takes the original's `pixels`, so that nothing outside the graph knows of the reduction."""

    resampling: Tensor

    def __init__(self, run: Run, original: Encoder, stage: Stage, moved_to: str | None) -> None:
        super().__init__()
        assert run.index.encoder is not None
        shape = run.index.feature_shape
        small = reload_encoder(run.index.encoder, stage.size, moved_to)
        # Fine-tuned weights carry over, all but a table of positions, which has another size.
        shapes = {name: tensor.shape for name, tensor in small.state_dict().items()}
        small.load_state_dict(
            {name: t for name, t in original.state_dict().items() if t.shape == shapes.get(name)},
            strict=False,
        )
        self.small = lean(small, grid_of(shape))
        start = (original.preprocessing.size - stage.window) // 2
        self.window = slice(start, start + stage.window)
        self.register_buffer("resampling", _resampling(stage.window, stage.size))

        probe = torch.linspace(0, 255, 3 * stage.size**2).reshape(1, stage.size, stage.size, 3)
        with torch.no_grad():
            pooled, positions = self.small.extract(self.small.normalised(probe))
            if self.small(probe, grid_of(shape)).shape[1:] != shape:
                raise EncoderError(f"At {stage.size} px, the encoder's map is smaller than the model's grid.")
        # Beside a class token, the mean patch recovers half a point on wbcatt. A CNN's pooled vector is it.
        mean = positions.mean(1)
        self.adds_mean = len(shape) == 1 and not (mean.shape == pooled.shape and torch.allclose(mean, pooled))
        self.width = shape[-1] + self.adds_mean * mean.shape[-1]

    def forward(self, pixels: Tensor, grid: int = 0) -> Tensor:
        images = pixels.float()[:, self.window, self.window]
        if self.resampling.shape[0] != self.resampling.shape[1]:
            # TensorRT has no antialiased resize. With the matrix on the left, int8 leaves the products alone.
            shorter = self.resampling @ images.flatten(2)
            narrower = self.resampling @ shorter.unflatten(2, (-1, 3)).transpose(1, 2).flatten(2)
            images = narrower.unflatten(2, (-1, 3)).transpose(1, 2)
        if not self.adds_mean:
            return self.small.forward(images, grid)
        pooled, positions = self.small.extract(self.small.normalised(images))
        return torch.cat([pooled, positions.mean(1)], dim=1)


def _resampling(window: int, size: int) -> Tensor:
    """`[size, window]`: antialiased bicubic resizing along one axis."""
    identity = torch.eye(window)[None, None]
    return nn.functional.interpolate(identity, (size, window), mode="bicubic", antialias=True)[0, 0]


class Adapter(nn.Module):
    """From reduced features `[B, ..., W]` to the original's `[B, ..., D]`.

    Refitting this, and not the model after it, leaves one head, one graph and one kind of state.
    """

    def __init__(self, weight: Floats, bias: Floats) -> None:
        super().__init__()
        self.weight, self.bias = (
            nn.Parameter(torch.tensor(array, dtype=torch.float32), requires_grad=False)
            for array in (weight, bias)
        )

    def forward(self, reduced: Tensor) -> Tensor:
        return reduced @ self.weight + self.bias


def unfitted_adapter(width: int, shape: tuple[int, ...]) -> Adapter:
    """One that costs what a fitted one will."""
    return Adapter((np.eye(width, shape[-1]) / 2).astype(np.float32), np.ones(shape, np.float32))


def fit_adapter(reduced: Floats, original: Floats) -> tuple[Adapter, Floats]:
    """A ridge regression, and each image's features as one that was fitted without that image gives them.

    It shrinks towards passing the reduced features on as they are, so a few images do no harm. All positions
    of a map share one matrix.
    """
    width, size = reduced.shape[-1], original.shape[-1]
    reduced_mean, original_mean = reduced.mean(0), original.mean(0)
    inputs, targets = (
        (reduced - reduced_mean).reshape(-1, width),
        (original - original_mean).reshape(-1, size),
    )
    spread = np.maximum(inputs.std(0), 1e-6)
    scaled, missing = inputs / spread, targets - inputs[:, :size]

    ridge = RidgeCV(alphas=_PENALTIES * len(inputs), fit_intercept=False).fit(scaled, missing)
    weight: Floats = ridge.coef_.T / spread[:, None] + np.eye(width, size, dtype=np.float32)
    held_out = cross_val_predict(Ridge(ridge.alpha_), scaled, missing, cv=min(_FOLDS, len(inputs)))
    features = (held_out + inputs[:, :size]).reshape(original.shape) + original_mean
    return Adapter(weight, original_mean - reduced_mean @ weight), features.astype(np.float32)
