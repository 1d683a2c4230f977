"""From a function of symbols to a graph, and back: a graph can be called from the function of another."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import DTypeLike
from onnx_ir.passes import common as passes

from export.graph.symbols import (
    SCOPE,
    GraphScope,
    Symbol,
    add_node,
    constant,
    element_type,
    op,
    shape_of,
    symbol,
)
from gcbm_serve.errors import ExportError
from gcbm_serve.records.contract import Array

BATCH = "batch"
OPSET = 20  # 17 gives an invalid graph without raising, and 23 emits an Attention that TensorRT can't build.
IR_VERSION = 10  # onnx writes a newer one by default, which ONNX Runtime may not read yet.
_PROTOBUF_LIMIT = 2**31 - 1

Tensors = dict[str, Array]
Rewrite = Callable[[ir.Node, list[Array]], list[Array]]
"""What is written in the place of a node, given the symbols that stand for its inputs."""

_FINISH = ir.passes.Sequential(
    passes.IdentityEliminationPass(),
    passes.RemoveUnusedNodesPass(),
    passes.LiftConstantsToInitializersPass(size_limit=0),
    passes.NameFixPass(),
)


def declare(name: str, dtype: DTypeLike, shape: Sequence[Any], default: Any = None) -> ir.Value:
    """An input or an output. An input that has a `default` may be left out."""
    tensor = None if default is None else ir.tensor(np.asarray(default, dtype))
    kind = ir.TensorType(element_type(dtype))
    return ir.Value(name=name, type=kind, shape=ir.Shape(shape), const_value=tensor)


def compose(
    function: Callable[..., Tensors], inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]
) -> ir.Graph:
    """The graph of `function`, which takes the `inputs` and gives the `outputs`, both by name."""
    given = [_declared_as(value) for value in inputs]
    # An input that is also an initializer is optional, and the initializer is its default.
    defaults = [value for value in given if value.const_value is not None]
    graph = ir.Graph(given, [], nodes=[], initializers=defaults, opset_imports={"": OPSET}, name="gcbm")
    with _writing(GraphScope(graph, ChainMap(), count())):
        results = function(**{str(value.name): Symbol(value) for value in given})
        for output in map(_declared_as, outputs):
            _give(results[str(output.name)].astype(Symbol(output).dtype), output)
    return _FINISH(ir.Model(graph, ir_version=IR_VERSION)).model.graph


def copy_node(node: ir.Node, inputs: list[Array], **bodies: ir.Graph) -> list[Array]:
    """Shapes let ONNX Runtime fuse more. A branch gets none, as it may hold only a part of the batch."""
    is_branch = len(SCOPE.get().computed.maps) > 1
    attributes = {**node.attributes, **{name: ir.AttrGraph(name, body) for name, body in bodies.items()}}
    outputs = [ir.Value(type=one.type, shape=None if is_branch else one.shape) for one in node.outputs]
    return add_node(node.op_type, inputs, [*attributes.values()], outputs, node.domain, node.name)


def call(graph: ir.Graph, rewrite: Rewrite = copy_node, /, **inputs: Array) -> Tensors:
    """Copy `graph` into the one that is being written. An input that is not given has its default."""
    given = {value: symbol(inputs[value.name]) for value in graph.inputs if value.name in inputs}
    SCOPE.get().graph.opset_imports.update(graph.opset_imports)
    results = _copy(graph, given, rewrite)
    return {str(value.name): result for value, result in zip(graph.outputs, results, strict=True)}


def rewritten(graph: ir.Graph, rewrite: Rewrite) -> ir.Graph:
    return compose(lambda **inputs: call(graph, rewrite, **inputs), graph.inputs, graph.outputs)


def branch(
    condition: Array, then: Callable[[], list[Array]], otherwise: Callable[[], list[Array]]
) -> list[Array]:
    """The results of the one that `condition` chooses. The other doesn't run."""
    branches = {"then_branch": _subgraph(then, []), "else_branch": _subgraph(otherwise, [])}
    outputs = [ir.Value(type=output.type) for output in branches["else_branch"].outputs]
    return add_node("If", [condition], ir.convenience.convert_attributes(branches), outputs)


def loop(times: Array, step: Callable[..., Array], *start: Array) -> Array:
    """The stacked results of `step(at)`. With a `start`, the last result of `step(at, the one before)`."""
    inputs = [declare("at", np.int64, []), declare("goes_on", bool, [])]
    inputs += [ir.Value(type=symbol(one).value.type) for one in start]
    body = _subgraph(lambda at, goes_on, *before: [goes_on, step(at, *before)], inputs)
    return op("Loop", times, True, *start, body=body, dtype=Symbol(body.outputs[1]).dtype)


def for_each_row(given: Array, batch: Array, *sizes: int) -> Array:
    """`[1 or B, *sizes]` to `[B, *sizes]`, where B is the length of `batch`."""
    rows = shape_of(batch, end=1)
    shape = op("Concat", rows, sizes, axis=0) if sizes else rows
    # Expand would also stretch one image to three rows of overrides. Reshape makes that an error.
    return op("Reshape", op("Expand", given, shape), shape)


def require_inputs(graph: ir.Graph) -> ir.Graph:
    """Each input must be fed, with a row for each image.

    TensorRT drops what is fed to an input that has a default, without a word, and Triton can't batch it.
    """
    inputs = [ir.val(one.name, one.dtype, [BATCH, *row_shape(one)]) for one in graph.inputs]
    return compose(lambda **given: call(graph, **given), inputs, graph.outputs)


def row_shape(value: ir.Value) -> tuple[Any, ...]:
    return Symbol(value).shape[1:]


def serialized(graph: ir.Graph, **metadata: str) -> bytes:
    """A graph as one file, weights and all."""
    parts = (graph, *graph.subgraphs())
    weights = [value.const_value for part in parts for value in part.initializers.values()]
    if sum(weight.nbytes for weight in weights if weight is not None) > _PROTOBUF_LIMIT:
        raise ExportError(
            "The encoder is larger than the 2 GB that one ONNX file holds. Choose a smaller one."
        )
    model = ir.Model(graph, ir_version=IR_VERSION, metadata_props=metadata)
    content: bytes = ir.to_proto(model).SerializeToString()
    return content


def save_graph(graph: ir.Graph, path: Path, **metadata: str) -> None:
    """`path` may be a hard link to another bundle's file, which stays as it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(serialized(graph, **metadata))
    onnx.checker.check_model(path)


def _copy(graph: ir.Graph, given: Mapping[ir.Value, Array], rewrite: Rewrite = copy_node) -> list[Array]:
    """`given` has the symbols for its inputs, and for what it reads from the graphs around it."""
    known = dict(given)

    def standing_for(value: ir.Value | None) -> Array:
        if value is None:
            return None
        return known[value] if value in known else constant(value.const_value)

    def copied(body: ir.Graph) -> ir.Graph:
        def function(*inputs: Array) -> list[Array]:
            return _copy(body, known | dict(zip(body.inputs, inputs, strict=True)))

        return _subgraph(function, body.inputs)

    for node in graph:
        inputs, attributes = list(map(standing_for, node.inputs)), node.attributes.values()
        bodies = {one.name: copied(one.value) for one in attributes if one.type == ir.AttributeType.GRAPH}
        results = copy_node(node, inputs, **bodies) if bodies else rewrite(node, inputs)
        known.update(zip(node.outputs, results, strict=True))
    return list(map(standing_for, graph.outputs))


def _subgraph(function: Callable[..., list[Array]], inputs: Sequence[ir.Value]) -> ir.Graph:
    outer = SCOPE.get()
    given = [ir.Value(name=f"input_{next(outer.numbers)}", type=one.type, shape=one.shape) for one in inputs]
    graph = ir.Graph(given, [], nodes=[], opset_imports=outer.graph.opset_imports, name="body")
    with _writing(GraphScope(graph, outer.computed.new_child(), outer.numbers)):
        for result in map(symbol, function(*map(Symbol, given))):
            _give(result, ir.Value(name=f"output_{next(outer.numbers)}", type=result.value.type))
    return graph


def _give(result: Symbol, output: ir.Value) -> None:
    graph = SCOPE.get().graph
    graph.append(ir.node("Identity", [result.value], outputs=[output]))
    graph.outputs.append(output)


def _declared_as(value: ir.Value) -> ir.Value:
    """A value belongs to one graph, so each gets a copy."""
    return ir.Value(name=value.name, type=value.type, shape=value.shape, const_value=value.const_value)


@contextmanager
def _writing(scope: GraphScope) -> Iterator[None]:
    token = SCOPE.set(scope)
    try:
        yield
    finally:
        SCOPE.reset(token)
