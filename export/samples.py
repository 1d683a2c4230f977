"""Images to check an export on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gcbm_serve.errors import DataError, ImageError
from gcbm_serve.preprocessing import Pixels, Preprocessing
from gcbm_serve.terminal import notice
from training.run import Run


class Sample(NamedTuple):
    pixels: Pixels
    synthetic: bool


def sample_images(run: Run, preprocessing: Preprocessing, count: int, images: Path | None) -> Sample:
    """`count` of the run's own images, validation ones first, or synthetic ones if they are gone."""
    root = images or (run.index.data.images if run.index.data else None)
    splits, rng = run.splits(), np.random.default_rng(0)
    paths = [str(path) for split in ("val", "train") for path in rng.permutation(splits[split])]
    found: list[Pixels] = []
    for file in (root / path for path in paths) if root else ():
        try:
            found.append(preprocessing(file))
        except ImageError:
            continue
        if len(found) == count:
            break
    if found:
        return Sample(np.stack([found[position % len(found)] for position in range(count)]), synthetic=False)
    if images and paths:
        raise DataError(f"None of the run's images, such as {paths[0]}, can be read from {images}.")
    where = f"are not in {root} (--images names another folder)" if root else "don't come with it"
    notice(f"The run's images {where}, so the export is checked on synthetic ones.")
    return Sample(np.stack([preprocessing(_synthetic(rng)) for _ in range(count)]), synthetic=True)


def _synthetic(rng: np.random.Generator) -> Image.Image:
    """Smooth patches of colour, in a frame that is not square."""
    cells = int(rng.integers(3, 24))
    patches = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), dtype=np.uint8))
    return patches.resize(
        (int(rng.integers(200, 400)), int(rng.integers(200, 400))), Image.Resampling.BICUBIC
    )
