"""A bundle as one graph that answers as `Predictor` does, even if it is a cascade of two."""

from functools import reduce

import numpy as np
import onnx_ir as ir

from export.graph.composing import BATCH, Tensors, branch, call, compose, declare
from export.graph.model import model_graph
from export.graph.parts import FEATURES, ModelParts
from export.graph.symbols import constant, op
from gcbm_serve.backends.cascade import sureness
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.bundle.tensors import AnswerTensors
from gcbm_serve.bundle.tuning import FIRST_STAGE
from gcbm_serve.records.calibration import Assessor
from gcbm_serve.records.contract import MAPS, MODEL_FILE, STATE, Array, Outputs


def whole_graph(parts: ModelParts, manifest: Manifest) -> ir.Graph:
    """It has the inputs and outputs of `model.onnx`."""
    encoder = parts.encoders[MODEL_FILE]
    if manifest.cascade:
        first = parts.encoders[f"{FIRST_STAGE}/{MODEL_FILE}"]
        encoder = _cascade(first, encoder, parts.head, manifest.cascade.threshold)
    return model_graph(encoder, parts.head, manifest)


def assessed(graph: ir.Graph, manifest: Manifest) -> ir.Graph:
    """`graph` with the outputs of `AnswerTensors`, but for its own input. Maps stay last."""
    names = ir.StringTensor(
        [name.encode() for name in manifest.classes], shape=ir.Shape([len(manifest.classes)])
    )

    def assess(**inputs: Array) -> Tensors:
        tensors = inputs | call(graph, **inputs)
        decision = Assessor(manifest.calibration).decision(Outputs.of(tensors))
        return tensors | {
            "label": constant(names)[decision.labels],
            "class_probs": decision.class_probs,
            "novelty": decision.novelty,
            "needs_review": reduce(np.bitwise_or, decision.doubts.values()),
        }

    layout, given = AnswerTensors(manifest).layout, {value.name for value in graph.inputs}
    outputs = [
        declare(name, dtype, [BATCH, *shape]) for name, (dtype, shape) in layout.items() if name not in given
    ]
    return compose(
        assess, graph.inputs, [*outputs, *(value for value in graph.outputs if value.name == MAPS)]
    )


def _cascade(first: ir.Graph, main: ir.Graph, head: ir.Graph, threshold: float) -> ir.Graph:
    """Two encoders as one. As in `CascadeBackend`, NaN goes on to the second."""
    outputs = [value for value in main.outputs if value.name != FEATURES]
    names = [str(value.name) for value in outputs]

    def encode(pixels: Array) -> Tensors:
        quick = call(first, pixels=pixels)
        unsure = ~(sureness(Outputs.of(quick | call(head, state=quick[STATE]))) >= threshold)

        def mixed() -> list[Array]:
            better = call(main, pixels=np.compress(unsure, pixels, axis=0))
            rows = op("NonZero", unsure, dtype=np.int64).transpose(1, 0)
            return [op("ScatterND", quick[name], rows, better[name]) for name in names]

        results = branch(unsure.any(), mixed, lambda: [quick[name] for name in names])
        return dict(zip(names, results, strict=True))

    return compose(encode, main.inputs, outputs)
