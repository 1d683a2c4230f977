"""Random changes to a training image for `--fine-tune`, as in the ViP paper."""

import math

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from gcbm_serve.images.preprocessing import Pixels, Preprocessing, sides

_CROP_AREA = (0.8, 1.0)  # ViP section 4.2.1
_SURROUNDING = 256 / 224


def augment(
    image: Image.Image, preprocessing: Preprocessing, jitter: float, rng: np.random.Generator
) -> Pixels:
    """A random zoom, flip and colour jitter."""
    share = math.sqrt(rng.uniform(*_CROP_AREA))
    is_whole = preprocessing.mode != "shorter_side" and preprocessing.resize == preprocessing.size
    image = (_shrunk if is_whole else _cropped)(image, preprocessing, share, rng)
    if rng.random() < 0.5:
        image = ImageOps.mirror(image)
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(rng.uniform(1 - jitter, 1 + jitter))
    return np.asarray(image)


def _cropped(image: Image.Image, how: Preprocessing, share: float, rng: np.random.Generator) -> Image.Image:
    """The paper squashes each image to a square first. Here the frame surrounds the preprocessor's own crop,
    so that training and serving see objects in the same proportions.
    """
    frame = np.minimum(sides(how.resize), np.rint(np.multiply(sides(how.size), _SURROUNDING)).astype(int))
    image = Image.fromarray(how.model_copy(update={"size": tuple(frame.tolist())})(image))
    (left, top), (width, height) = rng.uniform(0, frame - share * frame), share * frame
    return image.resize(sides(how.size), Image.Resampling.BICUBIC, (left, top, left + width, top + height))


def _shrunk(image: Image.Image, how: Preprocessing, share: float, rng: np.random.Generator) -> Image.Image:
    """A model that sees whole images zooms out, since a crop could cut off what tells the class."""
    width, height = sides(how.size)
    small = Image.fromarray(how.at_size((round(share * width), round(share * height)))(image))
    frame = Image.new("RGB", (width, height), how.fill)
    left, top = rng.integers([width - small.width + 1, height - small.height + 1]).tolist()
    frame.paste(small, (left, top))
    return frame
