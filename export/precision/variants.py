"""Turning fp32 graphs into those of another precision, which are kept only if they answer alike."""

from pathlib import Path

import onnx

from export.checks.fidelity import Tolerances, compare, states_of
from export.checks.images import Sample
from export.graph.finishing import save_graph
from export.precision.half import to_half
from export.precision.int8 import FOR_CPU, FOR_TENSORRT, measure_ranges, to_int8
from gcbm_serve.backends.head import Head
from gcbm_serve.bundle.engines import TENSORRT_GRAPH_FILE
from gcbm_serve.bundle.manifest import Fidelity
from gcbm_serve.errors import ExportError
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import HEAD_FILE, MODEL_FILE
from gcbm_serve.system.terminal import notice


def half_graphs(model: onnx.ModelProto) -> dict[str, onnx.ModelProto]:
    return {MODEL_FILE: to_half(model)}


def int8_graphs(model: onnx.ModelProto, calibration: Pixels) -> dict[str, onnx.ModelProto]:
    ranges = measure_ranges(model, calibration)
    if not ranges:
        raise ExportError("This encoder has no layer that int8 applies to. Export it as fp16 or fp32.")
    return {
        MODEL_FILE: to_int8(model, ranges, FOR_CPU),
        TENSORRT_GRAPH_FILE: to_half(to_int8(model, ranges, FOR_TENSORRT)),
    }


def write_variant(
    folder: Path,
    graphs: dict[str, onnx.ModelProto],
    limits: Tolerances,
    schema: ConceptSchema,
    sample: Sample,
) -> dict[str, Fidelity]:
    """Put `graphs` in the place of the fp32 `model.onnx` in `folder`, and measure each against it."""
    head, measured = Head(folder / HEAD_FILE), {}
    expected = states_of(folder / MODEL_FILE, sample.pixels, "Running fp32")
    for file, graph in graphs.items():
        save_graph(graph, folder / file)
        found = states_of(folder / file, sample.pixels, f"Measuring {file}")
        measured[file] = compare(found, expected, head, schema, sample.synthetic)
        limits.enforce(
            measured[file], f"In this precision, {file}", "No bundle was written. Use a higher --precision."
        )
        notice(f"{file} against fp32: {measured[file]}.")
    return measured
