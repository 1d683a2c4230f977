"""The steps that need PyTorch: training, exporting, and PyTorch itself as the speed to compare with."""

import json
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image
from torch import Tensor
from transformers import Dinov2Config, Dinov2Model
from transformers.utils import logging

from export.bundle.writing import export_run
from export.checks.fidelity import check_backend
from export.checks.images import bundle_sample
from export.graph.tracing import PixelsToState
from export.qualification.backends import ADVICE, time_backend
from export.qualification.report import Result
from gcbm_serve.api import calibrate, train
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.options.export import ExportOptions
from gcbm_serve.records.contract import MODEL_FILE, PLAIN_OUTPUTS, STATE, Floats, Outputs
from gcbm_serve.records.trust import Trust
from training.encoders.device import best_device
from training.runs.run import open_run

# The tints vary in few directions, so flattening those would leave mostly rounding errors.
_FROZEN: dict[str, Any] = {"steps": 400, "flatten": 0}
# It has all that a deployment could get wrong: maps, regions, and later a sensitivity target.
_FROZEN |= {"model": "graph-located", "grid": 4, "roi": ["box"], "box_format": "xyxy"}
_FINE_TUNED: dict[str, Any] = {
    "fine_tune": True,
    "image_size": 64,
    "epochs": 10,
    "calibration_folds": 0,
    "augment": ["mirror", "shift", "light"],
    "learning_rate": 0.02,
}
_LEAST_ACCURACY = 0.75
_CHECK_IMAGES = 32
_PER_CLASS = 20


def train_on_tints(folder: Path, encoder: str | None, fine_tune: bool, gpu_expected: bool) -> Result:
    """Write a run to `folder / "run"`, beside the images that it learned from."""
    if gpu_expected and not torch.cuda.is_available():
        detail = f"This machine has a GPU, but PyTorch {torch.__version__} can't use it."
        return Result(status="failed", detail=f"{detail} Install a build that suits its driver.")
    stand_in = _convolutional if fine_tune else _transformer
    settings = _FINE_TUNED if fine_tune else _FROZEN
    table = _tints(folder)
    run = train(table, folder / "run", encoder=encoder or stand_in(folder / "encoder"), **settings)
    accuracy = open_run(run).index.metrics["class_accuracy"] or 0
    if not fine_tune:
        calibrate(run, sensitivity={"tint 0": 0.9})
    return Result(
        status="passed" if accuracy >= _LEAST_ACCURACY else "failed",
        on_gpu=torch.cuda.is_initialized() and torch.cuda.max_memory_allocated() > 0,
        detail=f"{accuracy:.0%} of its test images are right, where {_LEAST_ACCURACY:.0%} must be.",
    )


def export(run: Path, out: Path, precision: str, images: Path | None) -> Result:
    # Among so few images one near tie would fail a test of agreement, so drift alone decides.
    agreement = None if precision == "fp32" else 0
    options = ExportOptions(
        run, images=images, precision=precision, check_images=_CHECK_IMAGES, min_agreement=agreement
    )
    export_run(options, out)
    manifest = open_bundle(out).manifest
    assert manifest.provenance.parity is not None
    detail = f"It differs from PyTorch by at most {manifest.provenance.parity.max_difference:.0e}."
    return Result(detail=detail if precision == "fp32" else "", fidelity=manifest.fidelity.get(MODEL_FILE))


def try_pytorch(run: Path, folder: Path, images: Path | None, precision: str, compiled: bool) -> Result:
    """`folder` is the run's fp32 bundle. In fp16 this is how training encodes, so it shows any skew."""
    on_gpu = best_device().type == "cuda"
    bundle, backend = open_bundle(folder), _PyTorchBackend(run, precision == "fp16", compiled)
    sample = bundle_sample(bundle, images)
    with torch.compiler.set_stance("force_eager"):  # Or each of the check's batch sizes would be compiled.
        fidelity = check_backend(backend, bundle, sample, "PyTorch", ADVICE, precision, corrects=None)
    return Result(on_gpu=on_gpu, fidelity=fidelity, timing=time_backend(backend, sample.pixels))


class _PyTorchBackend:
    name = "pytorch"

    def __init__(self, run: Path, half: bool, compiled: bool) -> None:
        opened, self._device, self._half = open_run(run), best_device(), half
        self.batch_size = 16 if self._device.type == "cuda" else 2
        self._module = PixelsToState(opened.encoder(), opened).eval().to(self._device)
        self._answer = torch.compile(
            self._forward, mode="reduce-overhead", dynamic=False, disable=not compiled
        )

    @torch.no_grad()
    def run(self, pixels: Pixels, override: Floats | None = None, trust: Trust = 1) -> Outputs:
        assert override is None
        outputs = zip(
            (*PLAIN_OUTPUTS, STATE), self._answer(torch.from_numpy(pixels).to(self._device)), strict=True
        )
        return Outputs.of({name: each.cpu().numpy() for name, each in outputs})

    def _forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        with torch.autocast(self._device.type, torch.float16, enabled=self._half):
            features = self._module.encoder(pixels, self._module.grid)
        state = self._module.model.state(features.float())
        return *self._module.model(state), state


def _tints(folder: Path) -> Path:
    """Write images that even a random encoder tells apart, and return their table."""
    rng, rows = np.random.default_rng(0), ["path,label,box,red,green,blue"]
    (folder / "images").mkdir(parents=True)
    for number, lit in enumerate(list(product((0, 1), repeat=3)) * _PER_CLASS):
        blotches = rng.integers(0, 100, (6, 8, 3)) + 150 * np.array(lit)
        Image.fromarray(blotches.astype(np.uint8)).resize((160, 120)).save(folder / f"images/{number}.png")
        rows.append(",".join([f"images/{number}.png", f"tint {number % 8}", "20 10 130 100", *map(str, lit)]))
    (folder / "tints.csv").write_text("\n".join(rows), encoding="utf-8")
    return folder / "tints.csv"


def _transformer(folder: Path) -> str:
    """Write a third of DINOv2-small with random weights, which needs no download, and return its name."""
    logging.disable_progress_bar()
    torch.manual_seed(0)
    Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, num_hidden_layers=4)).save_pretrained(
        folder
    )
    processor = {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 256}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor), encoding="utf-8")
    return f"hf:{folder}"


def _convolutional(folder: Path) -> str:
    """The same for a ResNet-18."""
    torch.manual_seed(0)
    model = timm.create_model("resnet18")
    folder.mkdir(parents=True)
    safetensors.torch.save_model(model, str(folder / "model.safetensors"))
    config = {"architecture": "resnet18", "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    return f"timm:{folder}"
