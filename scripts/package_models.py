"""Train the packaged models from their recipes: `python scripts/package_models.py REAL_DATA`.

Other machines and thread counts give other weights, and so another `model_id`. With `--keep-weights`, the
models are only calibrated and measured anew.
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import typer

import gcbm_serve
from gcbm_serve.bundle.artifacts import CARD_FILE, PACKAGED, RUN
from gcbm_serve.records.calibration import UNCALIBRATED
from gcbm_serve.records.weighing import Weighing
from training.calibration.calibrate import calibrate
from training.calibration.fit import Goals
from training.calibration.refit import answered, blank_states
from training.data import SPLITS, load_dataset
from training.metrics.summary import summarise
from training.runs.card import model_card
from training.runs.opened import open_model
from training.runs.run import WEIGHTS_FILE, RunIndex, open_run

SOURCES = {
    "birds": ("cub100/CUB_200_2011", "features/cub100-dinov2s.npz"),
    "blood-cells": ("wbcatt", "features/wbcatt-dinov2s.npz"),
}
_FROM_IMAGES = {"blood-cells-located": ("wbcatt", None)}


def main(real_data: Path, keep_weights: bool = False, only: str | None = None) -> None:
    for name, (data, embeddings) in {**SOURCES, **_FROM_IMAGES}.items():
        if only not in (None, name):
            continue
        table, features = real_data / data, real_data / embeddings if embeddings else None
        if keep_weights:
            _ship(name, _measured_anew(name, table, features), PACKAGED / name / WEIGHTS_FILE)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            run = gcbm_serve.train(table, scratch, config=name, embeddings=features)
            _ship(name, open_run(run).index, run / WEIGHTS_FILE)


def _measured_anew(name: str, data: Path, embeddings: Path | None) -> RunIndex:
    index, model = open_run(PACKAGED / name).index, open_model(PACKAGED / name, data, embeddings=embeddings)
    dataset = load_dataset(data, index.settings.data, index.settings.seed, need_images=False)
    train, val, test = (dataset.take(dataset.rows(split)) for split in SPLITS)
    validation, goals = model.answers(val), Goals.of(index.calibration)
    index = index.model_copy(update={"calibration": UNCALIBRATED, "weighing": Weighing()})
    index = calibrate(
        index,
        validation,
        val,
        goals,
        answered(model, train),
        blanks=partial(blank_states, model),
        settings=index.settings,
    )
    measures = {
        "metrics": summarise(model.answers(test), test, index.calibration),
        "validation_metrics": summarise(validation, val, index.calibration),
    }
    return index.model_copy(update=measures)


def _ship(name: str, index: RunIndex, weights: Path) -> None:
    """Nothing of the data is shipped, not even its file names, and nothing of this machine."""
    shipped = {
        "data": None,
        "settings": index.settings.without_paths(),
        "files": {WEIGHTS_FILE: index.files[WEIGHTS_FILE]},
    }
    with RUN.staged(PACKAGED / name, force=True) as folder:
        RUN.write_index(folder, index.model_copy(update=shipped))
        (folder / CARD_FILE).write_text(model_card(index), encoding="utf-8")
        shutil.copy(weights, folder)
    print(name, index.model_id, index.metrics)


if __name__ == "__main__":
    typer.run(main)
