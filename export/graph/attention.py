"""Taking out of attention what does nothing for images.

`transformers` gives every layer a mask that hides nothing, and PyTorch then guards the softmax against rows
that are hidden whole. That is three idle passes over the largest tensor of each layer.
"""

import onnx

from export.graph.rewriting import Rewrite


def without_idle_masks(model: onnx.ModelProto) -> onnx.ModelProto:
    rewrite = Rewrite(model)

    def inputs_of(tensor: str, operator: str) -> list[str]:
        node = rewrite.producers.get(tensor)
        return list(node.input) if node and node.op_type == operator else []

    def is_always(tensor: str, value: float) -> bool:
        source = (inputs_of(tensor, "Expand") or [tensor])[0]
        return source in rewrite.weights and bool((rewrite.weight(source) == value).all())

    def is_idle(mask: str) -> bool:
        choice = inputs_of(mask, "Where")
        return bool(choice) and is_always(choice[0], True) and is_always(choice[1], 0)

    def is_guard(node: onnx.NodeProto) -> bool:
        return node.op_type == "Where" and inputs_of(node.input[0], "IsNaN") == [node.input[2]]

    unmasked: set[str] = set()
    unguarded: dict[str, str] = {}
    for node in rewrite.nodes:
        node.input[:] = [unguarded.get(name, name) for name in node.input]
        if node.op_type == "Softmax" and (terms := inputs_of(node.input[0], "Add")) and is_idle(terms[1]):
            node.input[0] = terms[0]
            unmasked.add(node.output[0])
        elif is_guard(node) and node.input[2] in unmasked:
            unguarded[node.output[0]] = node.input[2]
        rewrite.keep(node)
    return rewrite.finished()
