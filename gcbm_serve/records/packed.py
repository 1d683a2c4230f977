"""Arrays inside JSON, at a fraction of the size of a list."""

import base64
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, NonNegativeInt, model_validator
from typing_extensions import Self

from gcbm_serve.records.record import Record

Precision = Literal["<f2", "<f4"]


class Packed(Record):
    dtype: Precision
    shape: tuple[NonNegativeInt, ...]
    base64: str = Field(repr=False)

    @classmethod
    def of(cls, values: ArrayLike, dtype: Precision = "<f4") -> Self:
        array = np.asarray(values, dtype)
        return cls(dtype=dtype, shape=array.shape, base64=base64.b64encode(array.tobytes()).decode())

    def unpack(self) -> NDArray[np.float64]:
        return np.frombuffer(base64.b64decode(self.base64), self.dtype).reshape(self.shape).astype(np.float64)

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if not np.isfinite(self.unpack()).all():
            raise ValueError("it holds NaN or infinite values")
        return self
