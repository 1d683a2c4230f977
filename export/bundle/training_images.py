"""Putting the images that a run learned from into its bundle, for similar cases."""

import io
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from gcbm_serve.errors import ImageError, SettingsError
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.inference.similar import PICTURES_FILE, STATES_FILE, write_training_images
from gcbm_serve.system.overlap import ahead
from gcbm_serve.system.processes import usable_cores
from gcbm_serve.system.storage import file_sha256
from gcbm_serve.system.terminal import notice
from training.data import Dataset, ImageFile
from training.runs.held_out import training_images
from training.runs.run import Run
from training.settings.data import holds_embeddings

_SIDE = 128


def learned_images(run: Run, images: Path | None) -> Dataset:
    if run.index.data is None or holds_embeddings(run.index.data.source):
        raise SettingsError(f"{run.folder.name} doesn't list its images, so it can't give similar cases.")
    dataset = training_images(run, run.index.data.source, images)
    splits = ("train", "val") if run.index.settings.learn_from_validation else ("train",)
    return dataset.take(np.flatnonzero(np.isin(dataset.splits, splits)))


def add_training_images(folder: Path, run: Run, dataset: Dataset) -> dict[str, str]:
    """Return the hashes of the files."""
    states, cores = run.head.states(run.features(dataset, run.embeddings)), usable_cores()
    labels = [dataset.classes[label] for label in dataset.labels]
    with closing(
        ahead(partial(_picture, run.encoder().preprocessing), dataset.images(), cores, 4 * cores)
    ) as pictures:
        write_training_images(folder, states, dataset.paths, labels, pictures)
    notice(f"The bundle holds the names, classes and thumbnails of {len(dataset):,} training images.")
    return {file: file_sha256(folder / file) for file in (STATES_FILE, PICTURES_FILE)}


def _picture(preprocessing: Preprocessing, file: ImageFile) -> bytes | None:
    """A run that was trained from embeddings need not have the image."""
    try:
        image: Image.Image = preprocessing.seen(file)
    except ImageError:
        return None
    image.thumbnail((_SIDE, _SIDE))
    image.save(content := io.BytesIO(), "JPEG", quality=80)
    return content.getvalue()
