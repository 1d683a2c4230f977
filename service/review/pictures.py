"""A job's images in forms that every browser shows."""

import io
from typing import NamedTuple

from PIL import Image

from gcbm_serve.images.decoding import decode_image

_NATIVE = {b"\xff\xd8\xff": "image/jpeg", b"\x89PNG\r\n\x1a\n": "image/png"}
_LONGEST_SIDE = 4096
_THUMBNAIL_SIDE = 132  # Three device pixels for each that the list gives it.


class Picture(NamedTuple):
    content: bytes
    media_type: str


def full_picture(content: bytes) -> Picture:
    """A JPEG or PNG file as it is, and any other as the model's decoder sees it."""
    for signature, media_type in _NATIVE.items():
        if content.startswith(signature):
            return Picture(content, media_type)
    return _converted(content, _LONGEST_SIDE)


def thumbnail(content: bytes) -> Picture:
    return _converted(content, _THUMBNAIL_SIDE)


def _converted(content: bytes, side: int) -> Picture:
    image, file = decode_image(content, least_side=side), io.BytesIO()
    image.thumbnail((side, side), Image.Resampling.BICUBIC)
    image.save(file, "PNG", compress_level=1)
    return Picture(file.getvalue(), "image/png")
