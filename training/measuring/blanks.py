"""Frames that show nothing, as a covered lens, an empty slide or a broken sensor gives them."""

from itertools import product

import numpy as np

from gcbm_serve.images.preprocessing import Pixels

_COLOURS = [*product((0, 255), repeat=3), *product((80, 176), repeat=3), (128, 128, 128)]
_NOISES = [(128, 4), (128, 16), (128, 40), (128, 75), (24, 8), (232, 8), (64, 32)]  # Mean and spread


def blank_frames(side: int) -> Pixels:
    """`[24, side, side, 3]`"""
    rng, shape = np.random.default_rng(0), (side, side, 3)
    flat = [np.full(shape, colour, np.uint8) for colour in _COLOURS]
    noisy = [rng.normal(mean, spread, shape).clip(0, 255).astype(np.uint8) for mean, spread in _NOISES]
    return np.stack(flat + noisy)
