"""The check that exported graphs compute what PyTorch does."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
import torch

from export.checks.fidelity import random_overrides
from export.checks.images import Sample
from export.graph.composing import serialized
from export.graph.model import head_graph, model_graph
from export.graph.parts import HeadPart
from export.graph.tracing import PixelsToState
from gcbm_serve.backends.head import Head
from gcbm_serve.backends.onnx_runtime import cpu_session, run_graph
from gcbm_serve.backends.self_test import differences
from gcbm_serve.bundle.manifest import ModelDescription, Parity
from gcbm_serve.errors import ExportError
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import (
    HEAD_FILE,
    MAPS,
    MODEL_FILE,
    MODEL_OUTPUTS,
    OVERRIDE,
    PIXELS,
    Floats,
    Outputs,
)
from gcbm_serve.records.trust import AUTO
from gcbm_serve.system.terminal import notice
from training.models.inference import TorchHead
from training.runs.run import Run

TOLERANCE = 1e-3
BATCH_SIZES = (1, 2, 5)  # Tracing used 2, so the others show that the batch is free.


def check_parity(
    encoder: ir.Graph, head: HeadPart, module: PixelsToState, run: Run, sample: Sample
) -> Parity:
    """Compare every output of the two parts' plain graphs with PyTorch's."""
    pixels = sample.pixels[np.arange(sum(BATCH_SIZES)) % len(sample.pixels)]
    model, answer = cpu_session(serialized(model_graph(encoder, head))), Head(serialized(head_graph(head)))
    rng, largest = np.random.default_rng(0), 0.0
    for batch in np.split(pixels, np.cumsum(BATCH_SIZES)[:-1]):
        with torch.inference_mode():
            state, _, *maps = (one.numpy() for one in module.state_and_features(torch.from_numpy(batch)))
        for case, override in _overrides(run.index, len(batch), rng):
            expected, inputs = run.head(state, override), {PIXELS: batch, OVERRIDE: override}
            found = {MODEL_FILE: Outputs.of(run_graph(model, inputs)), HEAD_FILE: answer(state, override)}
            for file, outputs in found.items():
                subject = f"{file}, on {len(batch)} images with {case},"
                largest = max(largest, _compare(outputs, expected, subject))
        if maps:
            difference = np.abs(found[MODEL_FILE].concept_maps - maps[0]).max()
            largest = max(largest, _tolerated({MAPS: float(difference)}, MODEL_FILE))
    kind = "synthetic images" if sample.synthetic else "images"
    notice(f"On {len(pixels)} {kind}, ONNX Runtime and PyTorch differ by at most {largest:.1e}.")
    return Parity(images=len(pixels), synthetic=sample.synthetic, max_difference=largest)


def check_weighing(head: Head, reference: TorchHead, model: ModelDescription, state: Floats) -> None:
    """Compare the weighing in `head` with the equations that it was traced from. `state` is `[1, S]`."""
    if not model.weighs:
        return
    states = state.repeat(max(BATCH_SIZES), 0)
    override = random_overrides(model, len(states), np.random.default_rng(0))
    for trust in (AUTO, 0.7):
        subject = f"{HEAD_FILE}, at a trust of {trust},"
        _compare(head(states, override, trust), reference(states, override, trust), subject)


def _overrides(
    schema: ConceptSchema, rows: int, rng: np.random.Generator
) -> Iterator[tuple[str, Floats | None]]:
    yield "no override", None
    yield "one override for all", random_overrides(schema, 1, rng)
    if rows > 1:
        yield "an override each", random_overrides(schema, rows, rng)


def _compare(found: Outputs, expected: Outputs, subject: str) -> float:
    for name in MODEL_OUTPUTS:
        ours, theirs = getattr(found, name), getattr(expected, name)
        if ours.shape != theirs.shape:
            raise ExportError(f"{subject} gives {name} the shape {ours.shape}, not {theirs.shape}.")
    return _tolerated(differences(found, expected), subject)


def _tolerated(largest: dict[str, float], subject: str) -> float:
    for name, difference in largest.items():
        if not difference <= TOLERANCE:  # Written so that NaN fails.
            raise ExportError(
                f"{subject} differs from PyTorch by {difference:.2g} in {name}, where {TOLERANCE:g} is "
                "allowed. No bundle was written."
            )
    return max(largest.values())
