"""int8, as Q/DQ nodes around the backbone's weighted layers. No one form suits both CPUs and TensorRT.

The first convolution, depthwise ones and layers that see a ViT's class token alone stay fp32. TensorRT's form
computes attention in fp16. Scales are fixed, so no answer depends on its batch.
"""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from export.graph.composing import copy_node, rewritten, serialized
from export.graph.parts import backbone_of
from export.graph.symbols import op, symbol
from gcbm_serve.backends.onnx_runtime import cpu_session
from gcbm_serve.errors import ExportError
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import PIXELS, Array, Floats
from gcbm_serve.system.terminal import tracked

_FEWEST_CHANNELS = 8  # Leaves out the first convolution and depthwise ones, which lose most and gain least.
_TINY = 1e-8
_MIGRATION = 0.5  # SmoothQuant's alpha (Xiao et al., 2023), at the paper's default.


class Range(NamedTuple):
    """A tensor's extremes: for each channel where it enters a matrix product, otherwise overall."""

    low: Floats
    high: Floats


class Form(NamedTuple):
    symmetric: bool
    """Activations are int8 around 0, not uint8 across their range."""
    largest_weight: int
    whole_convolutions: bool
    """A convolution's bias and result are integers too."""


# ONNX Runtime fuses this into integer kernels. Without VNNI, x86 adds pairs of products in 16 bits, which
# weights past 64 would saturate.
FOR_CPU = Form(symmetric=False, largest_weight=64, whole_convolutions=True)
# TensorRT takes no zero point but 0, and no integer bias.
FOR_TENSORRT = Form(symmetric=True, largest_weight=127, whole_convolutions=False)


def measure_ranges(encoder: ir.Graph, pixels: Pixels) -> dict[ir.Value, Range]:
    """The range, over `pixels`, of each layer's input and of each convolution's result."""
    channels, ranges = dict[ir.Value, int](), dict[ir.Value, Range]()
    for layer in _weighted_layers(encoder):
        if layer.op_type == "Conv":
            channels |= {layer.inputs[0]: 1, _result_of(layer): 1}
        else:
            channels.setdefault(layer.inputs[0], layer.inputs[1].shape[0])
    if not channels:
        raise ExportError("This encoder has no layer that int8 applies to. Export it as fp16 or fp32.")
    session = cpu_session(serialized(ir.convenience.extract(encoder, [PIXELS], list(channels))))
    for image in tracked("Calibrating", pixels):
        for value, found in zip(channels, session.run(None, {PIXELS: image[None]}), strict=True):
            rows = found.reshape(-1, channels[value])
            low, high = ranges.get(value, (0, 0))  # Zero must be exact, for padding and ReLU.
            ranges[value] = Range(np.minimum(low, rows.min(0)), np.maximum(high, rows.max(0)))
    return ranges


def to_int8(encoder: ir.Graph, ranges: dict[ir.Value, Range], form: Form) -> ir.Graph:
    layers = _weighted_layers(encoder)
    rounded = {_result_of(layer) for layer in layers if layer.op_type == "Conv" and form.whole_convolutions}

    def rewrite(node: Any, inputs: list[Array]) -> list[Array]:
        if node in layers:
            weights = [value.const_value.numpy() for value in node.inputs[1:]]
            operands = _convolution_operands if node.op_type == "Conv" else _product_operands
            inputs = operands(inputs[0], ranges[node.inputs[0]], form, *weights)
        results = copy_node(node, inputs)
        return (
            [_rounded(results[0], ranges[node.outputs[0]], form)] if node.outputs[0] in rounded else results
        )

    return rewritten(encoder, rewrite)


def _weighted_layers(encoder: ir.Graph) -> list[Any]:
    """The backbone's matrix products and convolutions that have constant weights."""

    def suits_int8(node: Any) -> bool:
        source, *weights = node.inputs
        if source.is_initializer() or not all(weight and weight.is_initializer() for weight in weights):
            return False
        shape = weights[0].shape
        return bool(shape[1] >= _FEWEST_CHANNELS if node.op_type == "Conv" else len(shape) == 2)

    backbone = backbone_of(encoder)
    layers = (node for node in encoder if node.name in backbone and node.op_type in ("Conv", "MatMul"))
    return list(filter(suits_int8, layers))


def _result_of(convolution: ir.Node) -> ir.Value:
    """After the ReLU that alone reads it, if there is one."""
    readers = convolution.successors()
    return (readers[0] if [reader.op_type for reader in readers] == ["Relu"] else convolution).outputs[0]


def _product_operands(source: Array, extent: Range, form: Form, weight: Floats) -> list[Array]:
    """`weight` is `[I, O]`. Each output channel has a step of its own."""
    factors = _smoothing(extent, weight)
    weight, extent = weight / factors[:, None], Range(extent.low * factors, extent.high * factors)
    steps = np.maximum(np.abs(weight).max(0), _TINY) / form.largest_weight
    return [_rounded(source * factors, extent, form), _stored(weight / steps, steps, 1, np.int8)]


def _convolution_operands(
    source: Array, extent: Range, form: Form, weight: Floats, *biases: Floats
) -> list[Array]:
    """`weight` is `[O, I, ...]`, and there is one bias or none."""
    largest = np.abs(weight).max(tuple(range(1, weight.ndim)), keepdims=True)
    steps = np.maximum(largest, _TINY) / form.largest_weight
    stored = _stored(_keeping_sums(weight / steps, form.largest_weight), steps.ravel(), 0, np.int8)
    if form.whole_convolutions:
        steps = _grid(extent, form)[0] * steps.ravel()
        biases = tuple(_stored(bias / steps, steps, 0, np.int32) for bias in biases)
    return [_rounded(source, extent, form), stored, *map(symbol, biases)]


def _smoothing(extent: Range, weight: Floats) -> Floats:
    """SmoothQuant's 1 / s, `[I]` for a weight `[I, O]`: s = max|X|^alpha / max|W|^(1 - alpha).

    A transformer's few huge channels would leave the others a step or two. This moves part of their size
    into the weights, and the product stays the same.
    """
    inputs = np.maximum(np.maximum(-extent.low, extent.high), _TINY)
    weights = np.maximum(np.abs(weight).max(1), _TINY)
    factors: Floats = weights ** (1 - _MIGRATION) / inputs**_MIGRATION
    return factors


def _keeping_sums(kernels: Floats, largest: int) -> Floats:
    """`[O, I, H, W]`, rounded so that each kernel keeps its sum (SQuant, Guo et al. 2022).

    Neighbouring positions hold nearly the same value, so errors that don't cancel within a kernel add up.
    """
    flat = kernels.reshape(*kernels.shape[:2], -1)
    lower = np.floor(flat)
    ranks = (lower - flat).argsort(-1).argsort(-1)  # From the nearest to the next whole number.
    raised = ranks < (flat - lower).sum(-1, keepdims=True).round()
    return np.asarray((lower + raised).clip(-largest, largest).reshape(kernels.shape))


def _grid(extent: Range, form: Form) -> tuple[np.float32, np.integer[Any]]:
    """An activation's step, and the integer that stands for 0."""
    low, high = float(extent.low.min()), float(extent.high.max())
    step = max(max(-low, high) / 127 if form.symmetric else (high - low) / 255, _TINY)
    return np.float32(step), np.int8(0) if form.symmetric else np.uint8(round(-low / step))


def _rounded(source: Array, extent: Range, form: Form) -> Array:
    step, zero = map(symbol, _grid(extent, form))
    integers = op("QuantizeLinear", source, step, zero, dtype=zero.dtype)
    return op("DequantizeLinear", integers, step, zero, dtype=np.float32)


def _stored(counts: Floats, steps: Floats, axis: int, dtype: type[np.signedinteger]) -> Array:
    """The tensor `counts * steps`, which the file holds as integers."""
    limit = np.iinfo(dtype).max
    integers = counts.astype(float).round().clip(-limit, limit).astype(dtype)
    return op("DequantizeLinear", integers, steps, np.zeros(len(steps), dtype), axis=axis, dtype=np.float32)
