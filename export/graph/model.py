"""A bundle's graphs: `head.onnx`, and `model.onnx`, which is an encoder and then the same head and rule."""

from functools import cache, partial

import numpy as np
import onnx_ir as ir

from export.graph.composing import (
    BATCH,
    Tensors,
    branch,
    call,
    compose,
    declare,
    for_each_row,
    row_shape,
    serialized,
)
from export.graph.parts import FEATURES, READINGS
from gcbm_serve.backends.head import Head
from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.decision.rule import Rule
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
from gcbm_serve.records.trust import trust_input


def rule_of(head: ir.Graph, model: ModelDescription) -> Rule:
    """On the `head` part, which is loaded only if it is run."""
    session = cache(lambda: Head(serialized(head_graph(head))))
    return Rule(model, lambda states: session()(states))


def head_graph(head: ir.Graph, model: ModelDescription | None = None, any_class: bool = True) -> ir.Graph:
    """Without a `model`, a graph is plain: it has no rule, and gives only what the image says.

    To explain `any_class` and not only the label, it takes `explained_class`.
    """
    inputs, outputs = _signature(head, model)
    if model and any_class:
        inputs.append(declare(EXPLAINED, np.float32, ["explained_rows"], default=[-1]))
    return compose(partial(_answer, head, model), [*head.inputs, *inputs], outputs)


def model_graph(
    encoder: ir.Graph, head: ir.Graph, model: ModelDescription | None = None, static: bool = False
) -> ir.Graph:
    """A `static` graph does the same work whatever it is fed, to the same result.

    A CUDA graph can't hold a branch, for which the host would have to wait.
    """

    def encode_and_answer(pixels: Array, **given: Array) -> Tensors:
        encoded = call(encoder, pixels=pixels)
        if FEATURES in encoded:  # A cascade has none of its own.
            encoded[FEATURES].value.name = FEATURES
        return encoded | _answer(head, model, encoded[STATE], **given, static=static)

    inputs, outputs = _signature(head, model)
    outputs.insert(len(HEAD_OUTPUTS), head.inputs[0])
    outputs += [value for value in encoder.outputs if value.name == MAPS]
    return compose(encode_and_answer, [*encoder.inputs, *inputs], outputs)


def _signature(head: ir.Graph, model: ModelDescription | None) -> tuple[list[ir.Value], list[ir.Value]]:
    """The inputs besides the state, each of one row or of one for each image, and the outputs."""
    if model is None:
        return [], list(head.outputs)
    classes, concepts = map(row_shape, head.outputs)
    inputs = [
        declare(OVERRIDE, np.float32, ["override_rows", *concepts], np.full((1, *concepts), LEAVE_ALONE)),
        declare(TRUST, np.float32, ["trust_rows"], trust_input(model.trust)),
    ]
    shapes = zip(
        HEAD_OUTPUTS + TRUST_OUTPUTS, [classes, concepts, concepts, (), (), concepts, classes], strict=True
    )
    return inputs, [declare(name, np.float32, [BATCH, *shape]) for name, shape in shapes]


def _answer(
    head: ir.Graph,
    model: ModelDescription | None,
    state: Array,
    concept_override: Array = None,
    trust: Array = None,
    explained_class: Array = None,
    static: bool = False,
) -> Tensors:
    plain = Outputs(**call(head, state=state), state=state)
    if model is None:
        return plain.named()
    for name, inner in READINGS.items():
        getattr(plain, name).value.name = inner
    rule, names = rule_of(head, model), HEAD_OUTPUTS + TRUST_OUTPUTS
    override = np.minimum(for_each_row(concept_override, state, len(model.concepts)), 1)
    asked = for_each_row(trust, state), model.track_record(None), explained_class

    def with_answers() -> list[Array]:
        return [*map(rule.of_answers(plain, override, *asked).named().get, names)]

    def without() -> list[Array]:
        return [*map(rule.of_image(plain, *asked).named().get, names)]

    results = with_answers() if static else branch(override.max() >= 0, with_answers, without)
    return dict(zip(names, results, strict=True))
