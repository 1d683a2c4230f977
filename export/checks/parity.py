"""The check that exported graphs compute what PyTorch does."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import onnx_ir as ir
import torch

from export.checks.fidelity import random_overrides
from export.checks.images import Sample
from export.graph.composing import serialized
from export.graph.model import head_graph, model_graph
from export.graph.tracing import PixelsToState
from gcbm_serve.backends.base import Backend
from gcbm_serve.backends.head import Head
from gcbm_serve.backends.onnx_runtime import cpu_session, run_graph
from gcbm_serve.backends.self_test import differences
from gcbm_serve.bundle.manifest import ModelDescription, Parity
from gcbm_serve.decision.rule import Rule
from gcbm_serve.errors import ExportError
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import (
    HEAD_FILE,
    HEAD_OUTPUTS,
    MAPS,
    MODEL_FILE,
    PIXELS,
    PLAIN_OUTPUTS,
    STATE,
    TRUST_OUTPUTS,
    Outputs,
)
from gcbm_serve.records.trust import AUTO, Trust
from gcbm_serve.system.terminal import notice
from training.runs.run import Run

TOLERANCE = 1e-3
BATCH_SIZES = (1, 2, 5)  # Tracing used 2, so the others show that the batch is free.


def check_parity(
    encoder: ir.Graph, head: ir.Graph, module: PixelsToState, run: Run, sample: Sample
) -> Parity:
    """Compare every output of the two parts' plain graphs with PyTorch's."""
    pixels = sample.pixels[np.arange(sum(BATCH_SIZES)) % len(sample.pixels)]
    model, answer = cpu_session(serialized(model_graph(encoder, head))), Head(serialized(head_graph(head)))
    largest = 0.0
    for batch in np.split(pixels, np.cumsum(BATCH_SIZES)[:-1]):
        with torch.inference_mode():
            state, _, *maps = (one.numpy() for one in module.state_and_features(torch.from_numpy(batch)))
        found = {MODEL_FILE: Outputs.of(run_graph(model, {PIXELS: batch})), HEAD_FILE: answer(state)}
        for file, outputs in found.items():
            subject = f"{file}, on {len(batch)} images,"
            difference = _compare(outputs, run.head(state), run.index, (*PLAIN_OUTPUTS, STATE), subject)
            largest = max(largest, difference)
        if maps:
            difference = np.abs(found[MODEL_FILE].concept_maps - maps[0]).max()
            largest = max(largest, _tolerated({MAPS: float(difference)}, MODEL_FILE))
    kind = "synthetic images" if sample.synthetic else "images"
    notice(f"On {len(pixels)} {kind}, ONNX Runtime and PyTorch differ by at most {largest:.1e}.")
    return Parity(images=len(pixels), synthetic=sample.synthetic, max_difference=largest)


def check_rule(backend: Backend, head: Head, rule: Rule, pixels: Pixels) -> None:
    """Compare the rule in both graphs with the equations that it was traced from. `pixels` is one image."""
    rng, rows, model = np.random.default_rng(0), max(BATCH_SIZES), rule.model
    for_all, each = (random_overrides(model, count, rng) for count in (1, rows))
    found = backend.run(pixels, for_all, AUTO)
    _compare(found, rule(found.state, for_all, AUTO), model, HEAD_OUTPUTS, f"{MODEL_FILE}, with overrides,")
    states, trusts = found.state.repeat(rows, 0), list[Trust]((1, 0.7, AUTO))
    for override, trust in product((None, for_all, each), trusts):
        subject, names = f"{HEAD_FILE}, at a trust of {trust},", HEAD_OUTPUTS + TRUST_OUTPUTS
        _compare(head(states, override, trust), rule(states, override, trust), model, names, subject)


def _compare(
    found: Outputs, expected: Outputs, model: ModelDescription, names: Sequence[str], subject: str
) -> float:
    for name in names:
        ours, theirs = getattr(found, name), getattr(expected, name)
        if ours.shape != theirs.shape:
            raise ExportError(f"{subject} gives {name} the shape {ours.shape}, not {theirs.shape}.")
    return _tolerated(differences(found, expected, model, names), subject)


def _tolerated(largest: dict[str, float], subject: str) -> float:
    for name, difference in largest.items():
        if not difference <= TOLERANCE:  # Written so that NaN fails.
            raise ExportError(
                f"{subject} differs from PyTorch by {difference:.2g} in {name}, where {TOLERANCE:g} is "
                "allowed. No bundle was written."
            )
    return max(largest.values())
