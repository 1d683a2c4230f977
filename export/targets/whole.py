"""A bundle as one graph with the inputs and outputs of `model.onnx`, even if it is a cascade of two."""

import onnx
from onnx import helper
from onnx.utils import Extractor

from export.graph.rewriting import attach, parse
from export.graph.weighing import load_plain, weighed
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.bundle.tuning import Cascade
from gcbm_serve.records.contract import HEAD_FILE, MAPS, MODEL_FILE, PIXELS, STATE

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
mix (first, better, unsure) => (mixed) {
    found = NonZero (unsure)
    rows = Transpose (found)
    mixed = ScatterND (first, rows, better)
}"""


def whole_model(bundle: Bundle) -> onnx.ModelProto:
    cascade = bundle.manifest.cascade
    plain = _both_stages(bundle, cascade) if cascade else load_plain(bundle.folder / MODEL_FILE)
    return weighed(plain, bundle)


def _both_stages(bundle: Bundle, cascade: Cascade) -> onnx.ModelProto:
    first, main = (load_plain(stage.graphs / MODEL_FILE) for stage in bundle.stages())
    graph = helper.make_graph([], "cascade", main.graph.input, main.graph.output)
    mixed = [STATE, MAPS] if bundle.manifest.places else [STATE]
    firsts, betters = ({name: f"{stage}_{name}" for name in mixed} for stage in ("first", "better"))
    attach(graph, _from_pixels(first, *mixed, "class_logits"), "first", **firsts, class_logits="first_logits")
    attach(graph, parse(_UNSURE, threshold=cascade.threshold, across=[1]), "sureness")

    go_on, stop = _branch("mixed", mixed), _branch("kept", mixed)
    attach(go_on, parse(_TAKE), "take")
    attach(go_on, _from_pixels(main, *mixed), "main", pixels="doubtful", **betters)
    for name in mixed:
        attach(
            go_on, parse(_MIX), f"mix_{name}", first=firsts[name], better=betters[name], mixed=f"mixed_{name}"
        )
        stop.node.append(helper.make_node("Identity", [firsts[name]], [f"kept_{name}"]))
    graph.node.append(helper.make_node("If", ["any_unsure"], mixed, then_branch=go_on, else_branch=stop))

    head = load_plain(bundle.folder / HEAD_FILE).graph
    graph.node.extend(head.node)
    graph.initializer.extend(head.initializer)
    opsets = {opset.domain: opset for model in (first, main) for opset in model.opset_import}
    return helper.make_model(graph, ir_version=main.ir_version, opset_imports=list(opsets.values()))


def _from_pixels(model: onnx.ModelProto, *outputs: str) -> onnx.GraphProto:
    """What gives `outputs` with no override."""
    return Extractor(model).extract_model([PIXELS], list(outputs)).graph


def _branch(title: str, names: list[str]) -> onnx.GraphProto:
    outputs = [
        helper.make_tensor_value_info(f"{title}_{name}", onnx.TensorProto.FLOAT, None) for name in names
    ]
    return helper.make_graph([], title, [], outputs)
