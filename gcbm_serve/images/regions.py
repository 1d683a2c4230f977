"""The part of an image that a model is to look at, given as a box or a mask."""

import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gcbm_serve.errors import ImageError, quoted
from gcbm_serve.images.decoding import MAX_ASPECT_RATIO, MAX_PIXELS, ImageSource, decode_mask


class Box(NamedTuple):
    """In pixels of the upright image or, if none of the four is over 1, in fractions of its sides."""

    left: float
    top: float
    right: float
    bottom: float

    def __str__(self) -> str:
        return ",".join(f"{edge:g}" for edge in self)


Roi = Sequence[float] | ImageSource
"""A box, as four numbers or as text that lists them, or a mask in any form that an image may have."""


@dataclass(frozen=True)
class Region:
    image: ImageSource
    roi: Roi | None
    """None, like a mask that marks nothing, gives no region."""

    def __str__(self) -> str:
        return str(self.image)


WHOLE = Box(0, 0, 1, 1)
NO_ROI = f"This model was trained on regions, so it needs a roi. To ask about the whole image, give {WHOLE}."


def parse_box(given: Any) -> Box:
    """From four numbers, or text such as `10,20,110,90`. It never opens a file."""
    if (numbers := _numbers(given)) is None or len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise ImageError(f"The roi {quoted(given)} is not four numbers: left, top, right and bottom.")
    box = Box(*numbers)
    if box.left >= box.right or box.top >= box.bottom:
        raise ImageError(
            f"The roi {box} is empty. A box is left, top, right and bottom, not a width and a height."
        )
    return box


def is_box(roi: object) -> bool:
    """Whether it is a list of numbers, and so neither a mask nor a list of several regions."""
    return _numbers(roi) is not None


def pixel_box(
    roi: Roi | None,
    size: tuple[int, int],
    margin: float = 0,
    max_pixels: int = MAX_PIXELS,
    required: bool = False,
) -> Box:
    """The whole pixels that are kept of an upright image of this size: all, if there is no region.

    The `margin` is added all round, as a share of the region's longer side, as far as the image goes.
    """
    width, height = size
    box = None if roi is None else _in_pixels(roi, size, max_pixels)
    if box is None and required:
        raise ImageError(NO_ROI if roi is None else f"The mask marks nothing. {NO_ROI}")
    if box is None:
        return Box(0, 0, width, height)
    # A detector's box may overhang a little. One that is mostly outside was drawn on another image.
    inside = Box(max(box.left, 0), max(box.top, 0), min(box.right, width), min(box.bottom, height))
    if any(2 * kept < whole for kept, whole in zip(_sides(inside), _sides(box), strict=True)):
        raise ImageError(f"The roi {box} lies mostly outside the image, which is {width} x {height}.")
    extra = margin * max(_sides(inside))
    left, top = (max(0, math.floor(round(edge - extra, 6))) for edge in inside[:2])
    right, bottom = (math.ceil(round(edge + extra, 6)) for edge in inside[2:])
    kept = Box(left, top, min(right, width), min(bottom, height))
    if max(_sides(kept)) > MAX_ASPECT_RATIO * min(_sides(kept)) or not min(_sides(kept)):
        raise ImageError(f"The roi {box} is past the aspect ratio limit of {MAX_ASPECT_RATIO} to 1.")
    return kept


def fitting_mask(source: ImageSource, size: tuple[int, int], max_pixels: int = MAX_PIXELS) -> Image.Image:
    """The mask of an upright image of this size. A smaller copy will do, if it is not stretched."""
    mask = decode_mask(source, max_pixels)
    if abs(size[0] * mask.height / (size[1] * mask.width) - 1) > 1 / min(*mask.size, *size):
        raise ImageError(
            f"The mask is {mask.width} x {mask.height}, which doesn't fit an image of {size[0]} x {size[1]}."
        )
    return mask


def _in_pixels(roi: Any, size: tuple[int, int], max_pixels: int) -> Box | None:
    if is_box(roi) or not isinstance(roi, str | os.PathLike | bytes | Image.Image | np.ndarray):
        box = parse_box(roi)
        return _scaled(box, *size) if max(box) <= 1 else box
    mask = fitting_mask(roi, size, max_pixels)
    marked = mask.getbbox()
    return marked and _scaled(Box(*marked), size[0] / mask.width, size[1] / mask.height)


def _scaled(box: Box, across: float, down: float) -> Box:
    return Box(box.left * across, box.top * down, box.right * across, box.bottom * down)


def _sides(box: Box) -> tuple[float, float]:
    return box.right - box.left, box.bottom - box.top


def _numbers(given: Any) -> list[float] | None:
    if isinstance(given, str):
        given = re.split(r"\s*[,;\s]\s*", given.strip("[]() \t"))
    elif (not isinstance(given, list | tuple) and getattr(given, "ndim", None) != 1) or any(
        isinstance(one, str | bytes | bool) or getattr(one, "ndim", 0) for one in given
    ):
        return None
    with suppress(TypeError, ValueError, OverflowError):
        return [float(one) for one in given] or None
    return None
