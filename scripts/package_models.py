"""Train the packaged models from their recipes: `python scripts/package_models.py REAL_DATA`."""

import shutil
import tempfile
from pathlib import Path

import typer

import gcbm_serve
from gcbm_serve.artifacts import CARD_FILE, PACKAGED, RUN
from gcbm_serve.storage import atomic_folder
from training.configuration import without_paths
from training.run import WEIGHTS_FILE, open_run

SOURCES = {
    "birds": ("cub100/CUB_200_2011", "features/cub100-dinov2s.npz"),
    "blood-cells": ("wbcatt", "features/wbcatt-dinov2s.npz"),
}


def main(real_data: Path) -> None:
    for name, (data, embeddings) in SOURCES.items():
        with tempfile.TemporaryDirectory() as scratch:
            run = open_run(
                gcbm_serve.train(real_data / data, scratch, config=name, embeddings=real_data / embeddings)
            )
            # Nothing of the data is shipped, not even its file names, and nothing of this machine.
            shipped = {
                "data": None,
                "settings": without_paths(run.index.settings),
                "files": {WEIGHTS_FILE: run.index.files[WEIGHTS_FILE]},
            }
            with atomic_folder(PACKAGED / name, RUN.index_file, force=True) as folder:
                RUN.write_index(folder, run.index.model_copy(update=shipped))
                for file in (WEIGHTS_FILE, CARD_FILE):
                    shutil.copy(run.folder / file, folder)
        print(name, run.index.metrics)


if __name__ == "__main__":
    typer.run(main)
