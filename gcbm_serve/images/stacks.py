"""One image from a file of several frames or channels, as the setting `stack` chooses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Annotated, Any, NoReturn, cast

import numpy as np
from PIL import Image, ImageFile
from pydantic import BeforeValidator

from gcbm_serve.images.codecs import tiff
from gcbm_serve.images.codecs.footprint import decoding_bytes
from gcbm_serve.images.picture import Picture
from gcbm_serve.images.samples import RawImage, Samples, Stack

ANIMATIONS = ("GIF", "PNG", "WEBP", "AVIF")
"""An MPO's or a HEIC's other pictures only go with the one that it calls primary."""

_WORDS = ("first", "middle", "max", "mean")
_CHOICE = re.compile(rf"({'|'.join(_WORDS)}|[1-9]\d*)(,[1-9]\d*)*")
_MOST_IMAGES = 10  # Frames are decoded one by one, so together they may be this many of the largest image.
_MERGING_BYTES = 48  # Of a pixel: three colours in floats, as a frame, as the result and as its copy.


def _spelled(given: Any) -> str:
    """A choice has one spelling, since `model_id` hashes it."""
    parts = given if isinstance(given, list | tuple) else [given]
    choice = ",".join(map(str, parts)).replace(" ", "").lower()
    if not _CHOICE.fullmatch(choice) or len(_parsed(choice)[1]) > 3:
        raise ValueError(
            f"it takes one of {', '.join(_WORDS)}, or up to three numbers from 1, or both, as in max,1,2,3"
        )
    return choice


StackChoice = Annotated[str, BeforeValidator(_spelled)]
"""A word for the frames, numbers for the channels, or both. Without channels, numbers alone are of frames."""


@dataclass(frozen=True)
class Unchosen(RawImage):
    """A stack has a size and a format, but no pixels until a choice is made."""

    holds: str = ""


def animation(image: Image.Image) -> Stack:
    def open_frame(frame: int, _channel: int | None) -> Image.Image:
        image.seek(frame)
        return image

    return Stack(open_frame, getattr(image, "n_frames", 1), is_sequential=True)


def chosen(stack: Stack, choice: str | None, max_pixels: int) -> Image.Image | RawImage:
    """Only a header has been read of it. A file that is one picture stays that."""
    first = stack.open(0, None)
    word, numbers = _parsed(choice or "")
    frames = {"first": [0], "middle": [stack.frames // 2]}.get(word, range(stack.frames))
    # For grey, or for red, green and blue: the frames that are merged, and the channel of them.
    colours: list[tuple[Sequence[int], int | None]]
    if numbers and stack.channels > 1 and (word or stack.frames == 1):
        colours = [(frames, channel) for channel in _places(numbers, stack.channels, "channel")]
    elif stack.has_colours and (word or stack.frames == 1):
        colours = [(frames, None)]
    elif numbers and stack.channels == 1:
        colours = [([frame], None) for frame in _places(numbers, stack.frames, "frame")]
    else:
        info = first.info if isinstance(first, RawImage) else {}
        return Unchosen(first.size, partial(_refuse, stack), 0, info, first.format, _holdings(stack))
    planes = sum(len(frames) for frames, _ in colours)
    decoded = 1 + max(frames[-1] for frames, _ in colours) if stack.is_sequential else planes
    if decoded > 1 and decoded * first.size[0] * first.size[1] > _MOST_IMAGES * max_pixels:
        raise ValueError(f"its {decoded:,} frames have more than {_MOST_IMAGES * max_pixels:,} pixels in all")
    if planes == 1 and not (stack.is_sequential and decoded > 1):
        return _plane(stack, first.size, colours[0][0][0], colours[0][1])
    if isinstance(first, RawImage):
        peak, info = first.peak_bytes, first.info
    else:
        peak, info = decoding_bytes(first, cast(IO[bytes], cast(ImageFile.ImageFile, first).fp)), {}
    size = first.size

    def read() -> Samples:
        return _coloured([_merged(stack, size, *colour, word) for colour in colours])

    return RawImage(size, read, peak + _MERGING_BYTES * size[0] * size[1], info, first.format)


def _parsed(choice: str) -> tuple[str, list[int]]:
    parts = choice.split(",")
    return parts[0] if parts[0] in _WORDS else "", [int(part) for part in parts if part.isdecimal()]


def _places(numbers: list[int], count: int, noun: str) -> list[int]:
    if max(numbers) > count:
        raise ValueError(f"it holds {count:,} {noun}s, and the model reads {noun} {max(numbers)}")
    return [number - 1 for number in numbers]


def _holdings(stack: Stack) -> str:
    frames = [f"{stack.frames:,} frames"] * (stack.frames > 1)
    return " of ".join(frames + [f"{stack.channels:,} channels"] * (stack.channels > 1))


def _refuse(stack: Stack) -> NoReturn:
    numbers = "1,2,3" if stack.channels > 2 else "1,2"
    if stack.has_colours:
        example = "middle (or first, max, mean or a frame's number)"
    elif stack.frames == 1:
        example = f"{numbers} (the channels to show in colour, or one for grey)"
    else:
        example = f"max,{numbers} (first, middle, max or mean, and then the channels)"
    raise ValueError(
        f"it holds {_holdings(stack)}. Save what is to be read as one image, "
        f"or train a model that chooses, with gcbm train --stack {example}"
    )


def _plane(stack: Stack, size: tuple[int, int], frame: int, channel: int | None) -> Image.Image | RawImage:
    if (plane := stack.open(frame, channel)).size != size:
        raise ValueError("its frames differ in size. Save the one to read as a file of its own")
    return plane


def _samples(plane: Image.Image | RawImage) -> Samples:
    if samples := plane.read() if isinstance(plane, RawImage) else tiff.deep_samples(plane):
        return samples
    assert isinstance(plane, Image.Image)
    plane.load()
    shown = Picture(plane, plane.info, None).crop()
    return Samples.of(np.asarray(shown.getchannel(0) if plane.mode in ("1", "L") else shown))


def _merged(
    stack: Stack, size: tuple[int, int], frames: Sequence[int], channel: int | None, word: str
) -> Samples:
    """Their mean, or the brightest of them, at each pixel."""
    planes = (_samples(_plane(stack, size, frame, channel)) for frame in frames)
    first = next(planes)
    merge = np.add if word == "mean" else np.fmin if first.inverted else np.fmax
    values = first.values.astype(np.float32)
    for plane in planes:
        _check_alike(first, plane)
        merge(values, plane.values, out=values)
    if word == "mean":
        values /= len(frames)
    return replace(first, values=values)


def _coloured(bands: list[Samples]) -> Samples:
    """Two become magenta and green, as is the custom in microscopy."""
    if len(bands) == 1:
        return bands[0]
    for band in bands:
        _check_alike(bands[0], band)
    if bands[0].values.ndim > 2:
        raise ValueError("its frames are in colour already, so the model can't read several as its colours")
    return replace(bands[0], values=np.dstack([band.values for band in (bands * 2)[:3]]))


def _check_alike(one: Samples, other: Samples) -> None:
    if (one.kind, one.inverted, one.values.shape) != (other.kind, other.inverted, other.values.shape):
        raise ValueError("its frames differ in depth or colour. Save the one to read as a file of its own")
