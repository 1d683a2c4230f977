"""The memory that decoding a file will take at its peak, from its header.

The factors are upper bounds for Pillow 13's decoders, which `python -m benchmarks.limits` checks.
"""

import io
import math
import re
import struct
from typing import IO

from PIL import Image, ImageMode, JpegImagePlugin

from gcbm_serve.images.codecs import jpeg, tiff

MOST_SCANS = 100
"""Each goes over the whole image. A progressive JPEG has ten, but a small file can hold thousands."""
FILE_COPIES = 3
"""Of what a decoder reads at once: for most that is the whole file."""

# Of a pixel, what the decoder holds besides Pillow's image.
_DECODER_BYTES = {"WEBP": 13, "AVIF": 13, "GIF": 1, "BMP": 3, "PPM": 4}
_DEEP_BYTES = 8  # Of a sample of over 8 bits, for its copies on the way through the window.
_STRIP_BYTES = 300
_CODESTREAM = re.compile(rb"\xff\x4f\xff\x51.{4}(.{32}).*?\xff\x52..(.).{4}(.)(.)(.)..", re.DOTALL)
_TILE_BYTES, _BLOCK_BYTES = 16_000, 1000  # OpenJPEG's records of a tile, and of a block of code.


def decoding_bytes(image: Image.Image, file: IO[bytes]) -> int:
    """`image` is `file`, opened and not yet decoded."""
    pixels, bands = image.width * image.height, len(image.getbands())
    stored = 4 if bands > 1 else int(ImageMode.getmode(image.mode).typestr[-1])
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        return pixels * (3 if jpeg.is_worth_packing(image) else stored) + _jpeg_bytes(image, file)
    held = FILE_COPIES * file.seek(0, io.SEEK_END)
    held += pixels * (stored + _DECODER_BYTES.get(image.format or "", 0))
    if tiff.is_deep(image):
        held += pixels * bands * max(_DEEP_BYTES, 4 * stored // bands)
    if image.format == "TIFF":
        held += tiff.buffer_bytes(image, stored) + _STRIP_BYTES * len(getattr(image, "tile", ()))
    if image.format == "HEIF":  # Two copies of its planes. 4:2:0 has one and a half samples a pixel.
        planes = {420: 1.5, 422: 2}.get(image.info.get("chroma", 0), 3) + image.has_transparency_data
        held += int(pixels * (1 + 2 * planes * math.ceil(image.info["bit_depth"] / 8)))
    if image.format == "JPEG2000":
        held += _jpeg_2000_bytes(file, bands)
    return held


def _jpeg_bytes(image: JpegImagePlugin.JpegImageFile, file: IO[bytes]) -> int:
    """With several scans, libjpeg keeps two bytes for each sample until the last, however it is reduced."""
    header = jpeg.header_bytes(file)
    if (scans := jpeg.count_scans(image, file, header)) > MOST_SCANS:
        raise ValueError(f"it is a JPEG of {scans:,} scans, and the limit is {MOST_SCANS}. Save it again")
    _, across, down, _ = zip(*image.layer, strict=True)
    samples = sum(map(math.prod, zip(across, down, strict=True))) / (max(across) * max(down))
    scale = image.decoderconfig[0] if image.decoderconfig else 1
    kept = 2 * samples * image.width * image.height * scale**2 if scans > 1 else 0
    return FILE_COPIES * header + int(kept)


def _jpeg_2000_bytes(file: IO[bytes], bands: int) -> int:
    """A tile is held in 32 bits a sample, and copied. Tiny tiles or blocks cost more than their pixels."""
    file.seek(0)
    content = file.read()
    if not (found := _CODESTREAM.match(content, max(0, content.find(b"\xff\x4f\xff\x51")))):
        raise ValueError("it is a JPEG 2000 that is damaged or cut short")
    width, height, _, _, across, down, _, _ = struct.unpack(">8I", found[1])
    style, levels, block_across, block_down = map(ord, found.groups()[1:])
    block = block_across + block_down + 4  # As a power of two, like the precincts that may cut it smaller.
    for precinct in content[found.end() : found.end() + levels + 1] if style & 1 else b"":
        block = min(block, max(0, (precinct & 15) + (precinct >> 4) - 2))
    samples = bands * min(across, width) * min(down, height)
    tiles = math.ceil(width / across) * math.ceil(height / down)
    return int(7 * samples + _BLOCK_BYTES * (samples >> block) + _TILE_BYTES * tiles)
