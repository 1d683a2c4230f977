"""fp16. TensorRT 11 takes precision from the graph alone, so the casts are written into it.

The rule is that of PyTorch's autocast. The backbone's matrix products and convolutions run in fp16, and a
few harmless operators follow them. The rest stays fp32: norms and softmax, whose sums overflow; a
transformer's residual stream, which gathers every layer's rounding; and all that comes after the backbone.
"""

from collections.abc import Container, Iterable
from typing import Any

import numpy as np
import onnx_ir as ir

from export.graph.composing import copy_node, rewritten
from export.graph.parts import FEATURES, backbone_of
from export.graph.symbols import symbol
from gcbm_serve.records.contract import Array

_LEADERS = {"Conv", "Gemm", "MatMul"}
_FOLLOWERS = {
    *("Add", "Mul", "Erf", "Gelu", "HardSigmoid", "HardSwish", "Relu", "Sigmoid", "Tanh", "MaxPool"),
    *("Concat", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}
_LARGEST = float(np.finfo(np.float16).max)


def to_half(encoder: ir.Graph) -> ir.Graph:
    """`encoder` with its backbone in mixed precision. Its inputs and outputs keep their types."""
    backbone, computed, twins = backbone_of(encoder), set[ir.Value](), dict[ir.Value, Array]()

    def twin(value: Any, given: Array) -> Array:
        if value not in twins and value.is_initializer():
            twins[value] = symbol(value.const_value.numpy().astype(np.float16))
        return twins[value] if value in twins else given.astype(np.float16)

    def rewrite(node: ir.Node, inputs: list[Array]) -> list[Array]:
        if node.name not in backbone or not _suits_half(node, computed):
            return copy_node(node, inputs)
        pairs = zip(node.inputs, inputs, strict=True)
        results = copy_node(node, [twin(value, one) if _is_float(value) else one for value, one in pairs])
        computed.update(node.outputs)
        for value, result in zip(node.outputs, results, strict=True):
            result.value.type, twins[value] = ir.TensorType(ir.DataType.FLOAT16), result
        return [result.astype(np.float32) for result in results]  # Casts that nothing reads are dropped.

    return rewritten(encoder, rewrite)


def _suits_half(node: ir.Node, in_half: Container[ir.Value]) -> bool:
    if node.op_type not in _LEADERS | _FOLLOWERS or not all(map(_is_float, node.outputs)):
        return False
    operands = [value for value in node.inputs if value and _is_float(value)]
    constants = [value.const_value.numpy() for value in operands if value.const_value is not None]
    if any(np.abs(constant).max(initial=0) > _LARGEST for constant in constants):
        return False
    if node.op_type in _LEADERS:
        return not _has(node.predecessors(), "DequantizeLinear")  # That is an int8 layer.
    is_square = node.op_type == "Mul" and node.inputs[0] is node.inputs[1]  # A norm, written out.
    is_smoothing = node.op_type == "Mul" and bool(constants) and _has(node.successors(), "QuantizeLinear")
    variables = [value for value in operands if value.const_value is None]
    follows = bool(variables) and all(value in in_half for value in variables)
    return follows and not is_square and not is_smoothing and node.outputs[0].name != FEATURES


def _is_float(value: ir.Value | None) -> bool:
    return value is not None and value.dtype == ir.DataType.FLOAT


def _has(nodes: Iterable[ir.Node], operator: str) -> bool:
    return any(node.op_type == operator for node in nodes)
