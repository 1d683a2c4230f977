"""What Pillow doesn't give of a file: a TIFF's depth, sign, polarity and bands, and colour's low bytes."""

import io
import math
import struct
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gcbm_serve.images.samples import RawImage, Samples

_BITS, _PHOTOMETRIC, _ORIENTATION, _BANDS, _LARGEST = 258, 262, 274, 277, 281
_EXTRA_BANDS, _SAMPLE_FORMAT, _PROFILE, _NO_DATA = 338, 339, 34675, 42113
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_SIGNED = 2
_PLANES, _STRIP_ROWS, _TILE_WIDTH, _TILE_HEIGHT = 284, 278, 322, 323
_OFFSETS = (273, 324)  # Of the strips, and of the tiles
_COMPRESSION, _JPEG, _DEFLATE = 259, (6, 7), (8, 32946)
_COMPRESSIONS = (1, 5, 32773, *_DEFLATE)  # None, LZW and PackBits too. Others could inflate without bound.
_MOST_BYTES = 32  # Of a pixel
_MOST_NUMBERS = 250_000  # In its tags: room for a 16-bit palette, or for the offsets of 100,000 tiles.
_BYTES_AND_TEXT, _DIRECTORIES = (1, 2, 7), (34665, 34853, 40965)  # EXIF's, GPS's and interoperability's

Tags = Mapping[int, Any]


def is_tiff(head: bytes) -> bool:
    return head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))


def check_tags(file: IO[bytes], head: bytes) -> None:
    """Opening a TIFF makes up to 300 bytes of each number in its tags, such as a strip's offset."""
    order, is_big = "<" if head.startswith(b"II") else ">", b"+" in head[2:4]
    count, entry = (struct.Struct(order + layout) for layout in (("Q", "HHQQ") if is_big else ("H", "HHII")))
    numbers = 0
    with suppress(struct.error, OverflowError, OSError):  # The decoders say what is wrong with such a one.
        offsets = list(struct.unpack_from(order + ("8xQ" if is_big else "4xI"), head))
        for offset in islice(offsets, 1 + len(_DIRECTORIES)):
            file.seek(offset)
            for _ in range(min(count.unpack(file.read(count.size))[0], 1 << 16)):
                code, kind, length, value = entry.unpack(file.read(entry.size))
                numbers += 0 if kind in _BYTES_AND_TEXT and code not in _OFFSETS else length
                offsets += [value] * (code in _DIRECTORIES)
    if numbers > _MOST_NUMBERS:
        raise ValueError(f"it is a TIFF that is damaged, or whose tags hold over {_MOST_NUMBERS:,} numbers")


def has_stray_band(image: Image.Image) -> bool:
    """Whether Pillow takes for alpha a fourth band, such as infrared, that the file doesn't call so."""
    return image.mode == "RGBA" and image.format == "TIFF" and _EXTRA_BANDS not in _tags(image)


def is_deep(image: Image.Image) -> bool:
    """Whether `deep_samples` may find any."""
    tiles = getattr(image, "tile", None) or [None]
    is_signed = _first(_tags(image), _SAMPLE_FORMAT) == _SIGNED
    return image.mode.startswith(("I", "F")) or is_signed or ";16" in str(tiles[0])


def buffer_bytes(image: Image.Image, stored: int) -> int:
    """What decoding holds besides an image of `stored` bytes a pixel: a strip or a tile, and any copy."""
    tags, pixels = _tags(image), image.width * image.height
    strip = min(pixels, (_first(tags, _STRIP_ROWS) or pixels) * max(image.size))
    piece = (_first(tags, _TILE_WIDTH) or 0) * (_first(tags, _TILE_HEIGHT) or 0) or strip
    pixel = max(stored, math.ceil(tags.get(_BANDS, 1) * (_first(tags, _BITS) or 1) / 8))
    is_copied = tags.get(_ORIENTATION, 1) != 1 or has_stray_band(image)
    # One that is a progressive JPEG keeps two bytes for each sample too.
    return int(piece * pixel * (3 if tags.get(_COMPRESSION) in _JPEG else 1) + is_copied * pixels * stored)


def deep_samples(image: Image.Image) -> Samples | None:
    """None for an image of 8 unsigned bits or fewer. A colour one must not have been loaded yet."""
    tags, values = _tags(image), None
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
    elif image.mode == "L" and _first(tags, _SAMPLE_FORMAT) == _SIGNED:
        values = np.asarray(image).view(np.int8)
    elif image.mode in ("RGB", "RGBA"):
        values = _both_bytes(image)
    if values is None:
        return None
    if image.mode == "I" and image.format == "PPM":  # Pillow has scaled its declared range to 16 bits.
        values = values.astype(np.uint16)
    elif image.mode == "I" and tags:  # It widens what is signed, and gives 32 unsigned bits a sign.
        sign = "i" if _first(tags, _SAMPLE_FORMAT) == _SIGNED else "u"
        values = values.astype(f"{sign}{_first(tags, _BITS) // 8}")
    return _declared(values[..., :3] if has_stray_band(image) else values, tags)


def open_raw(file: IO[bytes]) -> RawImage:
    """A TIFF that Pillow can't open, or would misread."""
    import tifffile

    file.seek(0)
    try:
        page: Any = tifffile.TiffFile(file, name="image.tif").pages[0]
    except (tifffile.TiffFileError, IndexError) as error:
        raise ValueError("it is a TIFF that is damaged or cut short") from error
    tags = {tag.code: tag.value for tag in page.tags if tag.code <= _SAMPLE_FORMAT or tag.code == _NO_DATA}
    bands, kind = page.samplesperpixel, f"a TIFF of {page.samplesperpixel} x {page.dtype} a pixel"
    has_alpha = bands in (2, 4) and _first(tags, _EXTRA_BANDS) in (1, 2)
    is_colour = page.photometric == _RGB or (page.photometric == _BLACK_IS_ZERO and bands - has_alpha == 3)
    if not is_colour and not (page.photometric <= _BLACK_IS_ZERO and bands - has_alpha == 1):
        raise ValueError(
            f"it is {kind}, and doesn't say which are red, green and blue. Save one band or three"
        )
    if (
        page.dtype is None
        or page.dtype.kind not in "iuf"
        or page.nbytes > _MOST_BYTES * page.imagewidth * page.imagelength
    ):
        raise ValueError(f"it is {kind}, which is not read. Save one band or three, of integers or floats")
    if page.compression not in _COMPRESSIONS:
        raise ValueError(f"it is {kind}, in a compression that is not read. Save it with Deflate or none")

    def read() -> Samples:
        _check_inflation(page, file)
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [separate bands, H, W, interleaved bands]
        values = np.concatenate(planes, axis=-1)[..., : (3 if is_colour else 1) + has_alpha]
        return _declared(values[..., 0] if values.shape[2] == 1 else values, tags)

    info = {"icc_profile": page.tags.valueof(_PROFILE), "orientation": tags.get(_ORIENTATION)}
    # The strips, the planes, a copy, and then the levels and Pillow's image.
    peak = 2 * file.seek(0, io.SEEK_END) + 3 * max(page.nbytes, math.prod(page.chunks) * page.dtype.itemsize)
    size = page.imagewidth, page.imagelength
    return RawImage(size, read, peak + 8 * math.prod(size), info, "TIFF")


def is_misread(image: Image.Image) -> bool:
    """Pillow takes bands of 16 bits that are stored one after another for bands of 8."""
    tags = _tags(image)
    return tags.get(_PLANES) == 2 and tags.get(_BANDS, 1) > 1 and _first(tags, _BITS) > 8


def _check_inflation(page: Any, file: IO[bytes]) -> None:
    """tifffile inflates a strip whole, however much more it holds than the header says."""
    room = 4 * page.nbytes + (1 << 24)  # Tiles reach past the edges.
    for offset, size in zip(page.dataoffsets, page.databytecounts, strict=False):
        if page.compression in _DEFLATE and size:
            file.seek(offset)
            inflater, data = zlib.decompressobj(), file.read(size)
            while data and room > 0:
                room -= len(inflater.decompress(data, 1 << 22))
                data = b"" if inflater.eof else inflater.unconsumed_tail
        if room <= 0 or math.prod(page.chunks) > 4 * page.size + (1 << 22):
            raise ValueError("it is a TIFF that holds far more than its header says")


def _declared(values: NDArray[Any], tags: Tags) -> Samples:
    bits, largest = _first(tags, _BITS), int(_first(tags, _LARGEST) or 0)
    # Some cameras state their depth so. Any other value is a statistic of this one image.
    if values.dtype.kind == "u" and largest in (2**10 - 1, 2**12 - 1, 2**14 - 1):
        bits = largest.bit_length()
    samples = Samples.of(values, bits, inverted=tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO)
    with suppress(KeyError, ValueError):
        missing = samples.values == float(tags[_NO_DATA])
        samples = replace(samples, values=np.where(missing, np.float32("nan"), samples.values))
    return samples


def _both_bytes(image: Image.Image) -> NDArray[np.uint16] | None:
    """Of 16-bit colour Pillow keeps the high bytes. Told the opposite byte order, it keeps the low ones."""
    tiles, file = getattr(image, "tile", None), getattr(image, "fp", None)
    if not tiles or not file or image.format not in ("PNG", "TIFF"):
        return None
    layouts = [(tile.args,) if isinstance(tile.args, str) else tile.args for tile in tiles]
    bands, _, order = layouts[0][0].partition(";16")
    if not order or bands not in ("RGB", "RGBA", "RGBX"):
        return None
    other = f"{bands};16{'L' if order == 'B' else 'B'}"
    again = Image.open(file, formats=[image.format])
    again.seek(image.tell())
    again.tile = [tile._replace(args=(other, *args[1:])) for tile, args in zip(tiles, layouts, strict=True)]
    low = np.asarray(again)
    del again
    values = np.asarray(image).astype(np.uint16)
    values <<= 8
    values |= low
    return values


def _tags(image: Image.Image) -> Tags:
    return getattr(image, "tag_v2", {})


def _first(tags: Tags, code: int) -> Any:
    value = tags.get(code)
    return next(iter(value), None) if isinstance(value, tuple) else value
