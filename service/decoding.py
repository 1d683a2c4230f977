"""Decoding clients' images within a bound on memory, for the model and for a browser."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from PIL import Image

from gcbm_serve.images.decoding import ImageSource, image_size
from gcbm_serve.images.preprocessing import Pixels, Preprocessing
from gcbm_serve.images.regions import Box, Region, Roi

FULL_SIDE = 4096
THUMBNAIL_SIDE = 132  # Three device pixels for each that the list gives it.

_JPEG = "image/jpeg"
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


def is_plain_jpeg(content: bytes) -> bool:
    """Whether a browser shows the file itself as the model decodes it."""
    with (
        suppress(OSError, Image.DecompressionBombError),
        Image.open(io.BytesIO(content), formats=["JPEG"]) as image,
    ):
        return image.mode in ("RGB", "L") and "icc_profile" not in image.info
    return False
