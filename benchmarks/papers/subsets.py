"""The part of a published dataset that a table is measured on, written as a table that `gcbm train` reads."""

import csv
import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import DataError
from gcbm_serve.system.storage import atomic_file, cache_folder, file_sha256
from training.data import SPLITS, Dataset, DataSettings, load_dataset

_COLUMNS = ("path", "label", "split")


class Sizes(NamedTuple):
    """The most images of each split. None is all."""

    train: int | None = None
    val: int | None = None
    test: int | None = None


def read_published(folder: Path, words: Path | None = None) -> Dataset:
    """A validation split that it lacks is drawn once, for every seed."""
    return load_dataset(folder, DataSettings(concepts=words), 0, need_images=False, is_settled=True)


def table_of(name: str, dataset: Dataset, sizes: Sizes) -> Path:
    """Its name follows the images' contents, so that no row that is kept outlasts them."""
    subset = sample(dataset, sizes)
    try:
        images = hashlib.sha256("".join(map(file_sha256, subset.files())).encode()).hexdigest()
    except OSError as error:
        raise DataError(f"{name} is not whole: can't read {error.filename}.") from error
    _write(subset, path := cache_folder("papers") / f"{name}-{images[:12]}.csv")
    return path


def how_to_read(table: Path) -> dict[str, Any]:
    """Settings under which training neither doubts a concept nor moves an image to another split."""
    with table.open(newline="", encoding="utf-8") as file:
        return {"concept_columns": next(csv.reader(file))[len(_COLUMNS) :], "find_views": False}


def sample(dataset: Dataset, sizes: Sizes) -> Dataset:
    """Each class keeps its share. A larger sample holds every smaller one, so no encoding is wasted."""
    parts = (
        _interleaved(dataset, dataset.rows(split))[:size] for split, size in zip(SPLITS, sizes, strict=True)
    )
    return dataset.take(np.sort(np.concatenate([*parts])))


def _interleaved(dataset: Dataset, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    rng, labels, places = np.random.default_rng(0), dataset.labels[rows], np.empty(len(rows))
    for label in np.unique(labels):
        count = np.count_nonzero(labels == label)
        places[labels == label] = (rng.permutation(count) + rng.random()) / count
    return rows[places.argsort()]


def _write(dataset: Dataset, path: Path) -> None:
    names = () if np.isnan(dataset.concepts).all() else dataset.schema.concepts
    with atomic_file(path) as staged, staged.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*_COLUMNS, *names])
        for row, image in enumerate(dataset.files()):
            values = (
                "" if np.isnan(value) else f"{value:g}" for value in dataset.concepts[row, : len(names)]
            )
            writer.writerow([image, dataset.classes[dataset.labels[row]], dataset.splits[row], *values])
