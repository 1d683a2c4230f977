"""`Assessor` as ONNX nodes: calibrated probabilities, the label, novelty and `needs_review`."""

import numpy as np
import onnx
from onnx import helper

from export.graph.rewriting import attach, parse
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.bundle.tensors import AnswerTensors
from gcbm_serve.records.calibration import offsets
from gcbm_serve.records.contract import MAPS
from gcbm_serve.records.novelty import Distance, Gaussian

_CLASSES = """
classes (class_logits) => (class_probs, label, probs, confidence, winner) {
    logits = Cast <to = 11> (class_logits)
    cooled = Div (logits, temperature)
    probs = Softmax (cooled)
    class_probs = Cast <to = 1> (probs)
    confidence = ReduceMax <keepdims = 0> (probs, across)
    leaning = Add (class_logits, offsets)
    winner = ArgMax <axis = 1, keepdims = 0> (leaning)
    label = Gather (names, winner)
}"""

_DISTANCE = """
distance (state) => (distance) {
    exact = Cast <to = 11> (state)
    centred = Sub (exact, mean)
    along = MatMul (centred, directions)
    along_squared = Mul (along, along)
    shrunk = Mul (along_squared, shrinkage)
    explained = ReduceSum <keepdims = 0> (shrunk, across)
    whole = ReduceSumSquare <keepdims = 0> (centred, across)
    rest = Sub (whole, explained)
    squared = Max (rest, zero)
    plain = Sqrt (squared)
    distance = Div (plain, limit)
}"""

_NEAR_BLANK = """
near_blank (from_training, from_blank) => (unfamiliarity) {
    nearness = Sub (two, from_blank)
    unfamiliarity = Max (from_training, nearness)
}"""

# Each test is one that NaN fails.
_REVIEW = """
review (unfamiliarity, class_logits, winner, probs, confidence, undisputed) => (novelty, needs_review) {
    novelty = Cast <to = 1> (unfamiliarity)
    familiar = LessOrEqual (unfamiliarity, one)
    confident = Greater (confidence, threshold)
    above = Greater (probs, lows)
    below = LessOrEqual (probs, highs)
    within = And (above, below)
    counted = Cast <to = 11> (within)
    bands = ReduceSum <keepdims = 0> (counted, across)
    outside = Less (bands, one)
    likeliest = ArgMax <axis = 1, keepdims = 0> (class_logits)
    unruled = Equal (winner, likeliest)
    plain = And (outside, unruled)
    sure = And (confident, plain)
    undoubted = And (familiar, sure)
    trusted = And (undoubted, undisputed)
    needs_review = Not (trusted)
}"""

_NO_REVIEW = "no_review (undisputed) => (needs_review) { needs_review = Not (undisputed) }"

_DISPUTE = """
dispute (winner, class_logits_if_trusted) => (undisputed) {
    leaning = Add (class_logits_if_trusted, offsets)
    if_trusted = ArgMax <axis = 1, keepdims = 0> (leaning)
    undisputed = Equal (winner, if_trusted)
}"""


def add_assessing(graph: onnx.GraphProto, manifest: Manifest) -> None:
    """Give a bundle's graph the outputs of `AnswerTensors`, but for its own input. Maps stay last."""
    inputs, maps = {value.name for value in graph.input}, [one for one in graph.output if one.name == MAPS]
    batch = graph.input[0].type.tensor_type.shape.dim[0].dim_param
    outputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), [batch, *shape])
        for name, (dtype, shape) in AnswerTensors(manifest).layout.items()
        if name not in inputs
    ]
    del graph.output[:]
    graph.output.extend([*outputs, *maps])
    _add_nodes(graph, manifest)


def _add_nodes(graph: onnx.GraphProto, manifest: Manifest) -> None:
    """Those that follow `class_logits` and `state`. An uncalibrated model gets no `novelty`."""
    calibration, names = manifest.calibration, np.array(manifest.classes, object)
    added = offsets(calibration.rule, len(names))
    classes = parse(_CLASSES, temperature=manifest.temperature, names=names, offsets=added, across=[1])
    attach(graph, classes, "classes")
    trusted = "class_logits_if_trusted" if manifest.weighs else "class_logits"
    attach(graph, parse(_DISPUTE, offsets=added), "dispute", class_logits_if_trusted=trusted)
    if calibration.novelty is None:
        attach(graph, parse(_NO_REVIEW), "review")
        return
    blank = calibration.novelty.blank
    attach(graph, _distance(calibration.novelty), "training", distance="from_training")
    if blank:
        attach(graph, _distance(blank), "blank", distance="from_blank")
        attach(graph, parse(_NEAR_BLANK, two=2.0), "near_blank")
    threshold, (lows, highs) = calibration.threshold, np.ones((2, len(names)))
    for band in threshold.bands:
        lows[band.position], highs[band.position] = band.low, band.high
    review = parse(_REVIEW, one=1.0, threshold=threshold.confidence, lows=lows, highs=highs, across=[1])
    attach(graph, review, "review", unfamiliarity="unfamiliarity" if blank else "from_training")


def _distance(gaussian: Gaussian) -> onnx.GraphProto:
    unpacked = Distance(gaussian)
    arrays = {"mean": unpacked.mean, "directions": unpacked.directions.T, "shrinkage": unpacked.shrinkage}
    return parse(_DISTANCE, **arrays, limit=unpacked.limit, zero=0.0, across=[1])
