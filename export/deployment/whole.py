"""A bundle as one graph with the inputs and outputs of `model.onnx`, even if it is a cascade of two."""

import onnx
from onnx import helper
from onnx.utils import Extractor

from export.graph.rewriting import attach, parse
from export.graph.weighing import add_weighing, load_plain
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.model.contract import HEAD_FILE, MODEL_FILE, PIXELS, STATE

# As in `CascadeBackend`, NaN goes on.
_UNSURE = """
unsure (first_logits) => (unsure, any_unsure) {
    logits = Cast <to = 11> (first_logits)
    probs = Softmax (logits)
    sureness = ReduceMax <keepdims = 0> (probs, across)
    sure = GreaterOrEqual (sureness, threshold)
    unsure = Not (sure)
    marks = Cast <to = 6> (unsure)
    most = ReduceMax <keepdims = 0> (marks)
    any_unsure = Cast <to = 9> (most)
}"""
_TAKE = "take (pixels, unsure) => (doubtful) { doubtful = Compress <axis = 0> (pixels, unsure) }"
_MIX = """
mix (first_state, better_state, unsure) => (mixed_state) {
    found = NonZero (unsure)
    rows = Transpose (found)
    mixed_state = ScatterND (first_state, rows, better_state)
}"""


def whole_model(bundle: Bundle) -> onnx.ModelProto:
    if (cascade := bundle.manifest.cascade) is None:
        return onnx.load(bundle.folder / MODEL_FILE)
    first, main = (load_plain(stage.graphs / MODEL_FILE) for stage in bundle.stages())
    graph = helper.make_graph([], "cascade", main.graph.input, main.graph.output)
    attach(
        graph,
        _from_pixels(first, STATE, "class_logits"),
        "first",
        state="first_state",
        class_logits="first_logits",
    )
    attach(graph, parse(_UNSURE, threshold=cascade.threshold, across=[1]), "sureness")

    go_on, stop = _branch("mixed_state"), _branch("kept_state")
    attach(go_on, parse(_TAKE), "take")
    attach(go_on, _from_pixels(main, STATE), "main", pixels="doubtful", state="better_state")
    attach(go_on, parse(_MIX), "mix")
    stop.node.append(helper.make_node("Identity", ["first_state"], ["kept_state"]))
    graph.node.append(helper.make_node("If", ["any_unsure"], [STATE], then_branch=go_on, else_branch=stop))

    head = load_plain(bundle.folder / HEAD_FILE).graph
    graph.node.extend(head.node)
    graph.initializer.extend(head.initializer)
    opsets = {opset.domain: opset for model in (first, main) for opset in model.opset_import}
    whole = helper.make_model(graph, ir_version=main.ir_version, opset_imports=list(opsets.values()))
    add_weighing(whole, head, bundle.manifest)
    return whole


def _from_pixels(model: onnx.ModelProto, *outputs: str) -> onnx.GraphProto:
    """What gives `outputs` with no override."""
    return Extractor(model).extract_model([PIXELS], list(outputs)).graph


def _branch(output: str) -> onnx.GraphProto:
    return helper.make_graph(
        [], output, [], [helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)]
    )
