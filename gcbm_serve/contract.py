"""The inputs and outputs of a bundle's two graphs, for B images, K concepts and C classes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

MODEL_FILE = "model.onnx"
HEAD_FILE = "head.onnx"

WHOLE_MODEL, HEAD_MODEL = "gcbm", "gcbm_head"
"""What an inference server calls the two."""

IMAGE = "image"
PIXELS = "pixels"
STATE = "state"
OVERRIDE = "concept_override"
HEAD_OUTPUTS = ("class_logits", "concept_probs", "contributions", "bias")
MODEL_OUTPUTS = (*HEAD_OUTPUTS, STATE)


class Outputs(NamedTuple):
    """A batch of answers, in the order of `MODEL_OUTPUTS`."""

    class_logits: Floats
    """`[B, C]`"""
    concept_probs: Floats
    """`[B, K]`, after the overrides and the graph."""
    contributions: Floats
    """`[B, K]`. With `bias`, they add up to the winning logit."""
    bias: Floats
    """`[B]`"""
    state: Floats
    """`[B, S]`, which no override changes."""

    @classmethod
    def joined(cls, batches: Iterable["Outputs"]) -> "Outputs":
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def take(self, rows: slice | NDArray[np.bool_] | NDArray[np.intp]) -> "Outputs":
        return Outputs(*(part[rows] for part in self))

    def is_finite(self) -> bool:
        return all(np.isfinite(part).all() for part in self)

    def class_log_probs(self, temperature: float = 1) -> NDArray[np.float64]:
        return log_softmax(self.class_logits, temperature)


def log_softmax(logits: Floats, temperature: float) -> NDArray[np.float64]:
    shifted = (logits.astype(np.float64) - logits.max(-1, keepdims=True)) / temperature
    log_probs: NDArray[np.float64] = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return log_probs
