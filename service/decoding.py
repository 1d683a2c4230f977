"""Decoding clients' images within a bound on memory, for the model and for a browser."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from PIL import Image

from gcbm_serve.images.decoding import ImageSource, image_size
from gcbm_serve.images.preprocessing import Pixels, Preprocessing
from gcbm_serve.images.regions import Box, Region, Roi

FULL_SIDE = 4096
THUMBNAIL_SIDE = 132  # Three device pixels for each that the list gives it.

_JPEG = "image/jpeg"
_LIGHT_BYTES, _LIGHT_PIXELS = 128 * 1024, 400 * 400
# Each scan goes over the whole image. A progressive JPEG has ten, but a small file can hold thousands.
_SCAN, _LIGHT_SCANS = b"\xff\xda", 16
_LOSSLESS_PIXELS = 4_000_000  # A larger PNG takes too long to make and to send.


class Decoder:
    """The images that its threads decode at one time have `max_pixels` between them.

    A pixel can take 20 bytes while it is decoded, and a file of 40 bytes can have 49 million.
    """

    def __init__(self, preprocessing: Preprocessing, max_pixels: int) -> None:
        self._preprocessing, self._max_pixels = preprocessing, max_pixels
        self._free, self._freed = max_pixels, threading.Condition()
        self._turn = threading.Lock()

    def framed(self, source: ImageSource, roi: Roi | None = None) -> tuple[Pixels, Box]:
        with self._room_for(source):
            return self._preprocessing.framed(Region(source, roi), self._max_pixels)

    def framed_at_once(self, light: bytes, roi: Roi | None = None) -> tuple[Pixels, Box]:
        """A `light_jpeg` needs too little room to wait for it."""
        return self._preprocessing.framed(Region(light, roi), self._max_pixels)

    def checked(self, content: bytes) -> bytes:
        """`content`, if the model can read it."""
        self.framed(content)
        return content

    def shown(self, content: bytes, side: int) -> tuple[bytes, str]:
        """The image as the model decodes it, at most `side` long: a file for a browser, and its type."""
        if side == FULL_SIDE and is_plain_jpeg(content):
            return content, _JPEG
        file = io.BytesIO()
        with self._room_for(content):
            image = self._preprocessing.decode(content, self._max_pixels, side)
            image.thumbnail((side, side), Image.Resampling.BICUBIC)
            image.info = {}  # A browser would apply a colour profile on top.
            if side == FULL_SIDE and image.width * image.height <= _LOSSLESS_PIXELS:
                image.save(file, "PNG", compress_level=1)
                return file.getvalue(), "image/png"
            image.save(file, "JPEG", quality=92, subsampling=0)
            return file.getvalue(), _JPEG

    @contextmanager
    def _room_for(self, source: ImageSource) -> Iterator[None]:
        with self._turn:  # In order, so that small images can't keep a large one waiting for ever.
            width, height = image_size(source, self._max_pixels)
            with self._freed:
                self._freed.wait_for(lambda: self._free >= width * height)
                self._free -= width * height
        try:
            yield
        finally:
            with self._freed:
                self._free += width * height
                self._freed.notify()


def light_jpeg(source: ImageSource | IO[bytes]) -> bytes | None:
    """Its bytes, if it is a JPEG that decodes in about a millisecond. An upload is left at its start."""
    if hasattr(source, "seek") and hasattr(source, "read"):
        upload, source = source, source.read(_LIGHT_BYTES + 1)
        upload.seek(0)
    if not isinstance(source, bytes) or len(source) > _LIGHT_BYTES or source.count(_SCAN) > _LIGHT_SCANS:
        return None
    header = _plain_header(source)
    return source if header and header.width * header.height <= _LIGHT_PIXELS else None


def is_plain_jpeg(content: bytes) -> bool:
    """Whether a browser shows the file itself as the model decodes it."""
    return _plain_header(content) is not None


def _plain_header(content: bytes) -> Image.Image | None:
    """A damaged one fails with errors of many types. The decoder will say what is wrong with it."""
    with suppress(Exception), Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
        return image if image.mode in ("RGB", "L") and "icc_profile" not in image.info else None
    return None
