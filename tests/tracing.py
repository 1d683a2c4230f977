"""Tracing is most of an export's time, and depends on a model's architecture but not on its weights."""

import functools
import hashlib
from contextlib import contextmanager, suppress

import onnx_ir
import pytest
import torch


@contextmanager
def each_architecture_traced_once(made_once):
    """A later model takes the first one's graph, with its own weights, before any constant is folded.

    Every export still compares its graphs with PyTorch, so a graph that didn't fit would fail the test.
    """
    trace = torch.onnx.export

    def export(module, args, **options):
        shapes = torch.utils._pytree.tree_map_only(torch.Tensor, lambda one: (one.shape, one.dtype), args)
        weights = {name: one.detach().numpy() for name, one in _weights_of(module)}
        architecture = _digest([_architecture_of(module), shapes, options])

        def trace_it(folder):
            trace(module, args, **options, optimize=False).save(folder / "graph.onnx")

        def fill_it(folder):
            model = onnx_ir.load(made_once(architecture, trace_it) / "graph.onnx")
            for name in model.graph.initializers.keys() & weights.keys():
                model.graph.initializers[name].const_value = onnx_ir.tensor(weights[name], name=name)
            program = torch.onnx.ONNXProgram(model, None)
            program.optimize()
            program.save(folder / "graph.onnx")

        filled = made_once(_digest([architecture, *map(_digest_of_array, weights.values())]), fill_it)
        return torch.onnx.ONNXProgram(onnx_ir.load(filled / "graph.onnx"), None)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.onnx, "export", export)
        with suppress(ImportError, AttributeError):  # It is private, and only time depends on it.
            from torch.onnx._internal.exporter._registration import ONNXRegistry

            # Each trace would build this table anew, from the source of all of ONNX Script's operators.
            table = functools.cache(ONNXRegistry.from_torchlib)
            patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(table))
        yield


def _weights_of(module):
    return [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]


def _architecture_of(module):
    """All that a trace can read, but for the values of the weights."""
    found = [(name, one.shape, one.dtype) for name, one in _weights_of(module)]
    for path, part in module.named_modules():
        found.append((path, type(part)))
        for name, value in vars(part).items():
            if isinstance(value, torch.Tensor):
                found.append((name, value.tolist()))
            elif name not in ("_parameters", "_buffers", "_modules"):
                found.append((name, value))
    return found


def _digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()


def _digest_of_array(array):
    return hashlib.sha256(array.tobytes()).hexdigest()
