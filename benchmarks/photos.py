"""JPEG files for the benchmarks that need no real data."""

import io
import random

from PIL import ImageOps

from training.demo.signs import SIGNS, draw_scene

_SIZE = (500, 375)  # The commonest size in CUB.


def draw_photos() -> list[bytes]:
    rng, photos = random.Random(0), []
    for sign in [*SIGNS.values()] * 3:
        file = io.BytesIO()
        ImageOps.fit(draw_scene(sign, rng), _SIZE).save(file, "JPEG", quality=95)
        photos.append(file.getvalue())
    return photos
