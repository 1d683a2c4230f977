"""int8, as Q/DQ nodes around the backbone's weighted layers. No one form suits both CPUs and TensorRT.

The first convolution, depthwise ones and layers that see a ViT's class token alone stay fp32. TensorRT's form
computes attention in fp16. Scales are fixed, so no answer depends on its batch.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from export.graph.rewriting import Rewrite
from gcbm_serve.backends.onnx_runtime import cpu_session
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import PIXELS, Floats
from gcbm_serve.system.terminal import tracked

_FEWEST_CHANNELS = 8  # Leaves out the first convolution and depthwise ones, which lose most and gain least.
_TINY = 1e-8
_MIGRATION = 0.5  # SmoothQuant's alpha (Xiao et al., 2023), at the paper's default.


class Layer(NamedTuple):
    """A matrix product or a convolution of the backbone, with constant weights."""

    node: onnx.NodeProto
    last: onnx.NodeProto
    """The ReLU that alone reads its result, if there is one. Otherwise `node` again."""

    @property
    def is_convolution(self) -> bool:
        return self.node.op_type == "Conv"


class Range(NamedTuple):
    """A tensor's extremes: for each channel where it enters a matrix product, otherwise overall."""

    low: Floats
    high: Floats


def weighted_layers(rewrite: Rewrite) -> list[Layer]:
    layers = []
    for node in rewrite.nodes:
        if node.name not in rewrite.backbone or node.op_type not in ("Conv", "MatMul"):
            continue
        if node.input[0] in rewrite.weights or not all(name in rewrite.weights for name in node.input[1:]):
            continue
        shape = rewrite.weights[node.input[1]].dims
        if node.op_type == "MatMul" and len(shape) == 2:
            layers.append(Layer(node, node))
        elif node.op_type == "Conv" and shape[1] >= _FEWEST_CHANNELS:
            readers = [other for other in rewrite.nodes if node.output[0] in other.input]
            layers.append(Layer(node, readers[0] if [r.op_type for r in readers] == ["Relu"] else node))
    return layers


def measure_ranges(model: onnx.ModelProto, pixels: Pixels) -> dict[str, Range]:
    """The range, over `pixels`, of each layer's input and of each convolution's result."""
    rewrite = Rewrite(model)
    layers = weighted_layers(rewrite)
    channels = {layer.node.input[0]: rewrite.weights[layer.node.input[1]].dims[0] for layer in layers}
    for layer in layers:
        if layer.is_convolution:
            channels |= {layer.node.input[0]: 1, layer.last.output[0]: 1}
    probe = rewrite.model
    probe.graph.output.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in channels
    )
    session, ranges = cpu_session(probe.SerializeToString()), dict[str, Range]()
    for image in tracked("Calibrating", pixels):
        for name, values in zip(channels, session.run(list(channels), {PIXELS: image[None]}), strict=False):
            rows = values.reshape(-1, channels[name])
            low, high = ranges.get(name, (0, 0))  # Zero must be exact, for padding and ReLU.
            ranges[name] = Range(np.minimum(low, rows.min(0)), np.maximum(high, rows.max(0)))
    return ranges


@dataclass(frozen=True)
class Form:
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


def to_int8(model: onnx.ModelProto, ranges: dict[str, Range], form: Form) -> onnx.ModelProto:
    rewrite = Rewrite(model)
    layers = {layer.node.name: layer for layer in weighted_layers(rewrite)}
    rounded_results = {
        layer.last.name for layer in layers.values() if layer.is_convolution and form.whole_convolutions
    }
    for node in rewrite.nodes:
        if node.name in layers:
            _quantise_operands(rewrite, layers[node.name], ranges[node.input[0]], form)
        rewrite.keep(node)
        if node.name in rounded_results:
            result, node.output[0] = node.output[0], f"{node.name}/exact"
            _round(rewrite, node.output[0], result, ranges[result], form)
    return rewrite.finished()


def _quantise_operands(rewrite: Rewrite, layer: Layer, extent: Range, form: Form) -> None:
    node, name = layer.node, layer.node.name
    source, weight = node.input[0], rewrite.weight(node.input[1])
    if not layer.is_convolution:
        factors = _smoothing(extent, weight)
        weight, extent = weight / factors[:, None], Range(extent.low * factors, extent.high * factors)
        source = rewrite.add_node(
            "Mul", [source, rewrite.add_weight(f"{name}/smoothing", factors)], f"{name}/smoothed"
        )
    node.input[0] = f"{name}/input"
    input_step = _round(rewrite, source, node.input[0], extent, form)

    axis = 0 if layer.is_convolution else 1  # Each output channel has a step of its own.
    others = tuple(other for other in range(weight.ndim) if other != axis)
    steps = np.maximum(np.abs(weight).max(others, keepdims=True), _TINY) / form.largest_weight
    counts = _keeping_sums(weight / steps, form.largest_weight) if layer.is_convolution else weight / steps
    node.input[1] = _stored(rewrite, f"{name}/weight", counts, steps.ravel(), axis, np.int8)
    if form.whole_convolutions and len(node.input) > 2:
        bias, steps = rewrite.weight(node.input[2]), input_step * steps.ravel()
        node.input[2] = _stored(rewrite, f"{name}/bias", bias / steps, steps, 0, np.int32)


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


def _round(rewrite: Rewrite, source: str, target: str, extent: Range, form: Form) -> float:
    """Add the Q and DQ nodes that make `target` of `source`, and return their step."""
    low, high = float(extent.low.min()), float(extent.high.max())
    step = max(max(-low, high) / 127 if form.symmetric else (high - low) / 255, _TINY)
    zero = np.array(0, np.int8) if form.symmetric else np.array(round(-low / step), np.uint8)
    grid = [
        rewrite.add_weight(f"{target}/step", np.array(step, np.float32)),
        rewrite.add_weight(f"{target}/zero", zero),
    ]
    integers = rewrite.add_node("QuantizeLinear", [source, *grid], f"{target}/integers")
    rewrite.add_node("DequantizeLinear", [integers, *grid], target)
    return step


def _stored(
    rewrite: Rewrite, name: str, counts: Floats, steps: Floats, axis: int, dtype: type[np.signedinteger]
) -> str:
    """Add the tensor `counts * steps`, which the file holds as integers."""
    limit = np.iinfo(dtype).max
    inputs = [
        rewrite.add_weight(
            f"{name}/integers", counts.astype(float).round().clip(-limit, limit).astype(dtype)
        ),
        rewrite.add_weight(f"{name}/step", steps),
        rewrite.add_weight(f"{name}/zero", np.zeros(len(steps), dtype)),
    ]
    return rewrite.add_node("DequantizeLinear", inputs, name, axis=axis)
