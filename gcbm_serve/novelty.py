"""How unlike the training images an image is: the Mahalanobis distance of its state from theirs."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from gcbm_serve.contract import Floats
from gcbm_serve.packed import Packed
from gcbm_serve.record import Record


class NoveltyModel(Record):
    """A Gaussian with R principal directions, and one variance for all the others (probabilistic PCA)."""

    mean: Packed
    """`[S]`"""
    directions: Packed
    """`[R, S]`"""
    shrinkage: Packed
    """`[R]`: 1, less the other directions' variance as a share of this one's."""
    limit: float = Field(gt=0, allow_inf_nan=False)
    """The distance that has novelty 1."""

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        if len(self.mean.shape) != 1 or self.directions.shape != (*self.shrinkage.shape, *self.mean.shape):
            raise ValueError("the shapes of its arrays disagree")
        return self


class Novelty:
    """A `NoveltyModel`, unpacked for use."""

    def __init__(self, model: NoveltyModel) -> None:
        self._mean, self._shrinkage, self._limit = model.mean.unpack(), model.shrinkage.unpack(), model.limit
        # The directions were rounded for storage, and the subtraction below needs them orthonormal.
        self._directions = np.ascontiguousarray(np.linalg.qr(model.directions.unpack().T).Q.T)

    def __call__(self, states: Floats) -> NDArray[np.float64]:
        """`[B, S]` to `[B]`"""
        centred = states - self._mean
        # Not `@`: BLAS would wake threads, which then spin on the cores that the encoder needs.
        along = np.einsum("bs,rs->br", centred, self._directions)
        squared = np.square(centred).sum(1) - (self._shrinkage * np.square(along)).sum(1)
        novelty: NDArray[np.float64] = np.sqrt(np.maximum(squared, 0)) / self._limit
        return novelty
