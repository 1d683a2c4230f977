"""int8, as Q/DQ nodes around the backbone's weighted layers. No one form suits both CPUs and TensorRT."""

from dataclasses import dataclass

import numpy as np
import onnx

from export.graph.rewriting import Rewrite
from export.precision.ranges import Layer, Range, weighted_layers
from gcbm_serve.model.contract import Floats

_TINY = 1e-8
_MIGRATION = 0.5  # SmoothQuant's alpha (Xiao et al., 2023), at the paper's default.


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
    node.input[1] = _stored(rewrite, f"{name}/weight", weight / steps, steps.ravel(), axis, np.int8)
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
