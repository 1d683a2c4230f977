"""A model whose encoder costs nothing, for the benchmarks of all that lies around it."""

from pathlib import Path

import gcbm_serve
from training.demo.signs import draw_dataset

ENCODER = f"hf:{Path(__file__).parents[1] / 'tests/formats/1/encoder'}"
"""A one-block DINOv2 with random weights, for 32-pixel images."""


def export_tiny_model(folder: Path) -> Path:
    """Return its bundle. The road signs that it learned from are in `folder / "images"`."""
    table = draw_dataset(folder, per_class=20)
    run = gcbm_serve.train(table, folder / "run", encoder=ENCODER, epochs=60, calibration_folds=0)
    return gcbm_serve.export(run, folder / "bundle")
