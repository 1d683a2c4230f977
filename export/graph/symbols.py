"""Tensors that record what NumPy does to them, so that an equation is written once for Python and ONNX."""

from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from gcbm_serve.records.contract import Array

_OPERATORS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.floor_divide: "Div",  # The same, but for negative numbers.
    np.matmul: "MatMul",
    np.maximum: "Max",
    np.minimum: "Min",
    np.absolute: "Abs",
    np.sign: "Sign",
    np.floor: "Floor",
    np.ceil: "Ceil",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.log: "Log",
    np.sin: "Sin",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.equal: "Equal",
    np.bitwise_and: "And",
    np.bitwise_or: "Or",
    np.invert: "Not",
}


class GraphScope(NamedTuple):
    """The graph, or the branch of one, that is being written."""

    graph: ir.Graph
    computed: ChainMap[Hashable, list["Symbol"]]
    """The results of each node, here and in the graphs around it."""
    numbers: Iterator[int]


SCOPE = ContextVar[GraphScope]("scope")


class Symbol(NDArrayOperatorsMixin):
    """A tensor of a graph, with as much of an array's interface as the traced code uses."""

    def __init__(self, value: ir.Value) -> None:
        self.value = value

    @property
    def dtype(self) -> np.dtype[Any]:
        assert self.value.dtype is not None
        return self.value.dtype.numpy()

    @property
    def shape(self) -> tuple[Any, ...]:
        """Of an input, or of what a graph gives. Only the length of the batch is no number."""
        assert self.value.shape is not None
        return tuple(self.value.shape)

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any, out: Any = None) -> Array:
        """A symbol never changes, so `+=` gives a new one, whatever its `out`."""
        if function is np.not_equal:
            return ~np.equal(*operands)
        if function is np.square:
            return self * self
        if method != "__call__" or function not in _OPERATORS:
            return NotImplemented
        result = function(*map(_example, operands))
        promoted = _promoted(*operands, also=result)
        return op(_OPERATORS[function], *promoted, dtype=result.dtype)

    def __array_function__(self, function: Any, _types: Any, operands: Any, options: Any) -> Array:
        first, *others = operands
        match function:
            case np.where:
                choices = _promoted(*others)
                return op("Where", first, *choices, dtype=choices[0].dtype)
            case np.take:
                return op("Gather", *operands, **options)
            case np.compress:
                return op("Compress", *others, first, **options)
            case np.einsum:
                return op("Einsum", *_promoted(*others), equation=first)
        return NotImplemented

    def __bool__(self) -> bool:
        raise TypeError("Traced code can't branch on a value.")

    def __getitem__(self, index: Any) -> Array:
        """Rows, as in `[at]`, or new axes, as in `[:, None]` or `[..., None]`."""
        if not isinstance(index, tuple):
            return op("Gather", self, index)
        if any(part not in (None, ..., slice(None)) for part in index):
            raise TypeError("Traced code takes a part of an axis with np.take.")
        start = -len(index) if index[0] is Ellipsis else 0
        return op("Unsqueeze", self, [start + at for at, part in enumerate(index) if part is None])

    def sum(self, axis: int, keepdims: bool = False) -> Array:
        return op("ReduceSum", self, [axis], keepdims=keepdims)

    def max(self, axis: int | None = None, keepdims: bool = False) -> Array:
        return op("ReduceMax", self, None if axis is None else [axis], keepdims=keepdims)

    def any(self, axis: int | None = None) -> Array:
        return self.astype(np.int32).max(axis) > 0

    def argmax(self, axis: int) -> Array:
        return op("ArgMax", self, axis=axis, keepdims=False, dtype=np.int64)

    def reshape(self, *shape: int) -> Array:
        return op("Reshape", self, shape)

    def transpose(self, *axes: int) -> Array:
        return op("Transpose", self, perm=axes)

    def astype(self, dtype: DTypeLike) -> Array:
        return self if self.dtype == dtype else op("Cast", self, to=element_type(dtype), dtype=dtype)


def op(operator: str, *operands: Any, dtype: DTypeLike | None = None, **attributes: Any) -> Array:
    """One of ONNX's operators. Its result has the type of the first operand, unless `dtype` is given."""
    inputs = [None if operand is None else symbol(operand) for operand in operands]
    result = ir.Value(type=ir.TensorType(element_type(dtype or symbol(inputs[0]).dtype)))
    return add_node(operator, inputs, ir.convenience.convert_attributes(attributes), [result])[0]


def shape_of(tensor: Array, **axes: int) -> Array:
    """The sizes of its axes, or of those from `start` to before `end`."""
    return op("Shape", tensor, dtype=np.int64, **axes)


def symbol(given: Any) -> Array:
    """Anything but a symbol becomes a constant."""
    return given if isinstance(given, Symbol) else constant(ir.tensor(np.asarray(given)))


def constant(tensor: Any) -> Array:
    """From a tensor of `onnx_ir`, which a graph holds once however often it is used."""
    result = ir.Value(type=ir.TensorType(tensor.dtype))
    return add_node("Constant", [], [ir.AttrTensor("value", tensor)], [result])[0]


def add_node(
    operator: str,
    inputs: Sequence[Symbol | None],
    attributes: Sequence[ir.Attr],
    outputs: Sequence[ir.Value],
    domain: str = "",
    name: str | None = None,
) -> list[Symbol]:
    """Append a node, unless the same one is in reach already. So passes of the head share what they can."""
    scope, values = SCOPE.get(), [None if one is None else one.value for one in inputs]
    key = (operator, len(outputs), *values, *((one.name, id(one.value)) for one in attributes))
    if key not in scope.computed:
        for output in outputs:
            output.name = f"{operator}_{next(scope.numbers)}"
        scope.graph.append(ir.Node(domain, operator, values, attributes, outputs=outputs, name=name))
        scope.computed[key] = [Symbol(output) for output in outputs]
    return scope.computed[key]


def element_type(dtype: DTypeLike) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))


def _example(operand: Any) -> Any:
    """Something small that NumPy promotes as it would `operand`."""
    return np.ones(1, operand.dtype) if hasattr(operand, "dtype") else operand


def _promoted(*operands: Any, also: Any = False) -> list[Array]:
    """ONNX wants operands of one type, which is the one that NumPy would choose."""
    dtype = np.result_type(*map(_example, operands), also)
    return [one.astype(dtype) if isinstance(one, Symbol) else np.asarray(one, dtype) for one in operands]
