"""The two plain parts of a model: its encoder and its head, as PyTorch traced them.

All else in a bundle's graphs follows from its manifest. The parts are cut out again at tensors that have the
same names in every format, so graphs can be composed anew from a bundle alone.
"""

from collections.abc import Mapping
from typing import NamedTuple

import onnx_ir as ir

from export.graph.composing import BATCH, declare, row_shape
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import ExportError
from gcbm_serve.records.contract import (
    EXPLAINED,
    HEAD_FILE,
    HEAD_OUTPUTS,
    MAPS,
    MODEL_FILE,
    OVERRIDE,
    PIXELS,
    STATE,
)

FEATURES = "encoder/features"
"""Where the pretrained encoder ends, and the layers that read concepts begin."""
ROW_OVERRIDES = "head/concept_override"
"""The overrides as the head takes them, with a row for each state."""
TRUSTED = {name: f"trust/trusted/{name}" for name in HEAD_OUTPUTS}
"""The head's outputs in a graph that goes on to weigh them."""

_Ends = Mapping[ir.Value, ir.Value]
"""The tensors at which a graph is cut, and what the part declares each as."""


class HeadPart(NamedTuple):
    classify: ir.Graph
    """From `state` and `concept_override` to `class_logits` and `concept_probs`."""
    explain: ir.Graph
    """From those inputs and `explained_class` to its `contributions` and `bias`."""

    @classmethod
    def of(cls, graph: ir.Graph) -> "HeadPart":
        values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
        outputs = [(values.get(TRUSTED[name], values[name]), values[name]) for name in HEAD_OUTPUTS]
        choices = [node for node in outputs[0][0].consumers() if node.op_type == "ArgMax"]
        if len(choices) != 1 or ROW_OVERRIDES not in values:
            raise ExportError("This head is not as gcbm export wrote it, so its graphs can't be made anew.")
        (explained,) = choices[0].outputs
        if EXPLAINED in values:  # The next node chooses between the winner and that input.
            (explained,) = explained.consumers()[0].outputs
        override = declare(OVERRIDE, "float32", [BATCH, *row_shape(values["concept_probs"])])
        inputs = {values[STATE]: values[STATE], values[ROW_OVERRIDES]: override}
        return cls(
            _cut(graph, inputs, dict(outputs[:2])),
            _cut(graph, inputs | {explained: declare(EXPLAINED, "int64", [BATCH])}, dict(outputs[2:])),
        )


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
    head: HeadPart
    encoders: dict[str, ir.Graph]
    """By the path in the bundle of the graph that holds each."""

    @classmethod
    def read(cls, bundle: Bundle, *files: str) -> "ModelParts":
        """The encoders are those of the `files`, or else of each stage's `model.onnx`."""
        files = files or tuple(stage.listed(MODEL_FILE) for stage in bundle.stages())
        head = HeadPart.of(ir.load(bundle.folder / HEAD_FILE).graph)
        return cls(head, {file: encoder_part(ir.load(bundle.folder / file).graph) for file in files})


def _cut(graph: ir.Graph, inputs: _Ends, outputs: _Ends) -> ir.Graph:
    part = ir.convenience.extract(graph, list(inputs), list(outputs))
    for value, declared in zip(
        [*part.inputs, *part.outputs], [*inputs.values(), *outputs.values()], strict=True
    ):
        value.name, value.type, value.shape = declared.name, declared.type, declared.shape
    return part
