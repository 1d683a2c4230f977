"""A bundle's graphs: `head.onnx`, and `model.onnx`, which is an encoder and then the same head."""

from functools import partial

import numpy as np
import onnx_ir as ir

from export.graph.composing import BATCH, Tensors, branch, call, compose, declare, for_each_row, row_shape
from export.graph.parts import FEATURES, ROW_OVERRIDES, TRUSTED, HeadPart
from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.inference.weighing import Weigher, class_to_explain
from gcbm_serve.records.contract import (
    EXPLAINED,
    HEAD_OUTPUTS,
    MAPS,
    OVERRIDE,
    STATE,
    TRUST,
    TRUST_OUTPUTS,
    Array,
    Outputs,
)
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.records.trust import AUTO, trust_input


def head_graph(head: HeadPart, model: ModelDescription | None = None, any_class: bool = True) -> ir.Graph:
    """Without a `model` that weighs answers, a graph is plain: it takes no `trust`.

    To explain `any_class` and not only the winner, it takes `explained_class`.
    """
    inputs, outputs = _signature(head, model)
    if any_class:
        inputs.append(declare(EXPLAINED, np.float32, ["explained_rows"], default=[-1]))
    return compose(partial(_answer, head, model), [head.classify.inputs[0], *inputs], outputs)


def model_graph(
    encoder: ir.Graph, head: HeadPart, model: ModelDescription | None = None, static: bool = False
) -> ir.Graph:
    """A `static` graph does the same work whatever it is fed, to the same result.

    TensorRT has no Compress, and a CUDA graph can't hold a branch, for which the host would have to wait.
    """

    def encode_and_answer(pixels: Array, **given: Array) -> Tensors:
        encoded = call(encoder, pixels=pixels)
        if FEATURES in encoded:  # A cascade has none of its own.
            encoded[FEATURES].value.name = FEATURES
        return encoded | _answer(head, model, encoded[STATE], **given, static=static)

    inputs, outputs = _signature(head, model)
    outputs.insert(len(HEAD_OUTPUTS), head.classify.inputs[0])
    outputs += [value for value in encoder.outputs if value.name == MAPS]
    return compose(encode_and_answer, [*encoder.inputs, *inputs], outputs)


def _signature(head: HeadPart, model: ModelDescription | None) -> tuple[list[ir.Value], list[ir.Value]]:
    """The inputs besides the state, each of one row or of one for each image, and the outputs."""
    classes, concepts = map(row_shape, head.classify.outputs)
    untouched = np.full((1, *concepts), LEAVE_ALONE)
    inputs = [declare(OVERRIDE, np.float32, ["override_rows", *concepts], untouched)]
    outputs = [*head.classify.outputs, *head.explain.outputs]
    if model and model.weighs:
        inputs.append(declare(TRUST, np.float32, ["trust_rows"], trust_input(model.trust)))
        shapes = zip(TRUST_OUTPUTS, [(), concepts, classes], strict=True)
        outputs += [declare(name, np.float32, [BATCH, *shape]) for name, shape in shapes]
    return inputs, outputs


def _answer(
    head: HeadPart,
    model: ModelDescription | None,
    state: Array,
    concept_override: Array,
    trust: Array = None,
    explained_class: Array = None,
    static: bool = False,
) -> Tensors:
    """The head takes the overrides at their word. The weighing follows, if any has a trust below 1."""

    def run_head(override: Array, explained: Array = None) -> Outputs:
        inputs = {STATE: state, OVERRIDE: override}
        found = call(head.classify, **inputs)
        if explained is None:
            explained = class_to_explain(found["class_logits"], explained_class)
        return Outputs(**found, **call(head.explain, **inputs, explained_class=explained), state=state)

    override = for_each_row(concept_override, state, *row_shape(head.classify.inputs[1]))
    override.value.name = ROW_OVERRIDES
    trusted = run_head(override)
    if not (model and model.weighs):
        return trusted.named()
    for name, inner in TRUSTED.items():
        getattr(trusted, name).value.name = inner
    trust, names = for_each_row(trust, state), (*HEAD_OUTPUTS, *TRUST_OUTPUTS)

    def weighed() -> list[Array]:
        weigh = Weigher(model, model.weighing, model.temperature, dense=static)
        outputs = weigh(run_head, trusted, override, trust, explained_class)
        return [getattr(outputs, name) for name in names]

    def at_their_word() -> list[Array]:
        presumed = np.where(trust < 0, model.presumed(AUTO), trust)
        outputs = [getattr(trusted, name) for name in HEAD_OUTPUTS]
        return [*outputs, presumed, 0 * override, trusted.class_logits]

    is_wanted = (trust < 1).any() & (override.max() >= 0)
    return dict(zip(names, weighed() if static else branch(is_wanted, weighed, at_their_word), strict=True))
