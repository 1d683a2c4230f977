"""What Pillow doesn't give of a file: a TIFF's depth, sign, polarity and bands, and colour's low bytes."""

import math
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gcbm_serve.images.samples import Samples

_BITS, _PHOTOMETRIC, _ORIENTATION, _BANDS, _LARGEST = 258, 262, 274, 277, 281
_EXTRA_BANDS, _SAMPLE_FORMAT, _PROFILE, _NO_DATA = 338, 339, 34675, 42113
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_SIGNED = 2
_PLANES = 284
_DEFLATE = (8, 32946)
_COMPRESSIONS = (1, 5, 32773, *_DEFLATE)  # None, LZW and PackBits too. Others could inflate without bound.
_MOST_BYTES = 32  # Of a pixel

Tags = Mapping[int, Any]


def is_tiff(head: bytes) -> bool:
    return head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))


def has_stray_band(image: Image.Image) -> bool:
    """Whether Pillow takes for alpha a fourth band, such as infrared, that the file doesn't call so."""
    return image.mode == "RGBA" and image.format == "TIFF" and _EXTRA_BANDS not in _tags(image)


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


def open_unusual(file: IO[bytes]) -> tuple[tuple[int, int], dict[str, Any], Callable[[], Samples]]:
    """A TIFF that Pillow can't open, or would misread: its size, its `info`, and what decodes it."""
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
    return (page.imagewidth, page.imagelength), info, read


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
            room -= len(zlib.decompressobj().decompress(file.read(size), room))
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
    return np.asarray(np.asarray(image, np.uint16) << 8 | low)


def _tags(image: Image.Image) -> Tags:
    return getattr(image, "tag_v2", {})


def _first(tags: Tags, code: int) -> Any:
    value = tags.get(code)
    return next(iter(value), None) if isinstance(value, tuple) else value
