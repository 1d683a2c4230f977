"""Finishing the traced graphs: the optional input, the joined model, and what must not be shipped."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from export.graph.rewriting import FEATURES, Rewrite
from gcbm_serve.errors import ExportError
from gcbm_serve.records.contract import HEAD_OUTPUTS, MAPS, MODEL_OUTPUTS, OVERRIDE, PIXELS, STATE
from gcbm_serve.records.overrides import LEAVE_ALONE

IR_VERSION = 10  # onnx writes a newer one by default, which ONNX Runtime may not read yet.
_PROTOBUF_LIMIT = 2**31 - 1


def finish_head(traced: onnx.ModelProto) -> onnx.ModelProto:
    """`head.onnx`: its `concept_override` may be left out, or have one row, or one for each state."""
    head = _cleaned(traced, "head/", public={STATE, *HEAD_OUTPUTS})
    graph = head.graph
    (declared,) = (value for value in graph.input if value.name != STATE)
    per_state, count = declared.name, declared.type.tensor_type.shape.dim[1].dim_value
    declared.name, declared.type.tensor_type.shape.dim[0].dim_param = OVERRIDE, "override_rows"
    # An input that is also an initializer is optional, and the initializer is its default.
    graph.initializer.extend(
        [
            numpy_helper.from_array(np.full((1, count), LEAVE_ALONE, np.float32), OVERRIDE),
            numpy_helper.from_array(np.array([count], np.int64), "override/concepts"),
        ]
    )
    nodes = [
        helper.make_node("Shape", [STATE], ["override/batch"], end=1),
        helper.make_node("Concat", ["override/batch", "override/concepts"], ["override/shape"], axis=0),
        helper.make_node("Expand", [OVERRIDE, "override/shape"], ["override/expanded"]),
        # Expand would also stretch one image to three rows of overrides. Reshape makes that an error.
        helper.make_node("Reshape", ["override/expanded", "override/shape"], [per_state]),
    ]
    for position, node in enumerate(nodes):
        node.name = f"override/{node.op_type}"
        graph.node.insert(position, node)
    return head


def join(encoder: onnx.ModelProto, head: onnx.ModelProto) -> onnx.ModelProto:
    """`model.onnx`: the traced encoder and then the finished head, so that both files hold the same head."""
    model = _cleaned(encoder, "encoder/", public={PIXELS, FEATURES, STATE, MAPS})
    graph, outputs = model.graph, {value.name: value for value in (*model.graph.output, *head.graph.output)}
    graph.input.extend(value for value in head.graph.input if value.name == OVERRIDE)
    graph.node.extend(head.graph.node)
    graph.initializer.extend(head.graph.initializer)
    graph.value_info.extend([outputs[FEATURES], *head.graph.value_info])
    del graph.output[:]
    graph.output.extend(outputs[name] for name in (*MODEL_OUTPUTS, MAPS) if name in outputs)
    return _without_idle_masks(model)


def save_graph(model: onnx.ModelProto, path: Path) -> None:
    """Write a graph as one file, weights and all."""
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _PROTOBUF_LIMIT:
        raise ExportError(
            "The encoder is larger than the 2 GB that one ONNX file holds. Choose a smaller one."
        )
    onnx.save(model, path, "protobuf")
    onnx.checker.check_model(path)


def _cleaned(traced: onnx.ModelProto, prefix: str, public: set[str]) -> onnx.ModelProto:
    """A copy with `prefix` on all but the `public` names, less the exporter's notes of source paths."""
    model = compose.add_prefix(traced, prefix)
    model.ir_version = IR_VERSION
    graph = model.graph
    restored = {prefix + name: name for name in public}
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info]
    for part in [*parts, *graph.initializer]:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = restored.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [restored.get(name, name) for name in node.input]
        node.output[:] = [restored.get(name, name) for name in node.output]
    return model


def _without_idle_masks(model: onnx.ModelProto) -> onnx.ModelProto:
    """`transformers` gives every layer a mask that hides nothing, and PyTorch then guards the softmax against
    rows that are hidden whole. That is three idle passes over the largest tensor of each layer.
    """
    rewrite = Rewrite(model)

    def inputs_of(tensor: str, operator: str) -> list[str]:
        node = rewrite.producers.get(tensor)
        return list(node.input) if node and node.op_type == operator else []

    def is_always(tensor: str, value: float) -> bool:
        source = (inputs_of(tensor, "Expand") or [tensor])[0]
        return source in rewrite.weights and bool((rewrite.weight(source) == value).all())

    def is_idle(mask: str) -> bool:
        choice = inputs_of(mask, "Where")
        return bool(choice) and is_always(choice[0], True) and is_always(choice[1], 0)

    def is_guard(node: onnx.NodeProto) -> bool:
        return node.op_type == "Where" and inputs_of(node.input[0], "IsNaN") == [node.input[2]]

    unmasked: set[str] = set()
    unguarded: dict[str, str] = {}
    for node in rewrite.nodes:
        node.input[:] = [unguarded.get(name, name) for name in node.input]
        if node.op_type == "Softmax" and (terms := inputs_of(node.input[0], "Add")) and is_idle(terms[1]):
            node.input[0] = terms[0]
            unmasked.add(node.output[0])
        elif is_guard(node) and node.input[2] in unmasked:
            unguarded[node.output[0]] = node.input[2]
        rewrite.keep(node)
    return rewrite.finished()
