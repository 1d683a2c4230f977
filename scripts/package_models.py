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
from gcbm_serve.bundle.artifacts import PACKAGED, RUN
from gcbm_serve.records.calibration import UNCALIBRATED
from gcbm_serve.records.weighing import Weighing
from training.calibration.calibrate import calibrate
from training.calibration.figures import measured
from training.calibration.fit import Goals
from training.calibration.refit import answered, blank_states
from training.data import SPLITS, Ledger, load_dataset
from training.metrics.summary import summarise
from training.runs.opened import open_model
from training.runs.run import ENCODER_FILE, WEIGHTS_FILE, RunIndex, open_run, write_run_card

SOURCES = {
    "birds": ("cub100/CUB_200_2011", "features/cub100-dinov2s.npz"),
    "blood-cells-frozen": ("wbcatt", "features/wbcatt-dinov2s.npz"),
}
_FROM_IMAGES = {"blood-cells": ("wbcatt", None), "blood-cells-located": ("wbcatt", None)}


def main(real_data: Path, keep_weights: bool = False, only: str | None = None) -> None:
    for name, (data, embeddings) in {**SOURCES, **_FROM_IMAGES}.items():
        if only not in (None, name):
            continue
        table, features = real_data / data, real_data / embeddings if embeddings else None
        if keep_weights:
            _ship(name, *_measured_anew(name, table, features), PACKAGED / name)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            run = open_run(gcbm_serve.train(table, scratch, config=name, embeddings=features))
            assert run.ledger is not None
            _ship(name, run.index, run.ledger, run.folder)


def _measured_anew(name: str, data: Path, embeddings: Path | None) -> tuple[RunIndex, Ledger]:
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
    index = index.model_copy(update={"validation_metrics": summarise(validation, val, index.calibration)})
    return measured(index, model.answers(test), test, ()), Ledger.of(dataset)


def _ship(name: str, index: RunIndex, ledger: Ledger, source: Path) -> None:
    """Nothing of the data is shipped, not even its file names, and nothing of this machine."""
    assert index.results is not None
    weights = {name: sha256 for name, sha256 in index.files.items() if name in (WEIGHTS_FILE, ENCODER_FILE)}
    shipped = {
        "results": index.results.model_copy(update={"answers": None}),
        "data": None,
        "settings": index.settings.without_paths(),
        "files": weights,
    }
    with RUN.staged(PACKAGED / name, force=True) as folder:
        RUN.write_index(folder, index.model_copy(update=shipped))
        write_run_card(folder, index, ledger)
        for file in weights:
            shutil.copy(source / file, folder)
    print(name, index.model_id, index.metrics)


if __name__ == "__main__":
    typer.run(main)
