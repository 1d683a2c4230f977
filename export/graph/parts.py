"""The two plain parts of a model: its encoder and its head, as PyTorch traced them.

All else in a bundle's graphs follows from its manifest. The parts are cut out again at tensors that have the
same names in every format, so graphs can be composed anew from a bundle alone.
"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from export.graph.composing import BATCH, call, compose, declare, for_each_row, row_shape
from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.decision.edited_head import edited
from gcbm_serve.errors import ExportError
from gcbm_serve.records.contract import (
    HEAD_FILE,
    MAPS,
    MODEL_FILE,
    PIXELS,
    PLAIN_OUTPUTS,
    STATE,
    Array,
    Outputs,
)
from gcbm_serve.records.overrides import LEAVE_ALONE

FEATURES = "encoder/features"
"""Where the pretrained encoder ends, and the layers that read concepts begin."""
READINGS = {name: f"trust/trusted/{name}" for name in PLAIN_OUTPUTS}
"""The head's own outputs, in a graph that goes on to the rule."""
_ROW_OVERRIDES = "head/concept_override"
"""Up to format 3, the head itself took the overrides here."""


def head_part(graph: ir.Graph) -> ir.Graph:
    """From `state` to `class_logits` and `concept_probs`, as the image alone gives them."""
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    inputs = [name for name in (STATE, _ROW_OVERRIDES) if name in values]
    ends = [READINGS[name] if READINGS[name] in values else name for name in PLAIN_OUTPUTS]
    outputs = [declare(name, np.float32, [BATCH, *row_shape(values[name])]) for name in PLAIN_OUTPUTS]
    for end, output in zip(ends, outputs, strict=True):
        values[end].type = output.type  # Format 2 didn't store it.
    try:
        part = ir.convenience.extract(graph, inputs, ends)
    except ValueError as error:
        raise ExportError(
            "This head is not as gcbm export wrote it, so its graphs can't be made anew."
        ) from error

    def read(state: Array) -> dict[str, Array]:
        nothing = for_each_row(np.float32(LEAVE_ALONE), state, *row_shape(outputs[1]))
        found = call(part, **{STATE: state, _ROW_OVERRIDES: nothing})
        return dict(zip(PLAIN_OUTPUTS, found.values(), strict=True))

    return compose(read, [values[STATE]], outputs)


def edited_part(head: ir.Graph, model: ModelDescription, first_edit: int = 0) -> ir.Graph:
    """The `head` part, which has the model's edits before `first_edit`, with the others too."""
    read = edited(lambda state: Outputs(**call(head, state=state), state=state), model, first_edit)
    sizes = zip(PLAIN_OUTPUTS, (len(model.classes), len(model.concepts)), strict=True)
    outputs = [declare(name, np.float32, [BATCH, size]) for name, size in sizes]
    return compose(lambda state: read(state).named(), head.inputs, outputs)


def encoder_part(graph: ir.Graph) -> ir.Graph:
    """From `pixels` to the `state`, the features and any maps."""
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    return ir.convenience.extract(
        graph, [PIXELS], [name for name in (STATE, FEATURES, MAPS) if name in values]
    )


def backbone_of(encoder: ir.Graph) -> set[str | None]:
    """The names of the pretrained encoder's nodes."""
    return {node.name for node in ir.convenience.extract(encoder, [PIXELS], [FEATURES])}


class ModelParts(NamedTuple):
    head: ir.Graph
    encoders: dict[str, ir.Graph]
    """By the path in the bundle of the graph that holds each."""

    @classmethod
    def read(cls, bundle: Bundle, *files: str) -> "ModelParts":
        """The encoders are those of the `files`, or else of each stage's `model.onnx`."""
        files = files or tuple(stage.listed(MODEL_FILE) for stage in bundle.stages())
        head = head_part(ir.load(bundle.folder / HEAD_FILE).graph)
        return cls(head, {file: encoder_part(ir.load(bundle.folder / file).graph) for file in files})
