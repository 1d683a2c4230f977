"""Which of a TIFF's pages and bands are its frames and channels, and which only go with them."""

import logging
import math
from contextlib import suppress
from functools import cache
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin

from gcbm_serve.images.codecs import tiff
from gcbm_serve.images.samples import RawImage, Stack

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # It reports each odd tag of each file.


def open_tiff(file: IO[bytes]) -> Stack:
    import tifffile

    file.seek(0)
    tiff.check_tags(file, file.read(16))
    file.seek(0)
    try:
        # Left on, these would have it open other files, or make room for all that a header claims.
        whole = tifffile.TiffFile(file, name="image.tif", is_ome=False, is_mmstack=False, is_ndtiff=False)
        pages = _pictures(whole)
        first: Any = whole.pages[pages[0]]
    except (tifffile.TiffFileError, IndexError) as error:
        raise ValueError("it is a TIFF that is damaged or cut short") from error
    if first.imagedepth > 1:
        raise ValueError("it is a TIFF with a volume in one page. Save it with a page for each slice")
    if first.is_reduced and first.subifds:
        raise ValueError("its page is only a preview, as in a camera's raw file. Convert it to a plain TIFF")
    is_unpaged = len(whole.pages) == 1 and (whole.is_imagej or whole.is_stk or whole.is_shaped)
    count = whole.series[0].size // first.size if is_unpaged and first.is_contiguous else len(pages)
    grid, bands = _by_channel(count, whole, first), tiff.loose_bands(first)

    @cache  # Opened anew, it would go through all the pages before each.
    def in_pillow() -> Image.Image:
        file.seek(0)
        return TiffImagePlugin.TiffImageFile(file)

    def open_plane(frame: int, channel: int | None) -> Image.Image | RawImage:
        in_pages, band = divmod(channel or 0, bands)
        at = int(grid[frame, in_pages])
        is_loose = bands > 1 and (channel is not None or not tiff.is_colour(first))
        if at >= len(pages):  # ImageJ's largest files, and MetaMorph's, have the frames follow the one page.
            return tiff.open_raw(first, file, band if is_loose else None, at * first.nbytes)
        if is_loose:
            return tiff.open_raw(whole.pages[pages[at]], file, band)
        with suppress(SyntaxError):  # Pillow has no mode for it.
            in_pillow().seek(pages[at])
            if not tiff.is_misread(in_pillow()):
                return in_pillow()
        return tiff.open_raw(whole.pages[pages[at]], file)

    has_colours = grid.shape[1] == 1 and (bands == 1 or tiff.is_colour(first))
    return Stack(open_plane, len(grid), grid.shape[1] * bands, has_colours)


def _pictures(whole: Any) -> list[int]:
    """The pages that are no mask, thumbnail or level of a pyramid. Not every writer marks those."""
    sizes = {
        number: (page.imagewidth, page.imagelength)
        for number, page in enumerate(whole.pages[at].aspage() for at in range(len(whole.pages)))
        if not (page.is_reduced or page.is_mask)
    }
    first = next(iter(sizes.values()), (0, 0))
    half = np.floor_divide(first, 2) + 1
    return [number for number, size in sizes.items() if size == first or (size > half).any()] or [0]


def _by_channel(count: int, whole: Any, first: Any) -> NDArray[np.intp]:
    """`[frames, channels]`: the place of each among `count` pages. ImageJ and OME say which are channels."""
    channels, step = (whole.imagej_metadata or {}).get("channels", 1), 1
    if count > 1 and first.is_ome:
        pixels = next(ElementTree.fromstring(first.description).iterfind(".//{*}Pixels"), None)
        if pixels is not None:
            channels = int(pixels.get("SizeC", 1)) // first.samplesperpixel
            faster = pixels.get("DimensionOrder", "XYC")[2:].partition("C")[0]
            step = math.prod(int(pixels.get(f"Size{axis}", 1)) for axis in faster)
    if channels * step < 1 or count % (channels * step):  # Such as one file of a set.
        channels = step = 1
    if count > tiff.MOST_PAGES:
        raise ValueError(tiff.TOO_MANY_PAGES)
    places = np.arange(count).reshape(-1, channels, step).transpose(0, 2, 1)
    return np.asarray(places.reshape(-1, channels))
