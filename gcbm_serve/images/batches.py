"""Several images as one array for the encoder. A bad image fails only its own row."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gcbm_serve.errors import ImageError
from gcbm_serve.images.preprocessing import Pixels, Preprocessing
from gcbm_serve.images.regions import Box, Region


class Frames(NamedTuple):
    pixels: Pixels
    """`[B, H, W, 3]`, of the images that could be read."""
    windows: list[Box | ImageError]
    """For each image, what its pixels cover, or why it has none."""

    @classmethod
    def of(cls, preprocessing: Preprocessing, regions: Sequence[Region]) -> "Frames":
        pixels, count = np.empty((len(regions), *preprocessing.shape), np.uint8), 0
        windows: list[Box | ImageError] = []
        for region in regions:
            try:
                pixels[count], window = preprocessing.framed(region)
                windows.append(window)
                count += 1
            except ImageError as error:
                windows.append(error)
        return cls(pixels[:count], windows)

    @classmethod
    def joined(cls, parts: Iterable["Frames"]) -> "Frames":
        pixels, windows = zip(*parts, strict=True)
        return cls(np.concatenate(pixels), [window for part in windows for window in part])
