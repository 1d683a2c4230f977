"""Decoding clients' images within bounds on memory and time, for the model and for a browser."""

import ctypes
import io
import math
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from PIL import Image, PngImagePlugin

from gcbm_serve.errors import ImageError
from gcbm_serve.images.codecs.footprint import FILE_COPIES
from gcbm_serve.images.decoding import MAX_PIXELS, ImageSource, read_header
from gcbm_serve.images.picture import BAND_PIXELS, Picture
from gcbm_serve.images.preprocessing import Pixels, Preprocessing
from gcbm_serve.images.regions import Box, Region, Roi
from service.intake.settings import Limits, variable
from service.intake.uploads import OutOfTime, Upload

FULL_SIDE = 4096
THUMBNAIL_SIDE = 132  # Three device pixels for each that the list gives it.

_JPEG = "image/jpeg"
_LIGHT_BYTES, _LIGHT_PIXELS = 128 * 1024, 400 * 400
# Each scan goes over the whole image. A progressive JPEG has ten, but a small file can hold thousands.
_SCAN, _LIGHT_SCANS = b"\xff\xda", 16
_MARKER = b"\xff"
_LIGHT_MARKERS = 4096  # Pillow reads each in Python. In a scan, one byte in 256 looks like one.
_LOSSLESS_PIXELS = 4_000_000  # A larger PNG takes too long to make and to send.
_PASSED_ON_BYTES = 16_000_000  # As is, a file is copied four times on its way into a `data:` URL.
_LEAST_FULL_SIDE = 2800  # It halves a JPEG of 48 megapixels, which then has 4000 across, but none of 24.
_BANDS_BYTES = 16 * BAND_PIXELS
_PART_BYTES = 1000  # For each read of a header. DICOM's elements left the most, about 200, measured.
_KEPT_BYTES = 8 << 20  # Of what a thread frees. Pillow holds an image in blocks of twice that.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

# A PNG's text is compressed, and no header tells of it. Pillow's own limit lets it fill 256 MB.
PngImagePlugin.MAX_TEXT_MEMORY = 4 * PngImagePlugin.MAX_TEXT_CHUNK


class _NoRoom(ImageError):
    """An image needs more memory than all may have."""


class Decoder:
    """The images that its threads decode at one time have `max_decode_bytes` between them.

    Without `limits` they are the user's own files: one that needs more is then decoded alone, however long
    it takes.
    """

    def __init__(self, preprocessing: Preprocessing, limits: Limits | None = None) -> None:
        self._preprocessing, self._limits = preprocessing, limits
        self._max_pixels = limits.max_pixels if limits else MAX_PIXELS
        self._room = self._free = (limits or Limits()).max_decode_bytes
        self._freed, self._turn = threading.Condition(), threading.Lock()
        _tell_glibc("mallopt", _M_MMAP_THRESHOLD, _KEPT_BYTES)
        _tell_glibc("mallopt", _M_TRIM_THRESHOLD, _KEPT_BYTES)

    def framed(self, source: ImageSource | IO[bytes], roi: Roi | None = None) -> tuple[Pixels, Box]:
        with self._room_for(source, self._resizing_bytes) as image:
            return self._preprocessing.framed(Region(image, roi), self._max_pixels)

    def framed_at_once(self, light: bytes, roi: Roi | None = None) -> tuple[Pixels, Box]:
        """A `light_jpeg` needs too little room to wait for it."""
        return self._preprocessing.framed(Region(light, roi), self._max_pixels)

    def checked(self, content: bytes) -> bytes:
        """`content`, if the model can read it."""
        self.framed(content, self._preprocessing.whole)
        return content

    def shown(self, content: bytes | IO[bytes], side: int) -> tuple[bytes, str]:
        """The image as the model decodes it, at most `side` long: a file for a browser, and its type."""
        upload = Upload.of(content)
        if side == FULL_SIDE and upload.size <= _PASSED_ON_BYTES and self.is_plain(upload):
            upload.seek(0)
            return upload.read(), _JPEG
        for smaller in (side, side // 2) if side == FULL_SIDE else ():
            with suppress(_NoRoom):  # What the model has room for is to be shown too.
                return self._shown(upload, smaller, may_be_lossless=True)
        return self._shown(upload, min(side, FULL_SIDE // 4), may_be_lossless=side == FULL_SIDE)

    def is_plain(self, content: bytes | IO[bytes] | Upload) -> bool:
        """Whether a browser shows the file itself as the model decodes it."""
        upload = Upload.of(content)
        with self._turn, self._taking(FILE_COPIES * upload.size), self._watching(upload):
            read_header(upload, self._max_pixels)
            return _plain_header(upload) is not None

    def _shown(self, upload: Upload, side: int, may_be_lossless: bool) -> tuple[bytes, str]:
        file, least_side = io.BytesIO(), min(side, _LEAST_FULL_SIDE)
        with self._room_for(upload, lambda size: 4 * math.prod(_within(size, side)), least_side):
            image = _reduced(self._preprocessing.picture(upload, self._max_pixels, least_side), side)
            if may_be_lossless and image.width * image.height <= _LOSSLESS_PIXELS:
                image.save(file, "PNG", compress_level=1)
                return file.getvalue(), "image/png"
            image.save(file, "JPEG", quality=92, subsampling=0)
            return file.getvalue(), _JPEG

    def _resizing_bytes(self, size: tuple[int, int]) -> int:
        """The image is first made as narrow as the model's input, and then as low. It may yet be turned."""
        width = self._preprocessing.shape[1]
        return 4 * width * (max(size) + self._preprocessing.placement(*sorted(size))[1])

    @contextmanager
    def _room_for(
        self, source: Any, besides: Callable[[tuple[int, int]], int], least_side: int | None = None
    ) -> Iterator[ImageSource]:
        """`besides` gives the bytes that the caller needs for an image of a size."""
        is_file = isinstance(source, bytes | memoryview) or hasattr(source, "read")
        upload = Upload.of(source if is_file else b"")
        source = upload if is_file else source
        with ExitStack() as held:
            with self._turn:  # In order, so that small images can't keep a large one waiting for ever.
                with self._taking(FILE_COPIES * upload.size), self._watching(upload):
                    stack = self._preprocessing.stack
                    size, need, may_go_on = read_header(source, self._max_pixels, least_side, stack)
                    need += besides(size) + _BANDS_BYTES + _PART_BYTES * upload.reads
                if self._limits and need > self._room:
                    raise _NoRoom(
                        f"Decoding this image of {size[0]} x {size[1]} would take {need:,} bytes, past the "
                        f"limit of {self._room:,} ({variable('max_decode_bytes')}). Send it smaller, or as a "
                        "baseline JPEG."
                    )
                held.enter_context(self._taking(need))
            # Pillow reads some formats a pixel at a time, which is slow but leaves nothing behind.
            with self._watching(upload, counts_parts=may_go_on):
                yield source

    @contextmanager
    def _taking(self, need: int) -> Iterator[None]:
        need = min(need, self._room)
        with self._freed:
            self._freed.wait_for(lambda: self._free >= need)
            self._free -= need
        try:
            yield
        except (ImageError, OutOfTime) as error:
            _forget_locals(error)
            raise
        finally:
            if need > 2 * _KEPT_BYTES:
                _tell_glibc("malloc_trim", 0)
            with self._freed:
                self._free += need
                self._freed.notify()

    @contextmanager
    def _watching(self, upload: Upload, counts_parts: bool = True) -> Iterator[None]:
        if self._limits is None:
            yield
            return
        seconds, parts = self._limits.work_seconds, self._room // _PART_BYTES if counts_parts else math.inf
        upload.allow(parts, seconds - upload.clock.seconds)
        try:
            with upload.clock.running(seconds):
                yield
        finally:
            is_spent, reads = upload.is_spent, upload.reads
            upload.allow()
            if is_spent and reads > parts:
                raise ImageError(
                    f"The image's file is made of over {parts:,} pieces, too many for the limit of "
                    f"{self._room:,} bytes ({variable('max_decode_bytes')}). Save it again as JPEG or PNG."
                )
            if is_spent:
                raise OutOfTime(seconds)


def light_jpeg(source: ImageSource | IO[bytes]) -> bytes | None:
    """Its bytes, if it is a JPEG that decodes in about a millisecond. An upload is left at its start."""
    if hasattr(source, "seek") and hasattr(source, "read"):
        upload, source = source, source.read(_LIGHT_BYTES + 1)
        upload.seek(0)
    if not isinstance(source, bytes) or len(source) > _LIGHT_BYTES or source.count(_SCAN) > _LIGHT_SCANS:
        return None
    if source.count(_MARKER) > _LIGHT_MARKERS:
        return None
    header = _plain_header(io.BytesIO(source))
    return source if header and header.width * header.height <= _LIGHT_PIXELS else None


def _plain_header(file: Any) -> Image.Image | None:
    """A damaged one fails with errors of many types. The decoder will say what is wrong with it."""
    with suppress(Exception), Image.open(file, formats=["JPEG"]) as image:
        return image if image.mode in ("RGB", "L") and "icc_profile" not in image.info else None
    return None


def _within(size: tuple[int, int], side: int) -> tuple[int, int]:
    scale = min(1, side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _reduced(picture: Picture, side: int) -> Image.Image:
    """A band at a time, each from the rows that its filter reaches."""
    (across, down), image = picture.size, Image.new("RGB", _within(picture.size, side))
    scale = down / image.height
    rows, reach = math.ceil(BAND_PIXELS / across / scale), 2 * scale + 1
    for at in range(0, image.height, rows):
        end = min(at + rows, image.height)
        top, bottom = max(0, int(at * scale - reach)), min(down, math.ceil(end * scale + reach))
        band = Image.new("RGB", (image.width, bottom - top))
        for row, part in picture.bands((0, top, across, bottom)):
            band.paste(part.resize((image.width, part.height), Image.Resampling.BICUBIC), (0, row))
        box = 0, at * scale - top, image.width, min(end * scale, down) - top
        image.paste(band.resize((image.width, end - at), Image.Resampling.BICUBIC, box), (0, at))
    return image


def _forget_locals(error: BaseException | None) -> None:
    """An error waits for the rest of its request, and would keep all that was decoded until then."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _tell_glibc(function: str, *arguments: int) -> None:
    """Left alone, it keeps up to 64 MB of what a thread has freed for that thread, which no limit counts."""
    with suppress(AttributeError, OSError, TypeError):  # With another C library.
        getattr(ctypes.CDLL(None), function)(*arguments)
