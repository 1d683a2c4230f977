"""The steps that need PyTorch: training, exporting, and PyTorch itself as the speed to compare with."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from export.bundle import export_run
from export.checks.backend import check_backend, check_images
from export.graph.tracing import PixelsToState
from export.qualification import stand_ins
from export.qualification.backends import ADVICE, time_backend
from export.qualification.report import Result
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.model.contract import MODEL_FILE, Floats, Outputs
from gcbm_serve.model.overrides import LEAVE_ALONE
from training.device import best_device
from training.run import open_run
from training.train import train

# The tints vary in few directions, so flattening those would leave mostly rounding errors.
_FROZEN: dict[str, Any] = {"steps": 400, "flatten": 0}
_FINE_TUNED: dict[str, Any] = {
    "fine_tune": True,
    "image_size": 64,
    "epochs": 10,
    "batch_size": 16,
    "learning_rate": 0.02,
}
_LEAST_ACCURACY = 0.75
_CHECK_IMAGES = 32


def train_on_tints(folder: Path, encoder: str | None, fine_tune: bool, gpu_expected: bool) -> Result:
    """Write a run to `folder / "run"`, beside the images that it learned from."""
    if gpu_expected and not torch.cuda.is_available():
        detail = f"This machine has a GPU, but PyTorch {torch.__version__} can't use it."
        return Result(status="failed", detail=f"{detail} Install a build that suits its driver.")
    stand_in = stand_ins.convolutional if fine_tune else stand_ins.transformer
    settings = _FINE_TUNED if fine_tune else _FROZEN
    table = stand_ins.tints(folder)
    run = train(table, folder / "run", encoder=encoder or stand_in(folder / "encoder"), **settings)
    accuracy = open_run(run).index.metrics["class_accuracy"] or 0
    return Result(
        status="passed" if accuracy >= _LEAST_ACCURACY else "failed",
        on_gpu=torch.cuda.is_initialized() and torch.cuda.max_memory_allocated() > 0,
        detail=f"{accuracy:.0%} of its test images are right, where {_LEAST_ACCURACY:.0%} must be.",
    )


def export(run: Path, out: Path, precision: str, images: Path | None) -> Result:
    # Among so few images one near tie would fail a test of agreement, so drift alone decides.
    agreement = None if precision == "fp32" else 0
    export_run(
        run, out, images=images, precision=precision, check_images=_CHECK_IMAGES, min_agreement=agreement
    )
    manifest = open_bundle(out).manifest
    assert manifest.provenance.parity is not None
    detail = f"It differs from PyTorch by at most {manifest.provenance.parity.max_difference:.0e}."
    return Result(detail=detail if precision == "fp32" else "", fidelity=manifest.fidelity.get(MODEL_FILE))


def try_pytorch(run: Path, folder: Path, images: Path | None, precision: str, compiled: bool) -> Result:
    """`folder` is the run's fp32 bundle. In fp16 this is how training encodes, so it shows any skew."""
    on_gpu = best_device().type == "cuda"
    bundle, backend = open_bundle(folder), _PyTorchBackend(run, precision == "fp16", compiled)
    sample = check_images(bundle, images)
    with torch.compiler.set_stance("force_eager"):  # Or each of the check's batch sizes would be compiled.
        fidelity = check_backend(backend, bundle, sample, "PyTorch", ADVICE, precision)
    return Result(on_gpu=on_gpu, fidelity=fidelity, timing=time_backend(backend, sample.pixels))


class _PyTorchBackend:
    name = "pytorch"

    def __init__(self, run: Path, half: bool, compiled: bool) -> None:
        opened, self._device, self._half = open_run(run), best_device(), half
        self.batch_size = 16 if self._device.type == "cuda" else 2
        self._module = PixelsToState(opened.encoder(), opened).eval().to(self._device)
        self._untouched = np.full((1, len(opened.index.concepts)), LEAVE_ALONE, np.float32)
        self._answer = torch.compile(
            self._forward, mode="reduce-overhead", dynamic=False, disable=not compiled
        )

    @torch.no_grad()
    def run(self, pixels: Pixels, override: Floats | None = None) -> Outputs:
        inputs = (pixels, self._untouched if override is None else override)
        outputs = self._answer(*(torch.from_numpy(array).to(self._device) for array in inputs))
        return Outputs(*(output.cpu().numpy() for output in outputs))

    def _forward(self, pixels: Tensor, override: Tensor) -> tuple[Tensor, ...]:
        with torch.autocast(self._device.type, torch.float16, enabled=self._half):
            features = self._module.encoder(pixels, self._module.grid)
        state = self._module.model.state(features.float())
        return *self._module.model(state, override.expand(len(state), -1)), state
