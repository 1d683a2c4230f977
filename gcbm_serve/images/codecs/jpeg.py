"""What Pillow doesn't give of a JPEG: its scans, and its pixels in three bytes each instead of four."""

import re
from typing import IO

from PIL import Image, JpegImagePlugin

_PACKED_PIXELS = 36_000_000  # Up to here, four bytes a pixel are less than three of 50 megapixels.
_SCAN = re.compile(rb"\xff\xda\x00[\x08\x0a\x0c\x0e]")
_EXIF, _MOST_EXIF = re.compile(rb"\xff\xe1..Exif\0\0", re.DOTALL), 32
_BLOCK = 1 << 20
# libjpeg's own coefficients (jdcolor.c), with which each of the 2^24 colours comes out as it does there.
_RED, _GREEN_B, _GREEN_R, _BLUE = (fixed / 65536 for fixed in (91881, -22554, -46802, 116130))
_TO_RGB = (
    *(1, 0, _RED, -128 * _RED),
    *(1, _GREEN_B, _GREEN_R, -128 * (_GREEN_B + _GREEN_R)),
    *(1, _BLUE, 0, -128 * _BLUE),
)


class PackedJpeg(JpegImagePlugin.JpegImageFile):
    """Y, Cb and Cr side by side, as one band of thrice the width.

    For a raw mode that it doesn't know, Pillow has libjpeg leave the colours unconverted.
    """

    def _open(self) -> None:
        super()._open()
        self._mode, self._size = "P", (3 * self.width, self.height)
        self.tile = [self.tile[0]._replace(extents=(0, 0, *self.size), args=("P", ""))]

    def unpacked(self, left: int, top: int, right: int, bottom: int) -> Image.Image:
        samples = self.crop((3 * left, top, 3 * right, bottom)).tobytes()
        return Image.frombytes("RGB", (right - left, bottom - top), samples).convert("RGB", _TO_RGB)


def is_worth_packing(image: Image.Image) -> bool:
    """Whether it is large, not yet decoded or reduced, and by all of libjpeg's signs in YCbCr."""
    return (
        isinstance(image, JpegImagePlugin.JpegImageFile)
        and image.width * image.height > _PACKED_PIXELS
        and not image.decoderconfig[:1] > (1,)
        and [layer[0] for layer in image.layer] == [1, 2, 3]
        and image.info.get("adobe_transform", 1) == 1
        and bool(image.quantization)  # A lossless one has none.
    )


def check_exif(file: IO[bytes]) -> None:
    """A picture has one segment of it, or a few. Pillow joins them all, and copies the result many times."""
    file.seek(0)
    if file.read(2) == b"\xff\xd8" and (count := _count(_EXIF, file)) > _MOST_EXIF:
        raise ValueError(
            f"it is a JPEG of {count:,} EXIF segments, and the limit is {_MOST_EXIF}. Save it again"
        )


def header_bytes(file: IO[bytes]) -> int:
    """How many come before the first scan's data."""
    file.seek(0)
    JpegImagePlugin.JpegImageFile(file)
    return file.tell()


def count_scans(image: JpegImagePlugin.JpegImageFile, file: IO[bytes], header: int) -> int:
    """1 if libjpeg can decode it row by row. Otherwise those of any picture that follows count too."""
    file.seek(max(0, header - 8 - 2 * image.layers))
    has_every_band = file.read(5) == bytes([0xFF, 0xDA, 0, 6 + 2 * image.layers, image.layers])
    if has_every_band and not image.info.get("progressive"):
        return 1
    return max(2, 1 + _count(_SCAN, file))


def _count(marker: re.Pattern[bytes], file: IO[bytes]) -> int:
    """In the rest of the file, but for the rare one that lies across two blocks."""
    return sum(len(marker.findall(block)) for block in iter(lambda: file.read(_BLOCK), b""))
