"""A graph's inputs that have a default, for the runtimes that can't take them as they are.

A bundle's graphs give an input its default by an initializer of the same name. TensorRT and ONNX Runtime for
Node.js drop what is fed to such an input without a word, and Triton can't batch it.
"""

import onnx
from onnx import helper

from export.graph.rewriting import attach, parse, rename

_GIVEN_OR_DEFAULT = """
choose (given) => (chosen) {
    is_given = OptionalHasElement (given)
    fallback = Identity (default)
    chosen = If (is_given) <
        then_branch = present () => (own) { own = OptionalGetElement (given) },
        else_branch = absent () => (usual) { usual = Identity (fallback) }
    >
}"""


def require_inputs(graph: onnx.GraphProto) -> None:
    """Each must then be fed, with a row for each image."""
    rows = graph.input[0].type.tensor_type.shape.dim[0].dim_param
    for value, _ in _take_defaults(graph):
        value.type.tensor_type.shape.dim[0].dim_param = rows


def declare_optional(graph: onnx.GraphProto) -> None:
    """Each gets ONNX's own optional type. A binding that lets it be left out applies its default, and one
    that doesn't says so.
    """
    front = helper.make_graph([], "defaults", [], [])
    for value, default in _take_defaults(graph):
        name, chosen = value.name, f"chosen_{value.name}"
        value.type.CopyFrom(helper.make_optional_type_proto(value.type))
        rename(graph, {name: chosen})
        part = parse(_GIVEN_OR_DEFAULT, default=onnx.numpy_helper.to_array(default))
        attach(front, part, f"default_{name}", given=name, chosen=chosen)
    graph.initializer.extend(front.initializer)
    for position, node in enumerate(front.node):
        graph.node.insert(position, node)


def _take_defaults(graph: onnx.GraphProto) -> list[tuple[onnx.ValueInfoProto, onnx.TensorProto]]:
    inputs = {value.name: value for value in graph.input}
    held = [at for at, tensor in enumerate(graph.initializer) if tensor.name in inputs]
    defaults = [graph.initializer.pop(at) for at in reversed(held)]
    return [(inputs[default.name], default) for default in defaults]
