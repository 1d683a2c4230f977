"""`Assessor` as ONNX nodes: calibrated probabilities, the label, novelty and `needs_review`."""

import numpy as np
import onnx

from export.graph.rewriting import attach, parse
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.model.novelty import Distance, Gaussian

_CLASSES = """
classes (class_logits) => (class_probs, label, confidence) {
    logits = Cast <to = 11> (class_logits)
    cooled = Div (logits, temperature)
    probs = Softmax (cooled)
    class_probs = Cast <to = 1> (probs)
    confidence = ReduceMax <keepdims = 0> (probs, across)
    winner = ArgMax <axis = 1, keepdims = 0> (class_logits)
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
review (unfamiliarity, confidence, undisputed) => (novelty, needs_review) {
    novelty = Cast <to = 1> (unfamiliarity)
    familiar = LessOrEqual (unfamiliarity, one)
    sure = Greater (confidence, threshold)
    undoubted = And (familiar, sure)
    trusted = And (undoubted, undisputed)
    needs_review = Not (trusted)
}"""

_NO_REVIEW = "no_review (undisputed) => (needs_review) { needs_review = Not (undisputed) }"

_DISPUTE = """
dispute (class_logits, class_logits_if_trusted) => (undisputed) {
    winner = ArgMax <axis = 1, keepdims = 0> (class_logits)
    if_trusted = ArgMax <axis = 1, keepdims = 0> (class_logits_if_trusted)
    undisputed = Equal (winner, if_trusted)
}"""


def add_assessing(graph: onnx.GraphProto, manifest: Manifest) -> None:
    """Add the nodes that follow `class_logits` and `state`. An uncalibrated model gets no `novelty`."""
    calibration, names = manifest.triage, np.array(manifest.classes, object)
    attach(graph, parse(_CLASSES, temperature=manifest.temperature, names=names, across=[1]), "classes")
    trusted = "class_logits_if_trusted" if manifest.weighing else "class_logits"
    attach(graph, parse(_DISPUTE), "dispute", class_logits_if_trusted=trusted)
    if calibration is None:
        attach(graph, parse(_NO_REVIEW), "review")
        return
    blank = calibration.novelty.blank
    attach(graph, _distance(calibration.novelty), "training", distance="from_training")
    if blank:
        attach(graph, _distance(blank), "blank", distance="from_blank")
        attach(graph, parse(_NEAR_BLANK, two=2.0), "near_blank")
    review = parse(_REVIEW, one=1.0, threshold=calibration.threshold.confidence)
    attach(graph, review, "review", unfamiliarity="unfamiliarity" if blank else "from_training")


def _distance(gaussian: Gaussian) -> onnx.GraphProto:
    unpacked = Distance(gaussian)
    arrays = {"mean": unpacked.mean, "directions": unpacked.directions.T, "shrinkage": unpacked.shrinkage}
    return parse(_DISTANCE, **arrays, limit=unpacked.limit, zero=0.0, across=[1])
