"""Adding the `trust` input to a finished graph, and taking it out again.

The graph stays whole and computes what it did. The weighing follows it, in a branch that runs only for
overrides at a trust below 1. So it needs neither the run nor PyTorch.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from export.graph.explaining import remove_explained
from export.graph.rewriting import remove_added, rename
from export.graph.symbols import Symbol, Tape
from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import ExportError
from gcbm_serve.inference.weighing import Weigher
from gcbm_serve.records.contract import (
    HEAD_FILE,
    HEAD_OUTPUTS,
    MAPS,
    OVERRIDE,
    STATE,
    TRUST,
    TRUST_OUTPUTS,
    Outputs,
)
from gcbm_serve.records.trust import AUTO, trust_input

_SCOPE = "trust/"
_BRANCH = f"{_SCOPE}If"
_TRUSTED = {name: f"{_SCOPE}trusted/{name}" for name in HEAD_OUTPUTS}
_RESULTS = (*HEAD_OUTPUTS, *TRUST_OUTPUTS)


def add_weighing(model: onnx.ModelProto, head: onnx.GraphProto, description: ModelDescription) -> None:
    """`model` is any graph that ends in the plain `head`. Without a weighing to add, it stays as it is."""
    if not description.weighs:
        return
    graph, weigher = model.graph, Weigher(description, description.weighing, description.temperature)
    batch = graph.output[0].type.tensor_type.shape.dim[0].dim_param
    rename(graph, _TRUSTED)
    tape = Tape(graph, _SCOPE)
    trusted: Any = {name: Symbol(tape, inner) for name, inner in _TRUSTED.items()}
    trust = _for_each_row(Symbol(tape, TRUST), trusted["bias"])
    override = _for_each_row(Symbol(tape, OVERRIDE), trusted["concept_probs"])

    weigh = Tape(helper.make_graph([], "weigh", [], []), f"{_SCOPE}weigh/")
    within: Any = {name: Symbol(weigh, inner) for name, inner in _TRUSTED.items()}
    changing = _changing_nodes(head, graph)
    results = weigher(
        lambda given, classes: _copy_of_head(weigh, changing, given, classes),
        Outputs(**within, state=np.empty(0, np.float32)),
        Symbol(weigh, override.name),
        Symbol(weigh, trust.name),
    )
    skip = Tape(helper.make_graph([], "skip", [], []), f"{_SCOPE}skip/")
    given: Any = Symbol(skip, trust.name)
    presumed: Any = np.where(given < 0, description.presumed(AUTO), given)
    at_its_word = [*trusted.values(), presumed, skip.node("Mul", override, 0), trusted["class_logits"]]
    _finish(weigh, [getattr(results, name) for name in _RESULTS])
    _finish(skip, at_its_word)
    least, most = (
        tape.node("ReduceMin", trust, keepdims=False),
        tape.node("ReduceMax", override, keepdims=False),
    )
    wanted = (least < 1) & (most >= 0)
    branches = {"then_branch": weigh.graph, "else_branch": skip.graph}
    graph.node.append(helper.make_node("If", [wanted.name], _RESULTS, _BRANCH, **branches))

    graph.input.append(helper.make_tensor_value_info(TRUST, TensorProto.FLOAT, ["trust_rows"]))
    graph.initializer.append(numpy_helper.from_array(trust_input(description.trust), TRUST))
    first = sum(output.name != MAPS for output in graph.output)  # The maps came later, so they stay last.
    sizes: tuple[list[int], ...] = ([], [len(description.concepts)], [len(description.classes)])
    for at, (name, size) in enumerate(zip(TRUST_OUTPUTS, sizes, strict=True), first):
        graph.output.insert(at, helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, *size]))
    # A rewrite for another precision may have dropped a weight of the head, or given it another name.
    held = {tensor.name for tensor in graph.initializer}
    graph.node[-1].attribute[1].g.initializer.extend(one for one in head.initializer if one.name not in held)


def weighed(plain: onnx.ModelProto, bundle: Bundle) -> onnx.ModelProto:
    """`plain`, a graph of the bundle, with the weighing that the manifest has now."""
    add_weighing(plain, load_plain(bundle.folder / HEAD_FILE).graph, bundle.manifest)
    return plain


def straighten(graph: onnx.GraphProto) -> None:
    """Let the weighing that was added last always run, and on every concept, to the same result.

    TensorRT has no Compress, and a CUDA graph can't hold a branch, for which the host would have to wait.
    """
    if graph.node[-1].name != _BRANCH:
        return
    weigh = helper.get_node_attr_value(graph.node.pop(), "then_branch")
    for node in weigh.node:
        if node.op_type == "Compress":
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output, node.name))
    _drop_unneeded(weigh)
    rename(weigh, dict(zip((output.name for output in weigh.output), _RESULTS, strict=True)))
    graph.node.extend(weigh.node)
    graph.initializer.extend(weigh.initializer)


def load_plain(file: Any) -> onnx.ModelProto:
    """The graph in `file`, less all that equipping adds."""
    model = onnx.load(file)
    graph = model.graph
    remove_added(graph, _SCOPE, TRUST, *TRUST_OUTPUTS)
    rename(graph, {inner: name for name, inner in _TRUSTED.items()})
    remove_explained(graph)
    return model


def _for_each_row(given: Symbol, like: Symbol) -> Symbol:
    """An input of one row, or of one for each image. Reshape refuses more rows than there are images."""
    shape = given.tape.node("Shape", like)
    return given.tape.node("Reshape", given.tape.node("Expand", given, shape), shape)


def _changing_nodes(head: onnx.GraphProto, outer: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The head, less what `outer` has computed from the state alone, which is most of its work."""
    shared = {name for node in outer.node for name in node.output} | {STATE}
    shared |= {tensor.name for tensor in head.initializer} - {OVERRIDE}
    changing = []
    for node in head.node:
        if not shared.issuperset([*filter(None, node.input), *node.output]):
            shared.difference_update(node.output)
            changing.append(node)
    return changing


def _copy_of_head(
    tape: Tape, head: list[onnx.NodeProto], override: Symbol, classes: Symbol | None
) -> Outputs:
    """The head once more, on the same weights. ONNX Runtime computes once what the copies share."""
    scope = f"{_SCOPE}head_{len(tape.graph.node)}/"
    names = {name: scope + name for node in head for name in node.output} | {OVERRIDE: override.name}
    choices = [node for node in head if node.op_type == "ArgMax" and node.input[0] == "class_logits"]
    if len(choices) != 1:
        raise ExportError("This head is not as gcbm export wrote it, so it can't be made to weigh answers.")
    for node in head:
        if classes is not None and node == choices[0]:
            names[node.output[0]] = classes.name
            continue
        copy = tape.graph.node.add()
        copy.CopyFrom(node)
        copy.name = scope + node.name
        copy.input[:] = [names.get(name, name) for name in node.input]
        copy.output[:] = [names[name] for name in node.output]
    symbols: Any = {name: Symbol(tape, names.get(name, name)) for name in (*HEAD_OUTPUTS, STATE)}
    return Outputs(**symbols)


def _finish(branch: Tape, results: list[Symbol]) -> None:
    """Give a branch its outputs."""
    for result in results:
        name = branch.node("Identity", result).name
        branch.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    _drop_unneeded(branch.graph)


def _drop_unneeded(branch: onnx.GraphProto) -> None:
    needed = {output.name for output in branch.output}
    for at in reversed(range(len(branch.node))):
        if needed.isdisjoint(branch.node[at].output):
            del branch.node[at]
        else:
            needed.update(branch.node[at].input)
