"""A function gives the same in a graph as in NumPy, and a graph gives the same inside another."""

import numpy as np
import pytest

from export.graph.composing import branch, call, compose, declare, loop, serialized
from export.graph.symbols import shape_of
from gcbm_serve.backends.onnx_runtime import cpu_session, run_graph

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def graph_of(function, dtype=np.float32, shape=("batch", 3)):
    x, y = declare("x", np.float32, ["batch", 3]), declare("y", dtype, shape)
    return compose(lambda x: {"y": function(x)}, [x], [y])


def run(graph, x=X):
    return run_graph(cpu_session(serialized(graph)), {"x": x})["y"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 2 * x - np.square(x).max(1, keepdims=True),
        lambda x: x + np.float64([1e-12, 0, 1]),
        lambda x: x.argmax(1) / 4,
        lambda x: np.where(np.array([True, False, True]), x, 1),
        lambda x: np.compress(x.max(1) > 0, x, axis=0).sum(0),
        lambda x: ((x > 0.5) & (x != 1)).any(1),
        lambda x: np.einsum("bs,rs->br", x, np.eye(3)[:2]),
        lambda x: np.take(x, [2, 0], axis=1)[:, None, :].transpose(2, 1, 0),
    ],
)
def test_a_traced_function_has_the_values_and_the_type_that_numpy_gives(function):
    def checked(x):
        result = function(x)
        assert result.dtype == expected.dtype
        return result

    expected = function(X)
    np.testing.assert_allclose(run(graph_of(checked, expected.dtype, expected.shape)), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x.max() > 0 else 2 * x, "can't branch"),
        (lambda x: x[:, 1:], "np.take"),
        (np.add.reduce, "reduce"),
        (np.argsort, "argsort"),
    ],
)
def test_what_cant_be_traced_is_an_error(function, cause):
    with pytest.raises(TypeError, match=cause):
        graph_of(function)


def test_a_graph_with_a_branch_and_a_loop_can_be_called_twice():
    def doubled_or_summed(x):
        def summed():
            return [loop(shape_of(x)[0], lambda at, total: total + x[at], 0 * x)]

        return branch(x.max() > 0, summed, lambda: [2 * x])[0]

    inner = graph_of(doubled_or_summed)
    outer = graph_of(lambda x: call(inner, x=x)["y"] + call(inner, x=x - 10)["y"])
    np.testing.assert_allclose(run(outer), X.sum(0) + 2 * (X - 10), rtol=1e-6)


def test_calls_share_their_weights_and_the_work_that_is_the_same():
    inner = graph_of(lambda x: x @ np.eye(3, dtype=np.float32))
    outer = graph_of(lambda x: sum(call(inner, x=given)["y"] for given in (x, x, np.exp(x))))
    assert [node.op_type for node in outer].count("MatMul") == 2
    assert [weight.const_value.size for weight in outer.initializers.values()].count(9) == 1
