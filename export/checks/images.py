"""Pixels to measure a graph on, from files or drawn."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import DataError, ImageError
from gcbm_serve.images.formats import image_files
from gcbm_serve.images.preprocessing import Pixels, Preprocessing
from gcbm_serve.images.regions import Region
from gcbm_serve.tables.unpacking import as_folder

_BACKEND_IMAGES = 28


class Sample(NamedTuple):
    pixels: Pixels
    synthetic: bool


class ExportImages(NamedTuple):
    check: Sample
    calibration: Pixels | None
    """For int8: real images, none of which is in `check`."""


def shuffled_files(folder: Path) -> list[Path]:
    """The images under `folder`, in a fixed shuffle, so that the first few span its classes."""
    folder = as_folder(folder.expanduser())
    return [folder / path for path in np.random.default_rng(0).permutation(image_files(folder))]


def read_sample(files: Iterable[Path | Region], preprocessing: Preprocessing, count: int) -> Sample | None:
    """The first `count` of `files` that can be read, or as many as there are. None if there is none."""
    found: list[Pixels] = []
    for file in files:
        with suppress(ImageError):
            found.append(preprocessing(file))
        if len(found) == count:
            break
    return Sample(np.stack(found), synthetic=False) if found else None


def synthetic_sample(preprocessing: Preprocessing, count: int) -> Sample:
    rng = np.random.default_rng(0)
    return Sample(np.stack([preprocessing(_patches(rng)) for _ in range(count)]), synthetic=True)


def _patches(rng: np.random.Generator) -> Image.Image:
    """Smooth patches of colour, in a frame that is not square."""
    cells = int(rng.integers(3, 24))
    patches = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), dtype=np.uint8))
    return patches.resize(
        (int(rng.integers(200, 400)), int(rng.integers(200, 400))), Image.Resampling.BICUBIC
    )


def bundle_sample(bundle: Bundle, folder: Path | None) -> Sample:
    """To check a backend on: from `folder`, or else synthetic."""
    if folder is None:
        return synthetic_sample(bundle.manifest.preprocessing, _BACKEND_IMAGES)
    sample = read_sample(shuffled_files(folder), bundle.manifest.preprocessing, _BACKEND_IMAGES)
    if sample is None:
        raise DataError(f"{folder} holds no image that can be read.")
    return sample
