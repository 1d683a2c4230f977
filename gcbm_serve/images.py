"""The one image decoder, for training and serving alike."""

import io
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from gcbm_serve.errors import ImageError, first_line

ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]

MAX_PIXELS = 100_000_000


def decode_image(source: ImageSource, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """An upright 8-bit RGB image from a path, a file's bytes, a PIL image or an array."""
    try:
        if isinstance(source, np.ndarray):
            image = Image.fromarray(source)
        elif isinstance(source, Image.Image):
            image = source
        else:
            image = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
        if image.width * image.height > max_pixels:
            raise ValueError(f"it has more than {max_pixels:,} pixels")
        return ImageOps.exif_transpose(image).convert("RGB")
    except Exception as error:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
        raise ImageError(f"Can't read {name}: {first_line(error)}.") from error
