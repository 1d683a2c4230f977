"""The check that exported graphs compute what PyTorch does."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from export.tracing import PixelsToState
from gcbm_serve.backends.onnx_runtime import cpu_session
from gcbm_serve.concepts import ConceptSchema
from gcbm_serve.contract import HEAD_FILE, MODEL_FILE, MODEL_OUTPUTS, OVERRIDE, PIXELS, Floats, Outputs
from gcbm_serve.errors import ExportError
from gcbm_serve.head import Head
from gcbm_serve.overrides import LEAVE_ALONE
from gcbm_serve.preprocessing import Pixels
from training.inference import TorchHead

TOLERANCE = 1e-3
BATCH_SIZES = (1, 2, 5)  # Tracing used 2, so the others show that the batch is free.


def check_parity(folder: Path, module: PixelsToState, schema: ConceptSchema, pixels: Pixels) -> float:
    """Compare both graphs in `folder` with PyTorch, and return the largest difference in any output."""
    model, head = cpu_session(folder / MODEL_FILE), Head(folder / HEAD_FILE)
    reference = TorchHead(module.model, len(schema.concepts))
    rng, largest = np.random.default_rng(0), 0.0
    for batch in np.split(pixels, np.cumsum(BATCH_SIZES)[:-1]):
        with torch.inference_mode():
            state = module(torch.from_numpy(batch)).numpy()
        for case, override in _overrides(schema, len(batch), rng):
            expected = reference(state, override)
            inputs = {PIXELS: batch} if override is None else {PIXELS: batch, OVERRIDE: override}
            found = {MODEL_FILE: Outputs(*model.run(MODEL_OUTPUTS, inputs)), HEAD_FILE: head(state, override)}
            for file, outputs in found.items():
                largest = max(
                    largest, _compare(outputs, expected, f"{file}, on {len(batch)} images with {case},")
                )
    return largest


def random_overrides(schema: ConceptSchema, rows: int, rng: np.random.Generator) -> Floats:
    """`[rows, K]` with a third of the concepts set, some surely and some not, as a person validly could."""
    values = rng.choice([0.0, 1.0, 0.3, 0.8], (rows, len(schema.concepts)))
    for positions in schema.exclusive_positions:
        values[:, positions] = rng.dirichlet(np.full(len(positions), 0.3), rows)
    return np.where(rng.random(values.shape) < 1 / 3, values, LEAVE_ALONE).astype(np.float32)


def _overrides(
    schema: ConceptSchema, rows: int, rng: np.random.Generator
) -> Iterator[tuple[str, Floats | None]]:
    yield "no override", None
    yield "one override for all", random_overrides(schema, 1, rng)
    if rows > 1:
        yield "an override each", random_overrides(schema, rows, rng)


def _compare(found: Outputs, expected: Outputs, subject: str) -> float:
    # Contributions and bias explain the winner, which in a near tie may rightly be either class.
    same_winner = found.class_logits.argmax(-1) == expected.class_logits.argmax(-1)
    largest = 0.0
    for name, ours, theirs in zip(MODEL_OUTPUTS, found, expected, strict=True):
        if ours.shape != theirs.shape:
            raise ExportError(f"{subject} gives {name} the shape {ours.shape}, not {theirs.shape}.")
        rows = same_winner if name in ("contributions", "bias") else slice(None)
        difference = float(np.abs(ours[rows] - theirs[rows]).max(initial=0))
        if not difference <= TOLERANCE:  # Written so that NaN fails.
            raise ExportError(
                f"{subject} differs from PyTorch by {difference:.2g} in {name}, where {TOLERANCE:g} is "
                "allowed. No bundle was written."
            )
        largest = max(largest, difference)
    return largest
