"""One server on the tiny bundle for most tests, and a made-up bundle with 400 concepts and awkward names."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from gcbm_serve.artifacts import BUNDLE
from gcbm_serve.concepts import ConceptSchema
from gcbm_serve.manifest import Manifest
from gcbm_serve.storage import file_sha256

MARKUP = '<img src=x onerror="window.injected=1">'
_SIZE = 8

# From a state, the concepts; from those that are overridden, a push along the edges; then a linear head.
_HEAD = """
    zero = Constant <value = float {0}> ()
    one = Constant <value = int64[1] {1}> ()
    own = MatMul(state, concept_weights)
    alone = Sigmoid(own)
    free = Less(concept_override, zero)
    given = Where(free, alone, concept_override)
    change = Sub(given, alone)
    push = MatMul(change, edge_weights)
    pushed = Add(own, push)
    spread = Sigmoid(pushed)
    concept_probs = Where(free, spread, concept_override)
    class_logits = Gemm <transB = 1> (concept_probs, class_weights)
    winner = ArgMax <axis = 1, keepdims = 0> (class_logits)
    weights = Gather(class_weights, winner)
    contributions = Mul(concept_probs, weights)
    total = ReduceSum <keepdims = 0> (contributions, one)
    bias = Mul(total, zero)
"""
_ENCODER = """
    floats = Cast <to = 1> (pixels)
    flat = Flatten(floats)
    state = MatMul(flat, encoder_weights)
"""


def write_wide_bundle(folder: Path) -> Path:
    """Random weights behind the real contract. Its exclusive groups aren't normalised, which no test needs."""
    random = np.random.default_rng(0)
    names = [MARKUP, "=1+1", 'a "b", c', "__proto__", "-minus::+x", "-minus::@y", "-minus::plain"]
    names += [f"part_{k // 12}::value_{k % 12}" for k in range(400 - len(names))]
    schema = ConceptSchema.from_names(names, exclusive=["-minus", "part_0"])
    classes = [f"{MARKUP} class", "=cmd()", *(f"class {c}" for c in range(198))]
    edges = random.normal(0, 3, (400, 400)) * (random.random((400, 400)) < 0.01) * (1 - np.eye(400))
    weights = {
        "encoder_weights": random.normal(0, 3e-4, (_SIZE * _SIZE * 3, 16)),
        "concept_weights": random.normal(0, 1, (16, 400)),
        "edge_weights": edges,
        "class_weights": random.normal(0, 0.3, (200, 400)),
        "concept_override": -np.ones((1, 400)),
    }
    override = "float[R,400] concept_override"
    outputs = "float[B,200] class_logits, float[B,400] concept_probs, float[B,400] contributions, float[B] bias"
    graphs = {
        "head.onnx": f"(float[B,16] state, {override}) => ({outputs}) {{{_HEAD}}}",
        "model.onnx": f"(uint8[B,{_SIZE},{_SIZE},3] pixels, {override}) => ({outputs}, float[B,16] state) "
        f"{{{_ENCODER}{_HEAD}}}",
    }
    for name, text in graphs.items():
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> wide {text}')
        used = {key: value.astype(np.float32) for key, value in weights.items() if key in text}
        model.graph.initializer.extend(numpy_helper.from_array(value, key) for key, value in used.items())
        onnx.save(model, folder / name)
    manifest = Manifest(
        **schema.model_dump(),
        format_version=1,
        model_id="0123456789abcdef",
        model="graph-cbm",
        classes=classes,
        edges=[
            {"source": names[s], "target": names[t], "weight": edges[s, t], "layer": 0}
            for s, t in np.argwhere(edges)
        ],
        encoder={"name": "random", "revision": "0"},
        preprocessing={"size": _SIZE, "resize": _SIZE, "mean": [0, 0, 0], "std": [1, 1, 1]},
        state_size=16,
        provenance={"created": "2026-01-01T00:00:00Z", "versions": {}, "settings": {}},
        files={name: file_sha256(folder / name) for name in graphs},
    )
    BUNDLE.write_index(folder, manifest)
    return folder


@pytest.fixture(scope="session")
def wide_bundle(tmp_path_factory):
    return write_wide_bundle(tmp_path_factory.mktemp("wide"))
