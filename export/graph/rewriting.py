"""Rewriting ONNX graphs, and putting them together."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import compose, helper, numpy_helper

FEATURES = "encoder/features"
"""The tensor at which the pretrained encoder ends, and the layers that read concepts begin."""


class Rewrite:
    """A new model, made by going through the nodes of `source` in order. `source` is left as it was."""

    def __init__(self, source: onnx.ModelProto) -> None:
        self.model = onnx.ModelProto()
        self.model.CopyFrom(source)
        graph = self.model.graph
        self.nodes = list(graph.node)
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self.backbone = {node.name for node in _needed(self.nodes, [FEATURES])[0]}
        """The names of the pretrained encoder's nodes."""
        self._kept: list[onnx.NodeProto] = []

    def weight(self, name: str) -> NDArray[Any]:
        return numpy_helper.to_array(self.weights[name])

    def add_weight(self, name: str, values: NDArray[Any]) -> str:
        self.weights[name] = self.model.graph.initializer.add()
        self.weights[name].CopyFrom(numpy_helper.from_array(values, name))
        return name

    def add_node(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.keep(helper.make_node(operator, inputs, [output], name=f"{output}/{operator}", **attributes))
        return output

    def keep(self, node: onnx.NodeProto) -> None:
        self._kept.append(node)

    def finished(self) -> onnx.ModelProto:
        """The model of the kept and added nodes, less whatever no output needs."""
        graph = self.model.graph
        nodes, used = _needed(self._kept, [output.name for output in graph.output])
        del graph.node[:]
        graph.node.extend(nodes)
        for entries in (graph.initializer, graph.value_info):
            for position in reversed(range(len(entries))):
                if entries[position].name not in used:
                    del entries[position]
        return self.model


def _needed(nodes: list[onnx.NodeProto], outputs: Iterable[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes, in order, and the tensors that go into `outputs`."""
    tensors, needed = set(outputs), []
    for node in reversed(nodes):
        if tensors.intersection(node.output) - {""}:
            tensors.update(_read_by(node))
            needed.append(node)
    return needed[::-1], tensors


def _read_by(node: onnx.NodeProto) -> Iterator[str]:
    """The branches of an If, and the body of a Loop, read tensors that the node doesn't list."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _read_by(inner)


def parse(text: str, **constants: Any) -> onnx.GraphProto:
    """A graph in ONNX's textual syntax, with the `constants` that it reads, as double or int64."""
    graph = onnx.parser.parse_graph(text)
    used = {
        name: np.asarray(value) for name, value in constants.items() if re.search(rf"\b{name}\b[,)]", text)
    }
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in used.items())
    return graph


def attach(target: onnx.GraphProto, part: onnx.GraphProto, scope: str, **wires: str) -> None:
    """Append `part`. Each of its inputs and outputs is the tensor of that name, unless `wires` names another.

    Its other names get the prefix `scope`, so a part can be attached twice.
    """
    inner = compose.add_prefix_graph(part, f"{scope}/")
    target.node.extend(_wire(outer, f"{scope}/{name}") for name, outer in _ends(part.input, wires).items())
    target.node.extend(inner.node)
    target.node.extend(_wire(f"{scope}/{name}", outer) for name, outer in _ends(part.output, wires).items())
    target.initializer.extend(inner.initializer)


def _ends(values: Any, wires: Mapping[str, str]) -> dict[str, str]:
    return {value.name: wires.get(value.name, value.name) for value in values}


def _wire(source: str, target: str) -> onnx.NodeProto:
    return helper.make_node("Identity", [source], [target])


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]


def remove_added(graph: onnx.GraphProto, scope: str, *names: str) -> None:
    """The nodes, weights, inputs and outputs that are named within `scope`, or have one of these `names`."""
    for entries in (graph.node, graph.initializer, graph.input, graph.output):
        for at in reversed(range(len(entries))):
            if entries[at].name.startswith(scope) or entries[at].name in names:
                del entries[at]
