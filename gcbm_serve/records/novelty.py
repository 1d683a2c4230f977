"""How unlike the training images an image is: far from them, or near to a blank frame, by its state."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator
from typing_extensions import Self

from gcbm_serve.records.contract import Floats
from gcbm_serve.records.packed import Packed
from gcbm_serve.records.record import Record


class Gaussian(Record):
    """With R principal directions, and one variance for all the others (probabilistic PCA)."""

    mean: Packed
    """`[S]`"""
    directions: Packed
    """`[R, S]`"""
    shrinkage: Packed
    """`[R]`: 1, less the other directions' variance as a share of this one's."""
    limit: float = Field(gt=0, allow_inf_nan=False)
    """The distance that counts as 1."""

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        if self.directions.shape != (*self.shrinkage.shape, *self.mean.shape) or len(self.mean.shape) != 1:
            raise ValueError("the shapes of its arrays disagree")
        return self


class NoveltyModel(Gaussian):
    """The Gaussian of the training images. A state beyond its limit is novel."""

    blank: Gaussian | None = None
    """That of blank and noise frames, which some encoders put amid the training images. A state within its
    limit is novel too."""

    def fits(self, state_size: int) -> bool:
        return all(gaussian.mean.shape == (state_size,) for gaussian in (self, self.blank) if gaussian)


class Distance:
    """The Mahalanobis distance from a `Gaussian`, as a multiple of its limit."""

    def __init__(self, gaussian: Gaussian) -> None:
        self.mean, self.shrinkage = gaussian.mean.unpack(), gaussian.shrinkage.unpack()
        self.limit = gaussian.limit
        # The directions were rounded for storage, and the subtraction below needs them orthonormal.
        self.directions = np.ascontiguousarray(np.linalg.qr(gaussian.directions.unpack().T)[0].T)

    def __call__(self, states: Floats) -> NDArray[np.float64]:
        """`[B, S]` to `[B]`"""
        centred = states - self.mean
        # Not `@`: BLAS would wake threads, which then spin on the cores that the encoder needs.
        along = np.einsum("bs,rs->br", centred, self.directions)
        squared = np.square(centred).sum(1) - (self.shrinkage * np.square(along)).sum(1)
        distances: NDArray[np.float64] = np.sqrt(np.maximum(squared, 0)) / self.limit
        return distances


class Novelty:
    """A `NoveltyModel`, unpacked for use."""

    def __init__(self, model: NoveltyModel) -> None:
        self._from_training = Distance(model)
        self._from_blank = Distance(model.blank) if model.blank else None

    def __call__(self, states: Floats) -> NDArray[np.float64]:
        """`[B, S]` to `[B]`, which passes 1 at either limit."""
        novelty = self._from_training(states)
        return np.maximum(novelty, 2 - self._from_blank(states)) if self._from_blank else novelty
