"""An fp32 encoder in another precision, which is kept only if it answers alike."""

from pathlib import Path

import onnx_ir as ir

from export.checks.fidelity import Tolerances, compare, states_of
from export.checks.images import ExportImages
from export.graph.composing import serialized
from export.graph.model import model_graph, rule_of
from export.precision.half import to_half
from export.precision.int8 import FOR_CPU, FOR_TENSORRT, measure_ranges, to_int8
from gcbm_serve.backends.self_test import reference_session
from gcbm_serve.bundle.engines import TENSORRT_GRAPH_FILE
from gcbm_serve.bundle.manifest import Fidelity, ModelDescription
from gcbm_serve.records.contract import MODEL_FILE, Floats
from gcbm_serve.system.terminal import notice

_ADVICE = "No bundle was written. Use a higher --precision."


def checked_variants(
    encoder: ir.Graph, head: ir.Graph, model: ModelDescription, images: ExportImages, limits: Tolerances
) -> tuple[dict[str, ir.Graph], dict[str, Fidelity]]:
    """The encoder of each file, and its fidelity. They are int8 if there is a calibration, else fp16."""
    if images.calibration is None:
        variants = {MODEL_FILE: to_half(encoder)}
    else:
        ranges = measure_ranges(encoder, images.calibration)
        variants = {
            MODEL_FILE: to_int8(encoder, ranges, FOR_CPU),
            TENSORRT_GRAPH_FILE: to_half(to_int8(encoder, ranges, FOR_TENSORRT)),
        }

    def states(part: ir.Graph, file: str, description: str) -> Floats:
        session = reference_session(Path(file), serialized(model_graph(part, head)))
        return states_of(session, images.check.pixels, description)

    rule, measured = rule_of(head, model), {}
    expected = states(encoder, MODEL_FILE, "Running fp32")
    for file, variant in variants.items():
        found = states(variant, file, f"Measuring {file}")
        compared = compare(found, expected, rule, images.check.synthetic)
        measured[file] = limits.enforce(compared, f"In this precision, {file}", _ADVICE)
        notice(f"{file} against fp32: {measured[file]}.")
    return variants, measured
