"""Images in forms that every browser shows."""

import io

from PIL import Image
from starlette.responses import Response

from gcbm_serve.images.decoding import decode_image

_NATIVE = {b"\xff\xd8\xff": "image/jpeg", b"\x89PNG\r\n\x1a\n": "image/png"}
_LONGEST_SIDE = 4096
_THUMBNAIL_SIDE = 132  # Three device pixels for each that the list gives it.
_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}


def full_image(content: bytes) -> Response:
    """A JPEG or PNG file as it is, and any other as the model's decoder sees it."""
    for signature, media_type in _NATIVE.items():
        if content.startswith(signature):
            return Response(content, 200, _HEADERS, media_type)
    return _converted(content, _LONGEST_SIDE)


def thumbnail(content: bytes) -> Response:
    return _converted(content, _THUMBNAIL_SIDE)


def _converted(content: bytes, side: int) -> Response:
    image, file = decode_image(content, least_side=side), io.BytesIO()
    image.thumbnail((side, side), Image.Resampling.BICUBIC)
    image.save(file, "PNG", compress_level=1)
    return Response(file.getvalue(), 200, _HEADERS, "image/png")
