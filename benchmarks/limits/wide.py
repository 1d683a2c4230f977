"""A model of 400 concepts and 200 classes, on an encoder that costs nothing."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import gcbm_serve
from benchmarks.tiny import ENCODER

CONCEPTS, CLASSES = 400, 200
NAMES = [f"part_{k // 10}::value_{k % 10}" for k in range(CONCEPTS)]

_PER_CLASS = 6


def export_wide_model(folder: Path) -> Path:
    """It locates, contrasts and weighs answers. Each class is a pattern of tints."""
    random = np.random.default_rng(0)
    rows: list[list[object]] = [["path", "label", *NAMES]]
    for label in range(CLASSES):
        tints, concepts = random.integers(0, 216, (4, 4, 3)), random.random(CONCEPTS) < 0.3
        for copy in range(_PER_CLASS):
            pixels = tints.repeat(8, 0).repeat(8, 1) + random.integers(0, 40, (32, 32, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{label}-{copy}.png")
            rows.append([f"{label}-{copy}.png", f"class {label}", *concepts.astype(int)])
    with (folder / "wide.csv").open("w", newline="") as table:
        csv.writer(table).writerows(rows)
    quickly: dict[str, Any] = {"image_size": 224, "steps": 20, "calibration_folds": 0}
    run = gcbm_serve.train(
        folder / "wide.csv", folder / "run", encoder=ENCODER, model="graph-located", **quickly
    )
    return gcbm_serve.export(run, folder / "bundle")
