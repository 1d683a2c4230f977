"""Putting ONNX graphs together."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper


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
