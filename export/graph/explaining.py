"""Adding the `explained_class` input to a head, and taking it out again.

A head gives the contributions and the bias of the class that wins. With this input, it gives another's.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from export.graph.rewriting import remove_added, rename
from gcbm_serve.records.contract import EXPLAINED

_SCOPE = "explained/"
_WINNER, _IS_GIVEN, _GIVEN, _ZERO = (_SCOPE + name for name in ("winner/", "is_given", "given", "zero"))


def add_explained(graph: onnx.GraphProto) -> None:
    """It has one row, or one for each state, and is the winner where it is below 0."""
    graph.input.append(helper.make_tensor_value_info(EXPLAINED, TensorProto.FLOAT, ["explained_rows"]))
    for name, value in ((EXPLAINED, -1), (_ZERO, 0)):
        graph.initializer.append(numpy_helper.from_array(np.full(1, value, np.float32), name))
    _choose_in(graph)
    graph.node.insert(0, helper.make_node("GreaterOrEqual", [EXPLAINED, _ZERO], [_IS_GIVEN], _IS_GIVEN))
    graph.node.insert(0, helper.make_node("Cast", [EXPLAINED], [_GIVEN], _GIVEN, to=TensorProto.INT64))


def remove_explained(graph: onnx.GraphProto) -> None:
    """From a graph that has no branches."""
    remove_added(graph, _SCOPE, EXPLAINED)
    rename(graph, {name: name.removeprefix(_WINNER) for node in graph.node for name in node.output})


def _choose_in(graph: onnx.GraphProto) -> None:
    """A head's only use of ArgMax is to find the class that it explains."""
    for at, node in reversed(list(enumerate(graph.node))):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _choose_in(attribute.g)
        if node.op_type == "ArgMax":
            chosen, node.output[0] = node.output[0], _WINNER + node.output[0]
            choice = helper.make_node("Where", [_IS_GIVEN, _GIVEN, node.output[0]], [chosen], _SCOPE + chosen)
            graph.node.insert(at + 1, choice)
