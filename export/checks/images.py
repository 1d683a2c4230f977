"""Pixels to measure a graph on, from files or drawn."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gcbm_serve.errors import ImageError
from gcbm_serve.images.preprocessing import Pixels, Preprocessing


class Sample(NamedTuple):
    pixels: Pixels
    synthetic: bool


def pictures_in(folder: Path) -> list[Path]:
    """Every file under `folder`, in a fixed shuffle, so that the first few span its classes."""
    files = sorted(path for path in folder.expanduser().rglob("[!.]*") if path.is_file())
    return [files[at] for at in np.random.default_rng(0).permutation(len(files))]


def read_pictures(files: Iterable[Path], preprocessing: Preprocessing, count: int) -> Sample | None:
    """The first `count` of `files` that can be read, or as many as there are. None if there is none."""
    found: list[Pixels] = []
    for file in files:
        with suppress(ImageError):
            found.append(preprocessing(file))
        if len(found) == count:
            break
    return Sample(np.stack(found), synthetic=False) if found else None


def synthetic_pictures(preprocessing: Preprocessing, count: int) -> Sample:
    rng = np.random.default_rng(0)
    return Sample(np.stack([preprocessing(_patches(rng)) for _ in range(count)]), synthetic=True)


def _patches(rng: np.random.Generator) -> Image.Image:
    """Smooth patches of colour, in a frame that is not square."""
    cells = int(rng.integers(3, 24))
    patches = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), dtype=np.uint8))
    return patches.resize(
        (int(rng.integers(200, 400)), int(rng.integers(200, 400))), Image.Resampling.BICUBIC
    )
