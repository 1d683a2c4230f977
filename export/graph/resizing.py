"""`Preprocessing` in a graph, which gives Pillow's very pixels.

ONNX's own Resize has only two of Pillow's filters, rounds otherwise, and antialiases in few runtimes. So the
filter's weights are computed here from the image's shape, and applied in 22-bit fixed point, to the width
and then to the height, as `Preprocessing` has Pillow do. Only what the crop keeps is computed.
"""

from collections.abc import Callable

import numpy as np

from export.graph.composing import loop
from export.graph.symbols import op, shape_of, symbol
from gcbm_serve.images.preprocessing import Interpolation, Preprocessing, sides
from gcbm_serve.records.contract import Array

_UNIT = 2**22
_HAMMING_LEVEL, _HAMMING_SWING = float(np.float32(0.54)), float(np.float32(0.46))  # Rounded as in Pillow.


def _sinc(x: Array) -> Array:
    return np.where(np.abs(x) > 0, np.sin(x * np.pi) / (x * np.pi), 1)


def _hamming(x: Array) -> Array:
    cosine = np.sin(x * np.pi + np.pi / 2)  # ONNX Runtime has no Cos of doubles.
    return _sinc(x) * (_HAMMING_LEVEL + _HAMMING_SWING * cosine)


def _cubic(x: Array) -> Array:
    """Keys's, with a = -0.5."""
    x = np.minimum(np.abs(x), 2)
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)


_FILTERS: dict[Interpolation, tuple[float, Callable[[Array], Array]]] = {
    "box": (0.5, lambda x: ((x > -0.5) & (x <= 0.5)).astype(np.float64)),
    "bilinear": (1, lambda x: np.maximum(1 - np.abs(x), 0)),
    "hamming": (1, _hamming),
    "bicubic": (2, _cubic),
    "lanczos": (3, lambda x: _sinc(x) * _sinc(x / 3)),
}
"""Each filter's support, and its response within that."""


def resized(images: Array, how: Preprocessing) -> Array:
    """`[B, H, W, 3]` to `pixels`."""
    lengths, (width, height) = _new_lengths(images, how), sides(how.size)
    # Each pass works along the first axis, where a line is one block of memory.
    columns = _resampled(images.transpose(2, 0, 1, 3), lengths[0], width, how)
    rows = _resampled(columns.transpose(2, 1, 0, 3), lengths[1], height, how)
    return rows.transpose(1, 0, 2, 3)


def _new_lengths(images: Array, how: Preprocessing) -> Array:
    """The width and the height, as `Preprocessing.placement` has them."""
    wanted, shape = np.array(sides(how.resize)), shape_of(images)
    if how.mode == "squash":
        return symbol(wanted)
    in_proportion = shape[[2, 1]] * wanted[::-1] // shape[[1, 2]]
    return np.maximum((np.minimum if how.mode == "pad" else np.maximum)(in_proportion, wanted), 1)


def _resampled(lines: Array, length: Array, size: int, how: Preprocessing) -> Array:
    """`[N, ...]` to `[size, ...]`: the middle of the lines at their new `length`, or all, padded."""
    wanted = np.arange(size) + ((length - size) / 2).astype(np.int64)
    kept = np.minimum(np.maximum(wanted, 0), length - 1)
    count = shape_of(lines)[0]
    if how.interpolation == "nearest":
        # Pillow adds up its steps, and so rounds otherwise than a product would.
        steps = np.where(op("Range", 0, length, 1) == 0, 0.5, 1) * (count / length)
        result = lines[op("CumSum", steps, 0).astype(np.int64)[kept]]
    else:
        result = _filtered(lines, *_taps(kept, count, count / length, *_FILTERS[how.interpolation]))
    return np.where((wanted == kept)[:, None, None, None], result, np.array(how.fill, np.uint8))


def _taps(
    kept: Array, count: Array, scale: Array, support: float, response: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """The source lines `[taps, size]` of each new line, and their weights, which sum to `_UNIT`."""
    centres, widening = (kept + 0.5) * scale, np.maximum(scale, 1)
    start = np.maximum((centres - support * widening + 0.5).astype(np.int64), 0)
    stop = np.minimum((centres + support * widening + 0.5).astype(np.int64), count)
    sources = start + op("Range", 0, (stop - start).max(), 1)[:, None]
    inside = sources < stop
    raw = np.where(inside, response((sources - centres + 0.5) * (1 / widening)), 0)
    weights = raw / raw.sum(0, keepdims=True) * _UNIT
    return np.where(inside, sources, start), (weights + np.sign(weights) * 0.5).astype(np.int32)


def _filtered(lines: Array, sources: Array, weights: Array) -> Array:
    """One tap at a time, so that a large image takes little memory."""

    def add_tap(at: Array, sums: Array) -> Array:
        return sums + lines[sources[at]].astype(np.int32) * weights[at][:, None, None, None]

    sums = loop(shape_of(sources)[0], add_tap, np.full((1, 1, 1, 1), _UNIT // 2, np.int32))
    return op("Clip", sums // _UNIT, np.int32(0), np.int32(255)).astype(np.uint8)
