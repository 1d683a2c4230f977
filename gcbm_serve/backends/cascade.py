"""A tuned bundle's two stages as one backend."""

from dataclasses import replace

import numpy as np

from gcbm_serve.backends.base import Backend
from gcbm_serve.backends.head import Head
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import HEAD_FILE, Array, Floats, Outputs
from gcbm_serve.records.trust import Trust


def sureness(outputs: Outputs) -> Array:
    """`[B]`: what a cascade compares with its threshold."""
    return np.exp(outputs.class_log_probs().max(1))


class CascadeBackend:
    """Both stages read the same pixels and give states for the same head, so their rows can be mixed."""

    def __init__(self, bundle: Bundle, first: Backend, main: Backend) -> None:
        assert bundle.manifest.cascade is not None
        self.name, self.batch_size = first.name, first.batch_size
        self._first, self._main = first, main
        self._threshold = bundle.manifest.cascade.threshold
        self._head = Head(bundle.folder / HEAD_FILE)

    def run(self, pixels: Pixels, override: Floats | None = None, trust: Trust = 1) -> Outputs:
        outputs = self._first.run(pixels)
        unsure = ~(sureness(outputs) >= self._threshold)  # Written so that NaN goes on.
        if unsure.any():
            outputs.put(unsure, self._main.run(pixels[unsure]))
        # Overrides come last, so that they can't change which stage's state an image gets.
        if override is None:
            return outputs
        return replace(self._head(outputs.state, override, trust), concept_maps=outputs.concept_maps)
