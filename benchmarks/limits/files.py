"""Image files that cost a decoder much: of each kind, one that just fits the limits and one that doesn't."""

import io
import math
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageCms

from gcbm_serve.images.decoding import read_header
from service.intake.settings import Limits

LIMITS = Limits()
SAMPLES = Path(__file__).with_name("samples")
"""Images of one colour, written with pillow-heif, since pi-heif has no encoder."""

_FILE_BYTES = LIMITS.max_body_bytes - 100_000
_RESIZING_BYTES = 13_000_000  # What the service adds to a header's estimate, for a model of 224 px.

Size = tuple[int, int]


def saved(kind: str, mode: str, size: Size, noise: int = 0, turned: bool = False, **options: Any) -> bytes:
    image, file = Image.fromarray(_values(size, "u1", 3, noise)).convert(mode), io.BytesIO()
    if turned:
        (exif := Image.Exif())[0x0112] = 6
        options["exif"] = exif.tobytes()
    image.save(file, kind, **options)
    return file.getvalue()


def photo(size: Size, noise: int = 12) -> bytes:
    """As a phone that is held upright writes it: on its side, with a profile, in 2 bits a pixel or so."""
    return saved("JPEG", "RGB", size, noise, turned=True, quality=90, icc_profile=_profile())


def phone_photos() -> Iterator[tuple[str, bytes]]:
    for size in ((4032, 3024), (5712, 4284), (8064, 6048), (8192, 6144)):
        yield f"JPEG photo, {size[0]} x {size[1]}", photo(size)
    for file in sorted(SAMPLES.glob("12_*")):
        yield file.name, file.read_bytes()


def largest_files() -> Iterator[tuple[str, bytes, bool]]:
    """Each with whether it is meant to fit. The others have thrice the pixels, as far as the limit goes."""
    for name, make in _KINDS.items():
        (low, small), (high, large) = (
            (read_header(file).peak_bytes, len(file)) for file in (make((400, 300)), make((800, 600)))
        )
        pixels = 360_000 * (LIMITS.max_decode_bytes - _RESIZING_BYTES - low) / (high - low)
        pixels = min(pixels, LIMITS.max_pixels, 0.95 * _FILE_BYTES * 360_000 / max(1, large - small))
        yield f"{name}, {pixels / 1e6:.1f} MP", make(_size(pixels)), True
        more = min(3 * pixels, 50e6)
        if more > 1.1 * pixels and more * (large - small) / 360_000 < 0.9 * _FILE_BYTES:
            yield f"{name}, {more / 1e6:.1f} MP", make(_size(more)), False


def odd_files() -> Iterator[tuple[str, bytes]]:
    """Those whose cost lies elsewhere than in their pixels, or whose size can't be chosen."""
    jpeg, png = saved("JPEG", "RGB", (64, 48)), saved("PNG", "RGB", (64, 48))
    scans = saved("JPEG", "RGB", (5000, 4000), progressive=True)
    for count in (89, 900):
        yield (
            f"JPEG of {count + 10} scans",
            scans[:-2] + count * scans[scans.rindex(b"\xff\xda") : -2] + b"\xff\xd9",
        )
    yield "JPEG, 100 to 1", saved("JPEG", "RGB", (600, 60_000))
    yield "JPEG of empty markers", _filled(jpeg, 2, b"\xff\xe5\0\2")
    yield "JPEG of comments", _filled(jpeg, 2, b"\xff\xfe\xff\xff".ljust(65537, b"\0"))
    yield "JPEG of EXIF segments", _filled(jpeg, 2, b"\xff\xe1\xff\xffExif\0\0".ljust(65537, b"\0"))
    yield "JPEG with a long tail", _filled(jpeg, len(jpeg), b"\0")
    yield "PNG of empty chunks", _filled(png, 33, _chunk(b"prIv", b""))
    text = zlib.compress(("\N{BIRD}" + " " * 1_000_000).encode())
    texts = b"".join(_chunk(b"iTXt", b"%d\0\1\0\0\0%s" % (key, text)) for key in range(60))
    yield "PNG of compressed text", png[:-12] + texts + png[-12:]
    yield "PNG of profiles", _filled(png, 33, _chunk(b"iCCP", b"p\0\0" + text))
    yield "PNG of chunks at its end", _filled(png, len(png) - 12, _chunk(b"prIv", b""))
    yield "TIFF of many strips", _many_strips()
    yield "TIFF with one vast tile", _tiff("u1", 3, (64, 48), tile=(8192, 8192))
    yield "BMP of runs", _runs()
    yield "PPM of text", b"P2 3500 3500 9\n" + b"1 " * 3500**2
    yield "PPM of 10 bits", b"P6 2200 2200 1023\n" + bytes(6 * 2200**2)
    yield (
        "JPEG 2000 of tiny tiles",
        saved("JPEG2000", "RGB", (1000, 1000), tile_size=(4, 4), num_resolutions=1),
    )
    yield "JPEG 2000 of tiny blocks", saved("JPEG2000", "RGB", (2000, 2000), codeblock_size=(4, 4))
    yield "DICOM of 400 frames", _dicom((400, 100), frames=400)
    yield "DICOM that is deflated", _dicom((5000, 5000), pydicom.uid.DeflatedExplicitVRLittleEndian)
    dicom = _dicom((64, 48))
    elements = (struct.pack("<HH2sH", 0x8001 + 2 * (k >> 16), k & 0xFFFF, b"LO", 0) for k in range(4_000_000))
    yield "DICOM of empty elements", dicom + b"".join(elements)
    for file in sorted(set(SAMPLES.iterdir()) - set(SAMPLES.glob("12_*"))):
        yield file.name, file.read_bytes()


def _size(pixels: float) -> Size:
    unit = int(math.sqrt(pixels / 12))
    return 4 * unit, 3 * unit


def _values(size: Size, dtype: str, bands: int, noise: int = 0) -> NDArray[Any]:
    values = np.empty((size[1], size[0], bands), dtype)
    values[:] = np.linspace(0, 255 - noise, size[1])[:, None, None]
    if noise:
        values += np.random.default_rng(0).integers(0, noise, values.shape, np.uint8)
    return values


def _profile() -> bytes:
    """One with linear light, which differs from sRGB and so must be applied."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    struct.pack_into(">5i", profile, profile.index(b"para") + 12, 1 << 16, 1 << 16, 0, 0, 0)
    return bytes(profile)


def _filled(file: bytes, at: int, piece: bytes) -> bytes:
    return file[:at] + piece * (_FILE_BYTES // len(piece)) + file[at:]


def _chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def _deep_png(bands: int, size: Size) -> bytes:
    header = struct.pack(">IIBBBBB", *size, 16, {1: 0, 3: 2, 4: 6}[bands], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.repeat(2).tobytes() for row in _values(size, "u1", bands)), 1)
    return b"\x89PNG\r\n\x1a\n" + _chunk(b"IHDR", header) + _chunk(b"IDAT", rows) + _chunk(b"IEND", b"")


def _tiff(dtype: str, bands: int, size: Size, **options: Any) -> bytes:
    values, file = _values(size, dtype, bands).squeeze(), io.BytesIO()
    options = {"compression": "zlib", "rowsperstrip": size[1], **options}
    colours = "rgb" if bands > 2 else "minisblack"
    tifffile.imwrite(file, values / 255 if dtype[0] == "f" else values, photometric=colours, **options)
    return file.getvalue()


def _many_strips() -> bytes:
    count = 16_000_000
    tags = [(256, 1, 64), (257, 1, 48), (258, 1, 8), (262, 1, 1), (273, count, 200), (278, 1, 1)]
    entries = b"".join(struct.pack("<HHII", code, 3, length, value) for code, length, value in tags)
    return (b"II*\0\x08\0\0\0\6\0" + entries).ljust(200, b"\0") + b"\4\4" * count


def _runs() -> bytes:
    file = bytearray(saved("BMP", "P", (4, 4)))
    struct.pack_into("<iiHHI", file, 18, 4000, 4000, 1, 8, 1)
    return bytes(file[:-16]) + (b"\1\7" * 4000 + b"\0\0") * 4000


def _dicom(size: Size, syntax: Any = None, frames: int = 1, bands: int = 1, **elements: Any) -> bytes:
    dataset, file = pydicom.Dataset(), io.BytesIO()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    values = np.stack([_values(size, "u2" if bands == 1 else "u1", bands)] * frames).squeeze()
    dataset.set_pixel_data(values, *(("MONOCHROME2", 12) if bands == 1 else ("YBR_FULL", 8)))
    for name, value in elements.items():
        setattr(dataset, name, value)
    if syntax and syntax.is_compressed:
        dataset.compress(syntax)
    elif syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


_RESCALED: dict[str, Any] = {"RescaleSlope": 1, "RescaleIntercept": -1024}
_KINDS: dict[str, Callable[[Size], bytes]] = {
    "JPEG of noise": partial(saved, "JPEG", "RGB", noise=255, turned=True),
    "JPEG, progressive": partial(saved, "JPEG", "RGB", progressive=True, turned=True),
    "JPEG, progressive CMYK": partial(saved, "JPEG", "CMYK", progressive=True),
    "PNG, 1 bit": partial(saved, "PNG", "1", compress_level=1),
    "PNG, palette": partial(saved, "PNG", "P", transparency=0, turned=True, compress_level=1),
    "PNG, alpha, profile": partial(
        saved, "PNG", "RGBA", icc_profile=_profile(), turned=True, compress_level=1
    ),
    "PNG of noise": partial(saved, "PNG", "RGB", noise=255, compress_level=1),
    "PNG, 16-bit grey": partial(_deep_png, 1),
    "PNG, 16-bit colour": partial(_deep_png, 3),
    "PNG, 16-bit alpha": partial(_deep_png, 4),
    "GIF": partial(saved, "GIF", "L", transparency=0, disposal=2),
    "BMP": partial(saved, "BMP", "RGB"),
    "WebP": partial(saved, "WEBP", "RGB", method=0, turned=True),
    "WebP, lossless noise": partial(saved, "WEBP", "RGBA", noise=255, lossless=True, method=0, quality=0),
    "AVIF": partial(saved, "AVIF", "RGB", speed=10, turned=True),
    "AVIF, 4:4:4 with alpha": partial(saved, "AVIF", "RGBA", speed=10, subsampling="4:4:4"),
    "JPEG 2000": partial(saved, "JPEG2000", "RGBA"),
    "JPEG 2000 of noise": partial(saved, "JPEG2000", "RGB", noise=255),
    "TIFF, one strip, turned": partial(_tiff, "u1", 3, extratags=[(274, "H", 1, 6)]),
    "TIFF, uncompressed": partial(_tiff, "u1", 3, compression=None),
    "TIFF, JPEG": partial(saved, "TIFF", "RGB", compression="jpeg"),
    "TIFF, 16-bit signed": partial(_tiff, "i2", 1, extratags=[(42113, "s", 0, "0")]),
    "TIFF, 16-bit colour": partial(_tiff, "u2", 3),
    "TIFF, floats": partial(_tiff, "f4", 1, extratags=[(42113, "s", 0, "0")]),
    "TIFF, doubles in colour": partial(_tiff, "f8", 3, extratags=[(42113, "s", 0, "0")]),
    "TIFF, 16 bands": partial(_tiff, "u2", 16, extrasamples=[0] * 13),
    "DICOM with a window": partial(_dicom, WindowCenter=-900, WindowWidth=256, **_RESCALED),
    "DICOM, rescaled runs": partial(_dicom, syntax=pydicom.uid.RLELossless, **_RESCALED),
    "DICOM in YBR": partial(_dicom, bands=3),
}
