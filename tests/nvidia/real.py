"""NVIDIA's real libraries, as far as they go without a GPU."""

import json
from importlib.util import find_spec

import pytest

from export.targets.tensorrt.build import build
from gcbm_serve.bundle.engines import BuildOptions
from gcbm_serve.bundle.opening import open_bundle


def require(module):
    if find_spec(module) is None:
        pytest.skip(f"{module} is not installed. It has wheels for Linux and Windows only (see docs/edge.md)")


def assert_builds(bundle):
    """Build a real engine, and compare the tensors that TensorRT found with the bundle's contract."""
    require("tensorrt_rtx")
    folder, manifest = build(bundle, BuildOptions(max_batch=4)), open_bundle(bundle).manifest
    index = json.loads((folder / "engine.json").read_text())
    side, concepts = manifest.preprocessing.size, len(manifest.concepts)

    def floats(*shape):
        return {"dtype": "float32", "shape": [-1, *shape]}

    weighed = {
        "trust_used": floats(),
        "answer_doubt": floats(concepts),
        "class_logits_if_trusted": floats(len(manifest.classes)),
    }
    assert index["inputs"] == {
        "pixels": {"dtype": "uint8", "shape": [-1, side, side, 3]},
        "concept_override": floats(concepts),
        "trust": floats(),
    }
    assert index["outputs"] == {
        "class_logits": floats(len(manifest.classes)),
        "concept_probs": floats(concepts),
        "contributions": floats(concepts),
        "bias": floats(),
        "state": floats(manifest.state_size),
        **weighed,
        **({"concept_maps": floats(concepts, *[manifest.places.grid] * 2)} if manifest.places else {}),
    }
    assert (folder / "model.engine").stat().st_size > (bundle / "head.onnx").stat().st_size / 2
    return index
