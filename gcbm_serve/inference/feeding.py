"""A list of images through a backend, so that it never waits: decoding runs ahead, and the caller behind."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gcbm_serve.errors import ImageError
from gcbm_serve.images.batches import Frames, decode_batch, decode_isolated
from gcbm_serve.images.preprocessing import Pixels, Preprocessing
from gcbm_serve.images.regions import Box, Region, is_box
from gcbm_serve.records.contract import Outputs
from gcbm_serve.system.overlap import ahead

_MOST_DECODERS = 16
_WORTH_A_PROCESS = 128  # Starting one costs about as much as decoding this many small photos.


def marking_blanks(run: Callable[[Pixels], Outputs], preprocessing: Preprocessing, pixels: Pixels) -> Outputs:
    """A pass whose outputs say which images were nearly one colour."""
    return replace(run(pixels), blank=np.array([preprocessing.is_blank(image) for image in pixels], bool))


def passes(
    regions: Sequence[Region],
    preprocessing: Preprocessing,
    run: Callable[[Pixels], Outputs],
    batch_size: int,
    cores: int,
) -> Generator[tuple[Outputs, list[Box]], None, None]:
    """Each batch's outputs and windows, in order. The first image that can't be read raises."""
    decoders = 1 if _shares_a_picture(regions) else min(cores, _MOST_DECODERS)
    size = max(1, min(batch_size, -(-len(regions) // decoders)))  # A short list is shared out too.
    decode = partial(decode_batch, preprocessing)
    is_long = decoders > 1 and len(regions) >= _WORTH_A_PROCESS
    if is_long and all(isinstance(region.image, str | bytes | os.PathLike) for region in regions):
        decode = partial(_decoded_apart, preprocessing)
    batches = (regions[at : at + size] for at in range(0, len(regions), size))
    encode = partial(marking_blanks, run, preprocessing)
    with closing(ahead(decode, batches, decoders, 2 * decoders)) as frames:
        yield from ahead(lambda sound: (encode(sound[0]), sound[1]), _sound(frames, len(regions)), 1, 1)


def _decoded_apart(preprocessing: Preprocessing, regions: Sequence[Region]) -> Frames:
    """A decoder's process may have started in another folder."""

    def rooted(part: Any) -> Any:
        return str(Path(part).absolute()) if isinstance(part, str | os.PathLike) else part

    absolute = [Region(rooted(one.image), one.roi if is_box(one.roi) else rooted(one.roi)) for one in regions]
    return decode_isolated(preprocessing, absolute)


def _sound(batches: Iterator[Frames], count: int) -> Iterator[tuple[Pixels, list[Box]]]:
    done = 0
    for pixels, windows in batches:
        for number, window in enumerate(windows, done + 1):
            if isinstance(window, ImageError):
                raise ImageError(f"Image {number} of {count}: {window}") from window
        done += len(windows)
        yield pixels, [window for window in windows if isinstance(window, Box)]


def _shares_a_picture(regions: Sequence[Region]) -> bool:
    """Pillow reads an opened image when it is first used, which two threads must not do at once."""
    parts = (part for region in regions for part in (region.image, region.roi))
    pictures = [id(part) for part in parts if isinstance(part, Image.Image)]
    return len(set(pictures)) < len(pictures)
