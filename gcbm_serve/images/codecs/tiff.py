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

from gcbm_serve.images.samples import RawImage, Samples, row_slices

MOST_PAGES = 10_000
TOO_MANY_PAGES = f"it is a TIFF of over {MOST_PAGES:,} pages. Save those to read as a file of their own"

_BITS, _PHOTOMETRIC, _ORIENTATION, _BANDS, _LARGEST = 258, 262, 274, 277, 281
_EXTRA_BANDS, _SAMPLE_FORMAT, _PROFILE, _NO_DATA = 338, 339, 34675, 42113
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_SIGNED, _PREMULTIPLIED = 2, 1
_PLANES, _STRIP_ROWS, _TILE_WIDTH, _TILE_HEIGHT = 284, 278, 322, 323
_OFFSETS = (273, 324)  # Of the strips, and of the tiles
_COMPRESSION, _JPEG, _DEFLATE = 259, (6, 7), (8, 32946)
_WEBP = 50001  # Pillow opens it, and then fails without a cause.
_COMPRESSIONS = (1, 5, 32773, *_DEFLATE)  # None, LZW and PackBits too. Others could inflate without bound.
_MOST_BYTES = 64  # Of a pixel: room for the 13 bands of Sentinel-2, in floats.
_MOST_NUMBERS = 250_000  # In its tags: room for a 16-bit palette, or for the offsets of 100,000 tiles.
_BYTES_AND_TEXT, _DIRECTORIES = (1, 2, 7), (34665, 34853, 40965)  # EXIF's, GPS's and interoperability's

Tags = Mapping[int, Any]


def is_tiff(head: bytes) -> bool:
    return head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))


def check_tags(file: IO[bytes], head: bytes) -> None:
    """Opening a page makes up to 300 bytes of each number in its tags, such as a strip's offset."""
    order, is_big = "<" if head.startswith(b"II") else ">", b"+" in head[2:4]
    layouts = ("Q", "HHQQ", "Q") if is_big else ("H", "HHII", "I")
    count, entry, link = (struct.Struct(order + layout) for layout in layouts)

    def numbers_at(offset: int, directories: list[int]) -> int:
        file.seek(offset)
        entries = file.read(entry.size * min(count.unpack(file.read(count.size))[0], 1 << 16))
        numbers = 0
        for at in range(len(entries) // entry.size):
            code, kind, length, value = entry.unpack_from(entries, at * entry.size)
            numbers += 0 if kind in _BYTES_AND_TEXT and code not in _OFFSETS else length
            directories += [value] * (code in _DIRECTORIES)
        return numbers

    pages, size = set[int](), file.seek(0, io.SEEK_END)
    page = link.unpack_from(head.ljust(16, b"\0"), link.size)[0]
    while page and page not in pages:
        if page >= size:  # Otherwise the pages before the cut would pass for all.
            raise ValueError("it is a TIFF that is damaged or cut short")
        pages.add(start := page)
        numbers, page, directories = 0, 0, list[int]()
        with suppress(struct.error, OverflowError, OSError):  # The decoders say what is wrong with it.
            numbers = numbers_at(start, directories)
            (page,) = link.unpack(file.read(link.size))
            for offset in islice(directories, len(_DIRECTORIES)):
                numbers += numbers_at(offset, directories)
        if numbers > _MOST_NUMBERS:
            raise ValueError(
                f"it is a TIFF that is damaged, or whose tags hold over {_MOST_NUMBERS:,} numbers"
            )
        if len(pages) > MOST_PAGES:
            raise ValueError(TOO_MANY_PAGES)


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
    samples = _declared(values[..., :3] if has_stray_band(image) else values, tags)
    if (clear := image.info.get("transparency")) is not None:  # A PNG may name one colour as transparent.
        return replace(samples, alpha=np.atleast_3d(values != clear).any(2) * np.uint8(255))
    return samples


def is_colour(page: Any) -> bool:
    """Whether the first three bands of tifffile's `page` are red, green and blue."""
    bands = page.samplesperpixel - _has_alpha(page)
    return bool(bands >= 3 if page.photometric == _RGB else bands == 3 and page.photometric == _BLACK_IS_ZERO)


def loose_bands(page: Any) -> int:
    """How many there are to choose from: 1 if they are just one picture's, such as grey, RGB or CMYK."""
    bands = page.samplesperpixel - _has_alpha(page)
    return 1 if page.photometric > _RGB or (bands == 3 and is_colour(page)) else int(bands)


def open_raw(page: Any, file: IO[bytes], band: int | None = None, offset: int = 0) -> RawImage:
    """A page that Pillow can't open or would misread, or one `band` of it. Its pixels lie `offset` later."""
    tags = {tag.code: tag.value for tag in page.tags if tag.code <= _SAMPLE_FORMAT or tag.code == _NO_DATA}
    kind = f"a TIFF of {page.samplesperpixel} x {page.dtype} a pixel"
    if page.photometric > _RGB:
        raise ValueError(f"it is {kind}, in colours that are not read. Save it in grey or RGB")
    if (
        page.dtype is None
        or page.dtype.kind not in "iuf"
        or page.nbytes > _MOST_BYTES * page.imagewidth * page.imagelength
    ):
        raise ValueError(f"it is {kind}, which is not read. Save one band or three, of integers or floats")
    if page.compression not in _COMPRESSIONS:
        raise ValueError(f"it is {kind}, in a compression that is not read. Save it with Deflate or none")

    kept = slice((3 if is_colour(page) else 1) + _has_alpha(page)) if band is None else slice(band, band + 1)

    def read() -> Samples:
        _check_inflation(page, file)
        if offset:
            file.seek(page.dataoffsets[0] + offset)
            stored = np.frombuffer(file.read(page.nbytes), page.dtype.newbyteorder(page.parent.byteorder))
        else:
            stored = page.asarray(maxworkers=1)
        planes = stored.reshape(page.shaped)[:, 0]  # [separate bands, H, W, interleaved bands]
        values = np.concatenate(planes, axis=-1)[..., kept]
        if band is None and _has_alpha(page) and page.extrasamples[0] == _PREMULTIPLIED:
            _divide_by_alpha(values)
        return _declared(values[..., 0] if values.shape[2] == 1 else values, tags)

    info = {
        "icc_profile": page.tags.valueof(_PROFILE) if band is None else None,
        "orientation": tags.get(_ORIENTATION),
    }
    # The strips, the planes, a copy, and then the levels and Pillow's image.
    peak = 2 * file.seek(0, io.SEEK_END) + 3 * max(page.nbytes, math.prod(page.chunks) * page.dtype.itemsize)
    size = page.imagewidth, page.imagelength
    return RawImage(size, read, peak + 8 * math.prod(size), info, "TIFF")


def is_misread(image: Image.Image) -> bool:
    """Of bands that are stored one after another, Pillow takes 16 bits for 8, and loses grey's alpha."""
    tags = _tags(image)
    bands, is_planar = tags.get(_BANDS, 1), tags.get(_PLANES) == 2
    is_lost = bands == 2 or (bands > 2 and _first(tags, _BITS) > 8)
    return (is_planar and is_lost) or tags.get(_COMPRESSION) == _WEBP


def _has_alpha(page: Any) -> bool:
    return page.samplesperpixel in (2, 4) and page.extrasamples[:1] in ((1,), (2,))


def _divide_by_alpha(values: NDArray[Any]) -> None:
    opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    for rows in row_slices(values):
        colours, share = values[rows, :, :-1], values[rows, :, -1:] / opaque
        colours[...] = np.minimum(colours / np.where(share > 0, share, 1), opaque)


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
        samples = samples.without(samples.values == float(tags[_NO_DATA]))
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
