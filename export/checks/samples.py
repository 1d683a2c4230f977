"""Choosing the images that an export is checked and calibrated on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from export.checks.images import Sample, pictures_in, read_pictures, synthetic_pictures
from gcbm_serve.errors import DataError
from gcbm_serve.images.preprocessing import Pixels, Preprocessing
from gcbm_serve.system.terminal import notice
from training.run import Run

_CALIBRATION_IMAGES = 64
_SYNTHETIC_IMAGES = 16


class Samples(NamedTuple):
    check: Sample
    calibration: Pixels | None
    """Real images, none of which is in `check`."""


def sample_images(
    run: Run, preprocessing: Preprocessing, count: int, images: Path | None, calibrate: bool
) -> Samples:
    """Up to `count` validation images. If they are gone synthetic ones will do, but not to `calibrate`."""
    root = images or (run.index.data.images if run.index.data else None)
    validation, training = _files(run, root)
    check = read_pictures(validation, preprocessing, count)
    if check is None and images:
        if validation and any(run.splits().values()):
            raise DataError(f"None of the run's images, such as {validation[0]}, can be read from {images}.")
        raise DataError(f"{images} holds no image that can be read.")
    where = f"are not in {root} (--images names another folder)" if root else "don't come with it"
    if calibrate:
        calibration = read_pictures(training, preprocessing, min(count, _CALIBRATION_IMAGES))
        if check is None or calibration is None:
            raise DataError(
                f"int8 is calibrated and checked on real images, and the run's images {where}. "
                "Name a folder of images like those that the model will see with --images."
            )
        return Samples(check, calibration.pixels)
    if check is None:
        notice(f"The run's images {where}, so the export is checked on synthetic ones.")
        check = synthetic_pictures(preprocessing, min(count, _SYNTHETIC_IMAGES))
    return Samples(check, None)


def _files(run: Run, root: Path | None) -> tuple[list[Path], list[Path]]:
    """Files to check on and files to calibrate on, each shuffled."""
    if root is None:
        return [], []
    splits, rng = run.splits(), np.random.default_rng(0)
    validation, training = ([root / path for path in rng.permutation(splits[s])] for s in ("val", "train"))
    if validation:
        return validation, training
    files = training or pictures_in(root)  # A packaged model lists no images, so any will do.
    return files[::2], files[1::2]
