"""A decoded image that is turned and made sRGB a band at a time, so that it is never held twice."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from gcbm_serve.images.codecs.jpeg import PackedJpeg
from gcbm_serve.images.samples import FEWEST_LEVELS

BAND_PIXELS = 1 << 18
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF's orientation."""
QUARTER_TURNS = [UPRIGHT[orientation] for orientation in (5, 6, 7, 8)]

# The turns that reverse the order of the stored columns, and of the stored rows.
_FROM_THE_RIGHT = [UPRIGHT[orientation] for orientation in (2, 3, 7, 8)]
_FROM_THE_BOTTOM = [UPRIGHT[orientation] for orientation in (3, 4, 6, 7)]

_SRGB_GAMMA = 2.2
_LARGEST_PROFILE = 1 << 22
_PROFILE_MODES = {"1": "L", "L": "L", "LA": "L", "La": "L", "CMYK": "CMYK"}


@dataclass(frozen=True)
class Picture:
    """A box is left, top, right and bottom, in whole pixels of the upright image."""

    stored: Image.Image
    colours: Mapping[Any, Any]
    """The file's `info`, for the colours that it declares."""
    turn: Image.Transpose | None
    ground: str | None = "white"
    """The colour that shows where it is transparent. With None, nothing is transparent."""

    @property
    def size(self) -> tuple[int, int]:
        return self._stored_size[::-1] if self.turn in QUARTER_TURNS else self._stored_size

    def crop(self, box: Sequence[float] | None = None) -> Image.Image:
        """Upright, in RGB, and by default all of it. It may be `stored` itself."""
        box = box or (0, 0, *self.size)
        left, top, right, bottom = map(int, box)
        if not isinstance(self.stored, PackedJpeg):
            return self._finished(left, top, right, bottom)
        whole = Image.new("RGB", (right - left, bottom - top))
        for at, band in self.bands(box):
            whole.paste(band, (0, at))
        return whole

    def bands(self, box: Sequence[float]) -> Iterator[tuple[int, Image.Image]]:
        """That crop from top to bottom, each band with the number of its first row in it."""
        left, top, right, bottom = map(int, box)
        rows = max(1, BAND_PIXELS // (right - left))
        for at in range(top, bottom, rows):
            yield at - top, self._finished(left, at, right, min(at + rows, bottom))

    def one_colour(self, reduction: int = 1) -> NDArray[np.float64] | None:
        """`[2, 3]`: its lowest and highest levels, if it is nearly one colour when so many times smaller."""
        low, high = np.full(3, 255.0), np.zeros(3)
        for _, band in self.bands((0, 0, *self.size)):
            lows, highs = np.transpose(band.reduce(reduction).getextrema())
            low, high = np.minimum(low, lows), np.maximum(high, highs)
            if (high - low).max() >= FEWEST_LEVELS:
                return None
        return np.array([low, high])

    def visible(self) -> "Picture":
        """On the first ground that doesn't hide it. White strokes need black, and an unused alpha none."""
        if isinstance(self.stored, PackedJpeg) or not self.stored.has_transparency_data:
            return self
        ways = (replace(self, ground=ground) for ground in ("white", "black", None))
        return next((way for way in ways if way.one_colour() is None), self)

    @property
    def _stored_size(self) -> tuple[int, int]:
        return self.stored.width // (3 if isinstance(self.stored, PackedJpeg) else 1), self.stored.height

    def _finished(self, left: int, top: int, right: int, bottom: int) -> Image.Image:
        width, height = self._stored_size
        if self.turn in QUARTER_TURNS:
            left, top, right, bottom = top, left, bottom, right
        if self.turn in _FROM_THE_RIGHT:
            left, right = width - right, width - left
        if self.turn in _FROM_THE_BOTTOM:
            top, bottom = height - bottom, height - top
        part, box = self.stored, (left, top, right, bottom)
        if isinstance(part, PackedJpeg):
            part = part.unpacked(*box)
        elif box != (0, 0, width, height):
            part = part.crop(box)
        part = _laid_on(_to_srgb(part, self.colours), self.ground)
        part = part if self.turn is None else part.transpose(self.turn)
        if part is not self.stored:
            part.info = {}  # Without the tags, decoding it again changes nothing.
        return part


def upright_view(values: NDArray[Any], turn: Image.Transpose | None) -> NDArray[Any]:
    values = values[:: -1 if turn in _FROM_THE_BOTTOM else 1, :: -1 if turn in _FROM_THE_RIGHT else 1]
    return values.swapaxes(0, 1) if turn in QUARTER_TURNS else values


def _to_srgb(image: Image.Image, info: Mapping[Any, Any]) -> Image.Image:
    """Pretrained encoders have seen sRGB. This goes by an ICC profile or, in a PNG, its gamma."""
    profile, power = info.get("icc_profile"), 1 / (_SRGB_GAMMA * (info.get("gamma") or 1 / _SRGB_GAMMA))
    mode = _PROFILE_MODES.get(image.mode, "RGB")
    if isinstance(profile, bytes) and 0 < len(profile) <= _LARGEST_PROFILE:
        if (transform := _transform(profile, mode)) is None:
            return image
        converted = transform.apply(image if image.mode == mode else image.convert(mode))
    elif "srgb" not in info and abs(power - 1) > 0.05:
        converted = image.convert("RGB").point(lambda level: round(255 * (level / 255) ** power))
    else:
        return image
    if image.has_transparency_data:
        converted.putalpha(image.convert("RGBA").getchannel("A"))
    return converted


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged, is for other bands, or is sRGB under some other name."""
    try:
        # Without its cache of the last pixel, threads can share a transform.
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except ImageCms.PyCMSError:
        return None
    levels = np.array(list(product(range(0, 256, 51), repeat=len(mode))), np.uint8)
    probe = Image.frombytes(mode, (len(levels), 1), levels.tobytes())
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None


def _laid_on(image: Image.Image, ground: str | None) -> Image.Image:
    if image.has_transparency_data:
        layer = image.convert({"La": "LA"}.get(image.mode, "RGBA")).convert("RGBA")
        laid = Image.new("RGB", image.size, ground or 0)
        laid.paste(layer, mask=layer if ground else None)
        return laid
    return image if image.mode == "RGB" else image.convert("RGB")
