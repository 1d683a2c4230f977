"""`Preprocessing` as ONNX nodes that give Pillow's very pixels.

ONNX's own Resize has only two of Pillow's filters, rounds otherwise, and antialiases in few runtimes. So the
filter's weights are computed here from the image's shape, and applied in 22-bit fixed point, to the width
and then to the height, as `Preprocessing` has Pillow do. Only what the crop keeps is computed.
"""

import math

import numpy as np
import onnx

from export.graph.rewriting import attach, parse
from gcbm_serve.images.preprocessing import Interpolation, Preprocessing, sides
from gcbm_serve.records.contract import IMAGE, PIXELS

_SIZES = """
sizes (uint8[B, H, W, 3] image) => (int64 height, int64 width) {
    sides = Shape <start = 1, end = 3> (image)
    other_sides = Gather (sides, swapped)
    other_resize = Gather (resize, swapped)
    stretched = Mul (sides, other_resize)
    in_proportion = Div (stretched, other_sides)
    covering = Max (in_proportion, resize)
    within = Min (in_proportion, resize)
    unsquashed = Where (pad, within, covering)
    rounded = Where (squash, resize, unsquashed)
    resized = Max (rounded, second)
    height = Gather (resized, first)
    width = Gather (resized, second)
}"""

_SWAP = "swap (source) => (result) { result = Transpose <perm = [1, 0, 2, 3]> (source) }"

# Both ways to resample work along the first axis, where a line is one block of memory.
_AXIS = """
axis (uint8[A, B, C, 3] source, int64 resized) => (uint8[D, E, F, 3] result) {{
    lines = Transpose <perm = [2, 1, 0, 3]> (source)
    shape = Shape (lines)
    count = Gather (shape, first)
    length = Cast <to = 11> (count)
    new_length = Cast <to = 11> (resized)
    scale = Div (length, new_length)
    margins = Sub (resized, size)
    margin = Div (margins, both)
    wanted = Add (crop, margin)
    last = Sub (resized, second)
    kept = Clip (wanted, first, last)
    {resample}
    is_image = Equal (wanted, kept)
    shown = Unsqueeze (is_image, other_axes)
    result = Where (shown, resampled, fill)
}}"""

_NEAREST = """
    every = Range (first, resized, second)
    is_first = Equal (every, first)
    half_step = Mul (scale, half)
    steps = Where (is_first, half_step, scale)
    centres = CumSum (steps, first)
    nearest = Cast <to = 7> (centres)
    chosen = Gather (nearest, kept)
    resampled = Gather (lines, chosen)
"""

_FILTERED = """
    widening = Max (scale, one)
    reach = Mul (support, widening)
    positions = Cast <to = 11> (kept)
    middles = Add (positions, half)
    centres = Mul (middles, scale)

    # The source lines [taps, size] that each new line draws on.
    low = Sub (centres, reach)
    low_edge = Add (low, half)
    low_line = Cast <to = 7> (low_edge)
    start = Max (low_line, first)
    high = Add (centres, reach)
    high_edge = Add (high, half)
    high_line = Cast <to = 7> (high_edge)
    stop = Min (high_line, count)
    spans = Sub (stop, start)
    taps = ReduceMax <keepdims = 0> (spans)
    offsets = Range (first, taps, second)
    column = Unsqueeze (offsets, second_axis)
    places = Add (start, column)
    inside = Less (places, stop)
    sources = Where (inside, places, start)

    # Their weights, which sum to 1.
    edges = Cast <to = 11> (places)
    from_centre = Sub (edges, centres)
    apart = Add (from_centre, half)
    narrowing = Div (one, widening)
    x = Mul (apart, narrowing)
    distance = Abs (x)
    {kernel}
    raw = Where (inside, response, zero)
    total = ReduceSum (raw, first_axis)
    shares = Div (raw, total)
    scaled = Mul (shares, unit)
    signs = Sign (scaled)
    nudge = Mul (signs, half)
    nudged = Add (scaled, nudge)
    fixed = Cast <to = 6> (nudged)
    weights = Unsqueeze (fixed, line_axes)

    # One tap at a time, so that a large image takes little memory.
    sums = Loop (taps, "", rounding) <body = tap (int64 at, bool go, before) => (bool on, after) {{
        on = Identity (go)
        which = Gather (sources, at)
        weight = Gather (weights, at)
        taken = Gather (lines, which)
        values = Cast <to = 6> (taken)
        weighted = Mul (values, weight)
        after = Add (before, weighted)
    }}>
    levels = Div (sums, whole)
    clipped = Clip (levels, black, white)
    resampled = Cast <to = 2> (clipped)
"""

_SINC = """
    angle = Mul (x, pi)
    sine = Sin (angle)
    ratio = Div (sine, angle)
    off_centre = Greater (distance, zero)
    sinc = Where (off_centre, ratio, one)
"""

# Each filter's support, and its `response` within that.
_FILTERS: dict[Interpolation, tuple[float, str]] = {
    "box": (
        0.5,
        """
        edge = Neg (half)
        past_left = Greater (x, edge)
        before_right = LessOrEqual (x, half)
        within = And (past_left, before_right)
        response = Cast <to = 11> (within)
        """,
    ),
    "bilinear": (1, "slope = Sub (one, distance)  response = Max (slope, zero)"),
    "hamming": (
        1,
        f"""{_SINC}
        quarter_turn = Mul (pi, half)
        turned = Add (angle, quarter_turn)
        cosine = Sin (turned)
        swing = Mul (cosine, hamming_swing)
        window = Add (hamming_level, swing)
        response = Mul (sinc, window)
        """,
    ),
    "bicubic": (
        2,
        """
        bounded = Min (distance, support)
        is_near = Less (bounded, one)
        each = Unsqueeze (bounded, third_axis)
        near = Unsqueeze (is_near, third_axis)
        coefficients = Where (near, near_cubic, far_cubic)
        powers = Pow (each, exponents)
        terms = Mul (coefficients, powers)
        response = ReduceSum <keepdims = 0> (terms, third_axis)
        """,
    ),
    "lanczos": (
        3,
        f"""{_SINC}
        wide_angle = Div (angle, support)
        wide_sine = Sin (wide_angle)
        wide_ratio = Div (wide_sine, wide_angle)
        window = Where (off_centre, wide_ratio, one)
        response = Mul (sinc, window)
        """,
    ),
}

_CONSTANTS = {
    **{"zero": 0.0, "half": 0.5, "one": 1.0, "pi": math.pi, "first": 0, "second": 1, "both": 2},
    **{"first_axis": [0], "second_axis": [1], "third_axis": [2], "line_axes": [2, 3, 4]},
    "other_axes": [1, 2, 3],
    **{"unit": 2.0**22, "whole": np.int32(2**22), "rounding": np.full((1, 1, 1, 1), 2**21, np.int32)},
    **{"black": np.int32(0), "white": np.int32(255)},
    # Keys's cubic with a = -0.5.
    **{"near_cubic": [1, 0, -2.5, 1.5], "far_cubic": [2, -4, 2.5, -0.5], "exponents": [0.0, 1, 2, 3]},
    **{"hamming_level": float(np.float32(0.54)), "hamming_swing": float(np.float32(0.46))},
}


def add_resizing(
    graph: onnx.GraphProto, preprocessing: Preprocessing, image: str = IMAGE, pixels: str = PIXELS
) -> None:
    """Add the nodes from `image` `[B, H, W, 3]` to `pixels`."""
    modes = {mode: preprocessing.mode == mode for mode in ("squash", "pad")}
    resize = np.array(sides(preprocessing.resize)[::-1])
    sizes = parse(_SIZES, resize=resize, **modes, first=0, second=1, swapped=[1, 0])
    across, down = (_axis(preprocessing, size) for size in sides(preprocessing.size))
    attach(graph, sizes, "sizes", image=image)
    attach(graph, parse(_SWAP), "rows_first", source=image, result="rows")
    attach(graph, across, "across", source="rows", resized="width", result="columns")
    attach(graph, down, "down", source="columns", resized="height", result="square")
    attach(graph, parse(_SWAP), "images_first", source="square", result=pixels)


def _axis(preprocessing: Preprocessing, size: int) -> onnx.GraphProto:
    """From `[other, B, length, 3]` to `[size, B, other, 3]`."""
    constants = _CONSTANTS | {"size": size, "crop": np.arange(size)}
    constants["fill"] = np.array(preprocessing.fill, np.uint8)
    if preprocessing.interpolation == "nearest":
        return parse(_AXIS.format(resample=_NEAREST), **constants)
    support, kernel = _FILTERS[preprocessing.interpolation]
    return parse(_AXIS.format(resample=_FILTERED.format(kernel=kernel)), support=float(support), **constants)
