"""Trying a backend on its bundle's test image. An engine may run, and answer wrongly."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_serve.backends import open_backend
from gcbm_serve.backends.base import Backend
from gcbm_serve.backends.head import Head
from gcbm_serve.backends.onnx_runtime import CPU_PROVIDER, open_session
from gcbm_serve.bundle.engines import TENSORRT_GRAPH_FILE, source_graph
from gcbm_serve.bundle.example import TOLERANCE, Example, digest, draw_image, read_example
from gcbm_serve.bundle.manifest import Manifest, ModelDescription
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import (
    HEAD_FILE,
    HEAD_OUTPUTS,
    MODEL_OUTPUTS,
    PIXELS,
    PLAIN_OUTPUTS,
    STATE,
    Floats,
    Outputs,
)

HEAD_TOLERANCE = 2e-3
"""The head is fp32 in every precision, so from a backend's own state it must match `head.onnx`."""

# On one image, int8's rounding can move a single concept far. This is for the mean over all of them.
_INT8_TOLERANCE = 0.05


def example_of(bundle: Bundle) -> Example:
    """The bundle's test image, with its stored outputs. Without any, those of the CPU stand for them."""
    return read_example(bundle.folder) or drawn_example(bundle.manifest, open_backend("cpu", bundle))


def drawn_example(manifest: Manifest, backend: Backend) -> Example:
    image = draw_image(manifest.preprocessing)
    pixels = manifest.preprocessing(image)[None]
    return Example(image, digest(pixels), backend.run(pixels))


def objection_to(engine: Backend, stage: Bundle) -> str | None:
    """How the engine of this stage fails the test, if it does. Each comparison is one that NaN fails."""
    preprocessing, head = stage.manifest.preprocessing, Head(stage.folder / HEAD_FILE)
    pixels = preprocessing(draw_image(preprocessing))[None]
    found, is_int8 = engine.run(pixels), source_graph(stage) == TENSORRT_GRAPH_FILE
    moves = np.abs(found.concept_probs - head(_expected_state(stage, pixels)).concept_probs)
    off, limit = (moves.mean(), _INT8_TOLERANCE) if is_int8 else (moves.max(), TOLERANCE)
    if not off <= limit:
        return f"on the test image, its concepts are off by {off:.2g}, where {limit:g} is allowed"
    return head_objection(found, head(found.state), stage.manifest, PLAIN_OUTPUTS)


def head_objection(
    found: Outputs, expected: Outputs, model: ModelDescription, names: Sequence[str] = HEAD_OUTPUTS
) -> str | None:
    """`expected` is what the head gives for the states that were `found`."""
    for name, off in differences(found, expected, model, names).items():
        if not off <= HEAD_TOLERANCE:
            allowed = f"where {HEAD_TOLERANCE:g} is allowed"
            return f"its {name} differs from that of {HEAD_FILE} by {off:.2g}, {allowed}"
    return None


def differences(
    found: Outputs, expected: Outputs, model: ModelDescription, names: Sequence[str] = MODEL_OUTPUTS
) -> dict[str, float]:
    """The largest absolute difference in each of these outputs."""
    # Contributions and bias explain the label, which in a near tie may rightly be either class.
    same_label = model.decide(found.class_logits) == model.decide(expected.class_logits)
    largest = {}
    for name in names:
        ours, theirs = getattr(found, name), getattr(expected, name)
        rows = same_label if name in ("contributions", "bias") else slice(None)
        largest[name] = float(np.abs(ours[rows] - theirs[rows]).max(initial=0))
    return largest


def reference_session(graph: Path, content: bytes | None = None) -> Any:
    """x86's integer kernels would saturate on the 8-bit weights of TensorRT's form, which a GPU does not."""
    return open_session(content or graph, [CPU_PROVIDER], integer_kernels=graph.name != TENSORRT_GRAPH_FILE)


def _expected_state(stage: Bundle, pixels: Pixels) -> Floats:
    """The stored outputs are those of `model.onnx` alone. Any other graph is run on the CPU."""
    graph = source_graph(stage)
    if graph != TENSORRT_GRAPH_FILE and not stage.manifest.cascade:
        return example_of(stage).outputs.state
    state: Floats = reference_session(stage.graphs / graph).run([STATE], {PIXELS: pixels})[0]
    return state
