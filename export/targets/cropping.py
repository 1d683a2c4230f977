"""`pixel_box` as ONNX nodes: the part of each image that a model trained on regions reads."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from export.graph.rewriting import attach, parse
from export.targets.resizing import add_resizing
from gcbm_serve.images.decoding import MAX_ASPECT_RATIO
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.records.contract import IMAGE, ROI

_BAD_BOX = "A roi is empty, too thin, or mostly outside the image"
"""A graph can't raise. It makes a node of this name fail, and ONNX Runtime's error quotes that."""

# A corner is x and y. Each test is one that NaN fails.
_BOXES = """
boxes (image, roi) => (images, starts, stops) {
    shape = Shape (image)
    images = Gather (shape, first)
    whole_size = Gather (shape, width_height)
    size = Cast <to = 11> (whole_size)
    rows = Shape <end = 1> (image)
    wanted = Concat <axis = 0> (rows, four)
    repeated = Expand (roi, wanted)
    each = Reshape (repeated, wanted)
    given = Cast <to = 11> (each)
    largest = ReduceMax (given, across)
    is_fraction = LessOrEqual (largest, one)
    unit = Where (is_fraction, size, one)
    given_low, given_high = Split <axis = 1, num_outputs = 2> (given)
    low = Mul (given_low, unit)
    high = Mul (given_high, unit)
    sides = Sub (high, low)

    inside_low = Max (low, zero)
    inside_high = Min (high, size)
    inside = Sub (inside_high, inside_low)
    longer = ReduceMax (inside, across)
    exact_extra = Mul (longer, margin)
    longest = ReduceMax (size)
    slack = Mul (longest, rounding)
    extra = Sub (exact_extra, slack)
    widened_low = Sub (inside_low, extra)
    widened_high = Add (inside_high, extra)
    floor = Floor (widened_low)
    ceiling = Ceil (widened_high)
    kept_low = Max (floor, zero)
    kept_high = Min (ceiling, size)

    kept = Sub (kept_high, kept_low)
    kept_longer = ReduceMax (kept, across)
    thinnest = Div (kept_longer, aspect_ratio)
    is_thick = GreaterOrEqual (kept, thinnest)
    is_filled = Greater (sides, zero)
    twice = Add (inside, inside)
    is_inside = GreaterOrEqual (twice, sides)
    is_box = And (is_filled, is_thick)
    is_sound = And (is_box, is_inside)
    is_bad = Not (is_sound)
    past_the_end = Cast <to = 7> (is_bad)
    nothing = Gather (only_zero, past_the_end)
    checked_low = Add (kept_low, nothing)
    starts = Cast <to = 7> (checked_low)
    stops = Cast <to = 7> (kept_high)
}"""

_CUT = """
cut (all, starts, stops, at) => (part) {
    row = Reshape (at, one_row)
    whole = Gather (all, row)
    start = Gather (starts, at)
    stop = Gather (stops, at)
    part = Slice (whole, start, stop, width_height)
}"""


def add_framing(graph: onnx.GraphProto, preprocessing: Preprocessing) -> None:
    """Add the input `image`, `roi` if the model needs one, and the nodes from those to `pixels`."""
    image = helper.make_tensor_value_info(
        IMAGE, TensorProto.UINT8, ["batch", "image_height", "image_width", 3]
    )
    graph.input.insert(0, image)
    if preprocessing.roi_margin is None:
        add_resizing(graph, preprocessing)
        return
    graph.input.append(helper.make_tensor_value_info(ROI, TensorProto.FLOAT, ["roi_rows", 4]))
    attach(graph, _boxes(preprocessing.roi_margin), "boxes")
    # Regions differ in size, so each is resized by itself.
    graph.node.append(helper.make_node("Loop", ["images", ""], ["regions"], body=_one_region(preprocessing)))
    attach(
        graph, parse("join (regions) => (pixels) { pixels = Squeeze (regions, axis) }", axis=[1]), "regions"
    )


def _boxes(margin: float) -> onnx.GraphProto:
    """An edge in float32 can pass a pixel's border by its `rounding`, where the number as written doesn't."""
    numbers = {"zero": 0.0, "one": 1.0, "only_zero": [0.0], "first": 0, "four": [4], "across": [1]}
    rounding = np.finfo(np.float32).eps * np.float64(1 + margin)
    limits = {"margin": float(margin), "rounding": rounding, "aspect_ratio": float(MAX_ASPECT_RATIO)}
    boxes = parse(_BOXES, **numbers, **limits, width_height=[2, 1])
    next(node for node in boxes.node if "past_the_end" in node.input).name = _BAD_BOX
    return boxes


def _one_region(preprocessing: Preprocessing) -> onnx.GraphProto:
    """The body of the loop."""
    at, go, on = (
        helper.make_tensor_value_info(name, kind, [])
        for name, kind in (("at", TensorProto.INT64), ("go", TensorProto.BOOL), ("on", TensorProto.BOOL))
    )
    resized = helper.make_tensor_value_info("resized", TensorProto.UINT8, [1, *preprocessing.shape])
    body = helper.make_graph(
        [helper.make_node("Identity", ["go"], ["on"])], "region", [at, go], [on, resized]
    )
    attach(body, parse(_CUT, one_row=[1], width_height=[2, 1]), "cut", all=IMAGE)
    add_resizing(body, preprocessing, "part", "resized")
    return body
