"""A picture of what the model will see, in which a wrong box, mask or window shows at a glance."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from gcbm_serve.errors import ImageError
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.system.storage import atomic_file, cache_folder
from training.data import Dataset
from training.features.survey import Survey

_COLUMNS, _ROWS, _SIDE, _CAPTION = 6, 4, 160, 16


def write_contact_sheet(dataset: Dataset, source: Path, found: Survey) -> Path:
    """Of a few images, each over its class. The encoder's own crop may trim a little more."""
    how = found.suited(Preprocessing(size=_SIDE, resize=_SIDE, mean=(0.5, 0.5, 0.5), std=(1, 1, 1)))
    sheet = Image.new("RGB", (_COLUMNS * _SIDE, _ROWS * (_SIDE + _CAPTION)), "white")
    for at, rows in enumerate(np.random.default_rng(0).permutation(len(dataset))[: _COLUMNS * _ROWS, None]):
        shown, left, top = dataset.take(rows), at % _COLUMNS * _SIDE, at // _COLUMNS * (_SIDE + _CAPTION)
        with suppress(ImageError):  # It is among the bad rows.
            sheet.paste(Image.fromarray(how(shown.images()[0])), (left, top))
        ImageDraw.Draw(sheet).text((left + 2, top + _SIDE + 2), shown.classes[shown.labels[0]][:26], "black")
    file = cache_folder("checks") / f"{hashlib.sha256(bytes(source)).hexdigest()[:12]}.png"
    with atomic_file(file) as staged:
        sheet.save(staged, "PNG")
    return file
