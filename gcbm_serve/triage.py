"""Which answers need a person."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

NOVEL = "novel"
LOW_CONFIDENCE = "low_confidence"


class Assessment(NamedTuple):
    """How far each answer of a batch can be trusted."""

    class_probs: NDArray[np.float64]
    """`[B, C]`, calibrated."""
    novelty: NDArray[np.float64] | None
    """`[B]`. Above 1, an image is unlike the training images. None if the model has no measure of it."""
    reasons: list[str | None]
    """Why each row needs review: `NOVEL`, which goes first, or `LOW_CONFIDENCE`. None if it doesn't."""
