"""Values as NumPy, PyTorch, pandas and Polars give them. None of the last three is imported."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_missing(value: object) -> bool:
    is_nan = isinstance(value, float | np.floating) and np.isnan(value)
    return value is None or bool(is_nan) or type(value).__name__ in ("NAType", "NaTType")


def is_tensor(value: object) -> bool:
    return hasattr(value, "detach") and hasattr(value, "numpy")


def as_array(value: Any) -> NDArray[Any]:
    if is_tensor(value):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    return np.asarray(value)
