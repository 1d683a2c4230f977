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

from gcbm_serve.errors import ImageError, SettingsError, quoted
from gcbm_serve.images.decoding import MAX_ASPECT_RATIO, MAX_PIXELS, ImageSource, decode_mask, image_size
from gcbm_serve.records.boxes import BOX_FORMATS, CHOICE_OF_FORMAT, BoxFormat
from gcbm_serve.records.boxes import Box as Box
from gcbm_serve.records.contract import Array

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
_MOST_OF_THE_RIM = 0.75  # A region that fills three of an image's sides is still one.
WHOLE = Box(0, 0, 1, 1)
NO_ROI = f"This model was trained on regions, so it needs a roi. To ask about the whole image, give {WHOLE}."


def parse_box(given: Any, box_format: BoxFormat = "xyxy") -> Box:
    """From four numbers, or text such as `10,20,110,90`. It never opens a file."""
    numbers, meaning = listed_numbers(given), BOX_FORMATS[box_format]
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise ImageError(f"The roi {quoted(given)} is not four numbers: {meaning}.")
    box = Box(*numbers) if tuple(numbers) == WHOLE else Box.of(numbers, box_format)
    if box.left >= box.right or box.top >= box.bottom:
        raise ImageError(f"The roi {Box(*numbers)} is empty, if its numbers are {meaning}.")
    return box


def with_edges(roi: Any, box_format: BoxFormat | None) -> Any:
    """A box in that format as a `Box`. Any other `Roi` stays as it is."""
    if box_format not in (None, *BOX_FORMATS):
        raise SettingsError(f"box_format can't be {quoted(box_format)}: {CHOICE_OF_FORMAT}.")
    return parse_box(roi, box_format) if box_format and is_box(roi) else roi


def is_box(roi: object) -> bool:
    """Whether it is a list of numbers, and so neither a mask nor a list of several regions."""
    return bool(listed_numbers(roi))


def in_fractions(box: Box, size: tuple[int, int]) -> Box:
    """Of the sides of an upright image of this size."""
    return box if max(box) <= 1 else Box(*np.divide(box, size * 2).clip(0, 1).round(6).tolist())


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
    """The mask of an upright image of this size. A copy of another size will do, if it is not stretched."""

    def fits(width: int, height: int) -> bool:
        return abs(size[0] * height / (size[1] * width) - 1) <= 1 / min(width, height, *size)

    sides = image_size(source, max_pixels)
    mask = decode_mask(source, max_pixels) if fits(*sides) or fits(*sides[::-1]) else None
    if mask is None or not fits(*mask.size):
        width, height = mask.size if mask else sides
        raise ImageError(
            f"The mask is {width} x {height}, which doesn't fit an image of {size[0]} x {size[1]}."
        )
    marked = np.asarray(mask)
    if np.concatenate([marked[[0, -1]].ravel(), marked[:, [0, -1]].ravel()]).mean() > _MOST_OF_THE_RIM:
        raise ImageError(
            "The mask marks nearly all of the image's rim, so please check whether it is inverted, or gives "
            f"the background a number. Save it with only the region above 0. The whole image is {WHOLE}."
        )
    return mask


def outline_of(roi: Any, size: tuple[int, int], max_pixels: int) -> Image.Image | None:
    """The mask of an upright image of this size. None if the region is all of that."""
    if _is_mask(roi):
        mask = fitting_mask(roi, size, max_pixels)
        return mask.convert("L") if mask.getbbox() else None
    if roi is not None and parse_box(roi) != WHOLE:
        raise ImageError("This model reads the region's outline, so its roi must be a mask, and not a box.")
    return None


def _is_mask(roi: Any) -> bool:
    return isinstance(roi, str | os.PathLike | bytes | Image.Image | np.ndarray) and not is_box(roi)


def _in_pixels(roi: Any, size: tuple[int, int], max_pixels: int) -> Box | None:
    if not _is_mask(roi):
        return Box(*scaled_to_pixels(np.array(parse_box(roi)), np.array(size)).tolist())
    mask = fitting_mask(roi, size, max_pixels)
    marked = mask.getbbox()
    return marked and _scaled(Box(*marked), size[0] / mask.width, size[1] / mask.height)


def _scaled(box: Box, across: float, down: float) -> Box:
    return Box(box.left * across, box.top * down, box.right * across, box.bottom * down)


def listed_numbers(given: Any) -> list[float]:
    """Those of a list, or of text such as `[1, 2]`. None at all if it holds anything else."""
    if isinstance(given, str):
        given = re.split(r"\s*[,;\s]\s*", given.strip("[]() \t"))
    elif (not isinstance(given, list | tuple) and getattr(given, "ndim", None) != 1) or any(
        isinstance(one, str | bytes | bool) or getattr(one, "ndim", 0) for one in given
    ):
        return []
    with suppress(TypeError, ValueError, OverflowError):
        return [float(one) for one in given]
    return []
