"""The inputs and outputs of a bundle's two graphs, for B images, K concepts and C classes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Array = Any
"""An array, or what stands for one while export traces the code into a graph. No branch may depend on it."""

MODEL_FILE = "model.onnx"
HEAD_FILE = "head.onnx"

WHOLE_MODEL, HEAD_MODEL = "gcbm", "gcbm_head"
"""What an inference server calls the two."""
RESIZE_MODEL, IMAGE_MODEL = "gcbm_resize", "gcbm_image"
"""In Triton, what makes `pixels` of an image, and that with the whole model after it."""

IMAGE = "image"
ROI = "roi"
PIXELS = "pixels"
STATE = "state"
OVERRIDE = "concept_override"
TRUST = "trust"
EXPLAINED = "explained_class"
PLAIN_OUTPUTS = ("class_logits", "concept_probs")
"""What the image alone says. The rule makes all else of these."""
HEAD_OUTPUTS = (*PLAIN_OUTPUTS, "contributions", "bias")
MODEL_OUTPUTS = (*HEAD_OUTPUTS, STATE)
"""What every graph has given since the first release, in this order. Any others come after."""
TRUST_OUTPUTS = ("trust_used", "answer_doubt", "class_logits_if_trusted")
"""What a graph gives besides, if it takes `trust`."""
MAPS = "concept_maps"
"""The last output of a `model.onnx` that can locate."""

Rows = slice | NDArray[np.bool_] | NDArray[np.intp]


@dataclass(frozen=True)
class Outputs:
    """A batch of a graph's outputs, under their names in it. One that a graph may lack defaults to None."""

    class_logits: Floats
    """`[B, C]`"""
    concept_probs: Floats
    """`[B, K]`, after the overrides and the graph."""
    state: Floats
    """`[B, S]`, which no override changes."""
    contributions: Array = None
    """`[B, K]`. With `bias`, they add up to the label's logit. The rule gives this and the next four."""
    bias: Array = None
    """`[B]`"""
    trust_used: Floats | None = None
    """`[B]`: as it was given, or judged."""
    answer_doubt: Floats | None = None
    """`[B, K]`: how far the model's belief lies from each answer. Above a half, it disputes the answer."""
    class_logits_if_trusted: Floats | None = None
    """`[B, C]`, at a trust of 1."""
    concept_maps: Floats | None = None
    """`[B, K, rows, columns]`: the weights over `pixels` under which each concept was read."""
    labels: Array = None
    """`[B]`: what `decide` makes of the logits. No graph gives this or the next: the rule adds them."""
    labels_if_trusted: Array = None
    blank: NDArray[Any] | None = None
    """`[B]`: whether `pixels` was nearly one colour. No graph gives it: the runtime adds it."""

    @classmethod
    def of(cls, arrays: Mapping[str, Floats]) -> "Outputs":
        """Names that this release doesn't know are left out, so that it runs a later release's graph."""
        return cls(**{name: array for name, array in arrays.items() if name in _KNOWN})

    @classmethod
    def joined(cls, batches: Iterable["Outputs"]) -> "Outputs":
        parts = [batch.named() for batch in batches]
        return cls.of({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    def named(self) -> dict[str, Floats]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def take(self, rows: Rows) -> "Outputs":
        return Outputs(**{name: array[rows] for name, array in self.named().items()})

    def put(self, rows: Rows, other: "Outputs") -> None:
        for name, array in self.named().items():
            if (given := getattr(other, name)) is not None:
                array[rows] = given

    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.named().values())

    def disputed(self) -> NDArray[np.bool_]:
        """`[B, K]`: the answers that the model thinks wrong."""
        return (
            np.zeros(self.concept_probs.shape, bool) if self.answer_doubt is None else self.answer_doubt > 0.5
        )

    def blanks(self) -> list[bool]:
        return [False] * len(self.state) if self.blank is None else list(map(bool, self.blank))

    def completed(self) -> "Outputs":
        """With the outputs about `trust`, as they are without answers."""
        defaults = (
            np.ones(len(self.state), np.float32),
            np.zeros_like(self.concept_probs),
            self.class_logits.copy(),
        )
        return Outputs(**dict(zip(TRUST_OUTPUTS, defaults, strict=True)) | self.named())

    def class_log_probs(self, temperature: float = 1) -> NDArray[np.float64]:
        return log_softmax(self.class_logits, temperature)


_KNOWN = {field.name for field in fields(Outputs)}


def rank_classes(logits: Floats) -> NDArray[np.intp]:
    """`[B, C]`: the classes from the winner down. Of equals the first comes first, as by `argmax`."""
    return np.argsort(-logits, axis=-1, kind="stable")


def log_softmax(logits: Floats, temperature: float) -> NDArray[np.float64]:
    shifted = (logits.astype(np.float64) - logits.max(-1, keepdims=True)) / temperature
    log_probs: NDArray[np.float64] = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return log_probs
