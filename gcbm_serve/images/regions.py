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
from gcbm_serve.records.contract import Array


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


class KeptPart(NamedTuple):
    """Each is `[..., 2]`, for x and y. The two tests are ones that NaN fails."""

    start: Array
    stop: Array
    is_inside: Array
    is_thick: Array


_ROUNDING = 5e-7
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
    with np.errstate(over="ignore"):
        kept = kept_part(np.array(box), np.array(size), margin, _ROUNDING)
    if not kept.is_inside.all():
        raise ImageError(f"The roi {box} lies mostly outside the image, which is {width} x {height}.")
    if not kept.is_thick.all():
        raise ImageError(f"The roi {box} is past the aspect ratio limit of {MAX_ASPECT_RATIO} to 1.")
    return Box(*map(int, (*kept.start, *kept.stop)))


def scaled_to_pixels(boxes: Array, size: Array) -> Array:
    """`[..., 4]`, for an image whose width and height are `size`."""
    return boxes * np.where(boxes.max(-1, keepdims=True) <= 1, size[[0, 1, 0, 1]], 1)


def kept_part(boxes: Array, size: Array, margin: float, rounding: Array) -> KeptPart:
    """Of `boxes` `[..., 4]` in pixels. An edge may pass a pixel's border by `rounding`, and not keep it."""
    low, high = np.take(boxes, [0, 1], axis=-1), np.take(boxes, [2, 3], axis=-1)
    inside_low, inside_high = np.maximum(low, 0), np.minimum(high, size)
    inside = inside_high - inside_low
    extra = margin * inside.max(-1, keepdims=True) - rounding
    start, stop = np.maximum(np.floor(inside_low - extra), 0), np.minimum(np.ceil(inside_high + extra), size)
    # A detector's box may overhang a little. One that is mostly outside was drawn on another image.
    is_inside = (low < high) & (2 * inside >= high - low)
    is_thick = (start < stop) & (MAX_ASPECT_RATIO * (stop - start) >= (stop - start).max(-1, keepdims=True))
    return KeptPart(start, stop, is_inside, is_thick)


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
        return Box(*scaled_to_pixels(np.array(parse_box(roi)), np.array(size)).tolist())
    mask = fitting_mask(roi, size, max_pixels)
    marked = mask.getbbox()
    return marked and _scaled(Box(*marked), size[0] / mask.width, size[1] / mask.height)


def _scaled(box: Box, across: float, down: float) -> Box:
    return Box(box.left * across, box.top * down, box.right * across, box.bottom * down)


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
