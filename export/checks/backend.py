"""The check that a backend computes what ONNX Runtime does on the CPU with the same graph."""

from pathlib import Path

import numpy as np

from export.checks.fidelity import LIMITS, Tolerances, compare, differences, random_overrides, states_of
from export.checks.gate import GateError
from export.checks.images import Sample, pictures_in, read_pictures, synthetic_pictures
from gcbm_serve.backends.base import Backend
from gcbm_serve.backends.head import Head
from gcbm_serve.bundle.engines import source_graph
from gcbm_serve.bundle.manifest import Fidelity
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import DataError
from gcbm_serve.model.contract import HEAD_FILE, HEAD_OUTPUTS, MODEL_FILE, Outputs

_IMAGES = 28
_SPLITS = (1, 3, 6, 10)  # Batches of 1, 2, 3, 4 and 18: each CUDA graph, and one past the default profile.
_HEAD_TOLERANCE = 2e-3
# Among so few images one near tie would fail a test of agreement, so drift alone decides.
_LIMITS = {
    "fp32": Tolerances(top1_agreement=0, concept_drift=0.001, override_drift=0.002),
    **{precision: limits._replace(top1_agreement=0) for precision, limits in LIMITS.items()},
}


def check_images(bundle: Bundle, folder: Path | None) -> Sample:
    if folder is None:
        return synthetic_pictures(bundle.manifest.preprocessing, _IMAGES)
    sample = read_pictures(pictures_in(folder), bundle.manifest.preprocessing, _IMAGES)
    if sample is None:
        raise DataError(f"{folder} holds no image that can be read.")
    return sample


def check_backend(
    backend: Backend, stage: Bundle, sample: Sample, subject: str, advice: str, precision: str | None = None
) -> Fidelity:
    """Raise `GateError` if `backend` strays further than `precision` may, by default the bundle's own."""
    manifest, head, rng = stage.manifest, Head(stage.folder / HEAD_FILE), np.random.default_rng(0)
    states = []
    for batch in filter(len, np.split(sample.pixels, _SPLITS)):
        for override in (None, random_overrides(manifest, len(batch), rng)):
            found = backend.run(batch, override)
            _check_head(found, head(found.state, override), subject, advice)
        states.append(found.state)
    graph = source_graph(stage) if backend.name == "tensorrt" else MODEL_FILE
    expected = states_of(stage.graphs / graph, sample.pixels, "Checking")
    fidelity = compare(np.concatenate(states), expected, head, manifest, sample.synthetic)
    _LIMITS[precision or manifest.precision].enforce(fidelity, subject, advice)
    return fidelity


def _check_head(found: Outputs, expected: Outputs, subject: str, advice: str) -> None:
    """The head is fp32 in every precision, so from the backend's own state it must match `head.onnx`."""
    for name, difference in differences(found, expected).items():
        if name in HEAD_OUTPUTS and not difference <= _HEAD_TOLERANCE:
            raise GateError(
                f"{subject} is refused: its {name} differs from that of {HEAD_FILE} by {difference:.2g}, "
                f"where {_HEAD_TOLERANCE:g} is allowed. {advice}"
            )
