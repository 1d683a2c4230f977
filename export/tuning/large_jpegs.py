"""Whether large JPEG photos may be decoded at a reduced size."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from gcbm_serve.images.preprocessing import Pixels, Preprocessing
from gcbm_serve.model.contract import Outputs
from gcbm_serve.system.terminal import progress

LEAST_AGREEMENT = 0.995
_FEWEST, _MOST = 200, 400  # Fewer couldn't show one answer in 200.


def jpeg_agreement(
    files: Iterable[Path], preprocessing: Preprocessing, run: Callable[[Pixels], Outputs]
) -> float | None:
    """The share of the large photos among `files` whose class stays. None if there are too few to tell."""
    # Halving is the least that the decoder can do, and twice `resize` must be left.
    photos = list(islice((file for file in files if _jpeg_side(file) >= 4 * preprocessing.resize), _MOST))
    if len(photos) < _FEWEST:
        return None
    ways = [preprocessing.model_copy(update={"reduced_jpeg": reduced}) for reduced in (False, True)]
    same = 0
    with progress("Checking reduced JPEG decoding", len(photos)) as advance:
        for photo in photos:
            whole, reduced = run(np.stack([way(photo) for way in ways])).winners()
            same += int(whole == reduced)
            advance(1)
    return same / len(photos)


def _jpeg_side(file: Path) -> int:
    with suppress(OSError), Image.open(file, formats=["JPEG"]) as image:
        return int(min(image.size))
    return 0
