"""From decoded images to `pixels`, through their regions if the model was trained on those."""

import numpy as np
import onnx_ir as ir

from export.graph.composing import BATCH, Tensors, compose, declare, for_each_row, loop
from export.graph.resizing import resized
from export.graph.symbols import op, shape_of
from gcbm_serve.errors import ExportError
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.images.regions import kept_part, scaled_to_pixels
from gcbm_serve.records.contract import IMAGE, PIXELS, ROI, Array

_BAD_BOX = "A roi is empty, too thin, or mostly outside the image"
"""A graph can't raise. It makes a node of this name fail, and ONNX Runtime's error quotes that."""


def framing_graph(how: Preprocessing) -> ir.Graph:
    """Its inputs are `image`, and `roi` if the model needs one."""
    if how.outline:
        raise ExportError(
            "This model reads a mask's outline, and these graphs take only a box. Serve its bundle."
        )

    def frame(image: Array, roi: Array = None) -> Tensors:
        return {PIXELS: resized(image, how) if roi is None else _regions(image, roi, how)}

    inputs = [declare(IMAGE, np.uint8, [BATCH, "image_height", "image_width", 3])]
    if how.needs_roi:
        inputs.append(declare(ROI, np.float32, ["roi_rows", 4]))
    return compose(frame, inputs, [declare(PIXELS, np.uint8, [BATCH, *how.shape])])


def _regions(images: Array, roi: Array, how: Preprocessing) -> Array:
    """Regions differ in size, so each is resized by itself."""
    starts, stops = _kept_corners(images, roi, how.roi_margin or 0)

    def one_region(at: Array) -> Array:
        return resized(op("Slice", images[at.reshape(1)], starts[at], stops[at], [2, 1]), how)

    return loop(shape_of(images)[0], one_region).reshape(-1, *how.shape)


def _kept_corners(images: Array, roi: Array, margin: float) -> tuple[Array, Array]:
    """Where the part of each image that is read starts and stops, `[B, 2]` each, as x and y."""
    size = shape_of(images)[[2, 1]].astype(np.float64)
    boxes = scaled_to_pixels(for_each_row(roi, images, 4).astype(np.float64), size)
    # An edge in float32 can pass a pixel's border by its rounding, where the number as written doesn't.
    rounding = size.max() * (float(np.finfo(np.float32).eps) * (1 + margin))
    kept = kept_part(boxes, size, margin, rounding)
    is_bad = ~(kept.is_inside & kept.is_thick)
    zero = op("Gather", [0], is_bad.astype(np.int64))
    zero.value.producer().name = _BAD_BOX
    return kept.start.astype(np.int64) + zero, kept.stop.astype(np.int64)
