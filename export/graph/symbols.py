"""Tracing NumPy code into ONNX nodes, so that an equation is written once for Python and for the graphs."""

from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper, numpy_helper

_OPERATORS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.matmul: "MatMul",
    np.maximum: "Max",
    np.minimum: "Min",
    np.absolute: "Abs",
    np.exp: "Exp",
    np.log: "Log",
    np.less: "Less",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.equal: "Equal",
    np.bitwise_and: "And",
    np.bitwise_or: "Or",
    np.invert: "Not",
    np.where: "Where",
    np.take: "Gather",
}


class Tape:
    """The graph to which `Symbol`s write. All that it adds is named under `scope`."""

    def __init__(self, graph: onnx.GraphProto, scope: str) -> None:
        self.graph, self._scope = graph, scope

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> "Symbol":
        names = [self._name_of(each) for each in inputs]
        output = f"{self._scope}{operator}_{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(operator, names, [output], output, **attributes))
        return Symbol(self, output)

    def _name_of(self, value: Any) -> str:
        if isinstance(value, Symbol):
            return value.name
        array = np.asarray(value)
        if isinstance(value, int) or array.dtype.kind == "f":  # Whole numbers stay so only in arrays.
            array = array.astype(np.float32)
        name = f"{self._scope}constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name


class Symbol(NDArrayOperatorsMixin):
    """A tensor of a graph, with as much of an array's interface as the traced code uses."""

    def __init__(self, tape: Tape, name: str) -> None:
        self.tape, self.name = tape, name

    def __array_ufunc__(self, function: Any, _method: str, *inputs: Any, **_options: Any) -> "Symbol":
        return self.tape.node(_OPERATORS[function], *inputs)

    def __array_function__(self, function: Any, _types: Any, inputs: Any, options: Any) -> "Symbol":
        if function is np.compress:
            return self.tape.node("Compress", *inputs[::-1], **options)
        return self.tape.node(_OPERATORS[function], *inputs, **options)

    def __bool__(self) -> bool:
        raise TypeError("Traced code can't branch on a value.")

    def __getitem__(self, index: tuple[Any, ...]) -> "Symbol":
        """New axes alone, as in `[:, None]` or `[..., None]`."""
        start = -len(index) if index[0] is Ellipsis else 0
        axes = [start + at for at, part in enumerate(index) if part is None]
        return self.tape.node("Unsqueeze", self, axes)

    def sum(self, axis: int, keepdims: bool = False) -> "Symbol":
        return self.tape.node("ReduceSum", self, [axis], keepdims=keepdims)

    def max(self, axis: int, keepdims: bool = False) -> "Symbol":
        return self.tape.node("ReduceMax", self, [axis], keepdims=keepdims)

    def argmax(self, axis: int) -> "Symbol":
        return self.tape.node("ArgMax", self, axis=axis, keepdims=False)

    def reshape(self, *shape: int) -> "Symbol":
        return self.tape.node("Reshape", self, list(shape))

    def astype(self, dtype: Any) -> "Symbol":
        return self.tape.node("Cast", self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
