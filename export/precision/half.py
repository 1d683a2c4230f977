"""fp16. TensorRT 11 takes precision from the graph alone, so the casts are written into it.

The rule is that of PyTorch's autocast. The backbone's matrix products and convolutions run in fp16, and a
few harmless operators follow them. The rest stays fp32: norms and softmax, whose sums overflow; a
transformer's residual stream, which gathers every layer's rounding; and all that comes after the backbone.
"""

import numpy as np
import onnx
from onnx import TensorProto

from export.graph.rewriting import FEATURES, Rewrite

_LEADERS = {"Conv", "Gemm", "MatMul"}
_FOLLOWERS = {
    *("Add", "Mul", "Erf", "Gelu", "HardSigmoid", "HardSwish", "Relu", "Sigmoid", "Tanh", "MaxPool"),
    *("Concat", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}
_LARGEST = float(np.finfo(np.float16).max)


def to_half(model: onnx.ModelProto) -> onnx.ModelProto:
    """`model` with its backbone in mixed precision. Its inputs and outputs keep their types."""
    rewrite = Rewrite(model)
    floats = {
        value.name
        for value in model.graph.value_info
        if value.type.tensor_type.elem_type == TensorProto.FLOAT
    } | {name for name, tensor in rewrite.weights.items() if tensor.data_type == TensorProto.FLOAT}
    computed_in_half: set[str] = set()
    twins: dict[str, str] = {}

    def twin(name: str) -> str:
        if name not in twins and name in rewrite.weights:
            twins[name] = rewrite.add_weight(f"{name}/fp16", rewrite.weight(name).astype(np.float16))
        elif name not in twins:
            twins[name] = rewrite.add_node("Cast", [name], f"{name}/fp16", to=TensorProto.FLOAT16)
        return twins[name]

    def suits_half(node: onnx.NodeProto) -> bool:
        if node.name not in rewrite.backbone or node.op_type not in _LEADERS | _FOLLOWERS:
            return False
        if not floats.issuperset(node.output):  # It works on shapes, or prepares an int8 layer's input.
            return False
        operands = floats.intersection(node.input)
        constants = operands & rewrite.weights.keys()
        if any(np.abs(rewrite.weight(name)).max(initial=0) > _LARGEST for name in constants):
            return False
        if node.op_type in _LEADERS:  # Those of an int8 layer read tensors that are not in `floats`.
            return floats.issuperset(node.input[:2])
        is_square = node.op_type == "Mul" and node.input[0] == node.input[1]  # A norm, written out.
        variables = operands - constants
        return (
            bool(variables)
            and variables <= computed_in_half
            and not is_square
            and FEATURES not in node.output
        )

    for node in rewrite.nodes:
        if not suits_half(node):
            rewrite.keep(node)
            continue
        node.input[:] = [twin(name) if name in floats else name for name in node.input]
        results = [name for name in node.output if name in floats]
        computed_in_half.update(results)
        twins.update({name: f"{name}/fp16" for name in results})
        node.output[:] = [twins.get(name, name) for name in node.output]
        rewrite.keep(node)
        for name in results:  # Casts that nothing reads are dropped at the end.
            rewrite.add_node("Cast", [twins[name]], name, to=TensorProto.FLOAT)
    return rewrite.finished()
