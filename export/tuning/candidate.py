"""What may stand in for a run's encoder, at less cost. A linear adapter makes up for the difference."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from torch import Tensor, nn

from export.tuning.shrinking import Shrink
from gcbm_serve.bundle.tuning import Stage
from gcbm_serve.records.contract import Array, Floats
from training.runs.run import Run

_PENALTIES = np.geomspace(0.003, 3, 7)  # For each row, on inputs of unit spread.
_FOLDS = 10


class StandIn(nn.Module):
    """It takes the same `pixels` as the run's encoder, so that nothing outside the graph knows of it."""

    width: int | None = None
    """W: the last dimension of its features, if they need an adapter."""

    def __init__(self, shrink: Shrink, network: nn.Module) -> None:
        super().__init__()
        self.shrink, self.network = shrink, network

    def forward(self, pixels: Tensor, grid: int = 0) -> Tensor:
        features: Tensor = self.network(self.shrink(pixels))
        return features


class Candidate(Stage, ABC):
    """A stage that the search may try. Its fields as a `Stage` are what the manifest says of it."""

    @abstractmethod
    def build(self, run: Run) -> StandIn:
        """Raises `EncoderError` if it doesn't suit the run."""

    def work(self, whole: Stage) -> float:
        """A guess at its cost, as a share of the `whole` encoder's."""
        return (self.size / whole.size) ** 2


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


def fit_adapter(reduced: Floats, original: Floats, units: Array) -> tuple[Adapter, Floats]:
    """A ridge regression, and each image's features as one that was fitted without its unit gives them.

    It shrinks towards passing the reduced features on as they are, so a few images do no harm. All positions
    of a map share one matrix.
    """
    width, size = reduced.shape[-1], original.shape[-1]
    reduced_mean, original_mean = reduced.mean(0), original.mean(0)
    inputs = (reduced - reduced_mean).reshape(-1, width)
    targets = (original - original_mean).reshape(-1, size)
    spread = np.maximum(inputs.std(0), 1e-6)
    passing = np.eye(width, size, dtype=np.float32)
    scaled, missing = inputs / spread, targets - inputs @ passing

    ridge = RidgeCV(alphas=_PENALTIES * len(inputs), fit_intercept=False).fit(scaled, missing)
    weight: Floats = ridge.coef_.T / spread[:, None] + passing
    folds = PredefinedSplit(np.repeat(units % _FOLDS, len(inputs) // len(units)))
    held_out = cross_val_predict(Ridge(ridge.alpha_), scaled, missing, cv=folds)
    features = (held_out + inputs @ passing).reshape(original.shape) + original_mean
    return Adapter(weight, original_mean - reduced_mean @ weight), features.astype(np.float32)
