"""Samples of more than 8 bits, and the window through which they become 0..255."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Window = tuple[float, float]
"""The values that become black and white."""
Windows = Mapping[str, Window]
"""By the `kind` of samples that each is for."""

FEWEST_LEVELS = 24
"""An image that spans fewer of the 256 in each colour, or under a tenth, is nearly one colour."""

_STRAY_SHARE = 0.01  # Of an image. Fewer values than this past their type's range are clipped.
_EXAMINED = 256  # Pixels a side
_AT_ONCE = 1 << 17  # Samples, so that a large image needs no copy in floats.


@dataclass(frozen=True)
class Samples:
    values: NDArray[Any]
    """`[H, W]` or `[H, W, 3]`. NaN is a pixel without data, which shows black."""
    kind: str
    """As the file declares it, such as "uint12", "int16" or "float"."""
    span: Window
    """All that this kind can hold, or by custom does."""
    inverted: bool = False
    """The lowest value is white."""
    alpha: NDArray[np.uint8] | None = None

    @classmethod
    def of(
        cls, values: NDArray[Any], bits: int | None = None, inverted: bool = False, span: Window | None = None
    ) -> "Samples":
        """From an array that may have an alpha channel last. `bits` are those in use, if fewer than all."""
        bits, alpha = bits or 8 * values.itemsize, None
        if values.ndim == 3 and values.shape[2] in (2, 4):
            alpha = cls.of(values[..., -1], bits, span=span).scaled()
            values = values[..., 0] if values.shape[2] == 2 else values[..., :3]
        if values.dtype.kind == "f":
            return cls(values, "float", (0, 1), inverted, alpha)
        signed = values.dtype.kind == "i"
        kind, low = f"{'' if signed else 'u'}int{bits}", -(2 ** (bits - 1)) if signed else 0
        if bits > 16:  # No sensor fills these. They are a roomy home for 8 or 16 bits.
            low, bits = 0, 8 if np.mean(_thinned(values) > 255) <= _STRAY_SHARE else 16
        return cls(values, kind, span or (low, low + 2**bits), inverted, alpha)

    def without(self, missing: NDArray[np.bool_]) -> "Samples":
        """With no data in those pixels."""
        return replace(self, values=np.where(missing, np.float32("nan"), self.values))

    def examined(self) -> NDArray[Any]:
        """Its values that are numbers, thinned out evenly if they are many."""
        values = _thinned(self.values)
        return np.extract(np.isfinite(values), values)

    def scaled(self, window: Window | None = None) -> NDArray[np.uint8]:
        """The window, or else the span, cut into 256 equal steps."""
        low, high = window or self.span
        if self.values.dtype == np.uint8 and (low, high) == (0, 256) and not self.inverted:
            return self.values
        levels = np.empty(self.values.shape, np.uint8)
        for rows in row_slices(self.values):
            steps = (self.values[rows].astype(np.float64) - low) * (256 / (high - low))
            levels[rows] = np.nan_to_num(steps, copy=False, nan=255 * self.inverted).clip(0, 255)
        return np.invert(levels, out=levels) if self.inverted else levels

    def why_out_of_span(self) -> str | None:
        """None unless the image can only be read through a window."""
        values, (low, high) = self.examined(), self.span
        if np.count_nonzero((values < low) | (values > high)) <= _STRAY_SHARE * values.size:
            return None
        return (
            f"its {self.kind} values must lie in {low:g}..{high - (self.kind != 'float'):g}, "
            f"but run from {values.min():g} to {values.max():g}"
        )

    def as_image(self, windows: Windows) -> Image.Image:
        """Through the window for its kind. Without one, an image that lies outside the span is refused."""
        if (window := windows.get(self.kind)) is None and (cause := self.why_out_of_span()):
            raise ValueError(
                f"{cause}. Scale them to uint8, without normalising, "
                "or train on such images, which chooses a window for them"
            )
        image = Image.fromarray(self.scaled(window))
        if self.alpha is not None:
            image.putalpha(Image.fromarray(self.alpha))
        return image


@dataclass(frozen=True)
class RawImage:
    """An image that is not Pillow's to decode, of which only the header has been read."""

    size: tuple[int, int]
    read: Callable[[], Samples]
    peak_bytes: int
    """An estimate of the memory that decoding it will take."""
    info: Mapping[str, Any] = field(default_factory=dict)
    format: str | None = None
    """As Pillow would name it."""


class Stack(NamedTuple):
    """A file that may hold several images: slices or moments, which are its frames, and channels of each."""

    open: Callable[[int, int | None], Image.Image | RawImage]
    """By frame and channel, from 0. Without a channel, it is the frame's colours or else its first."""
    frames: int
    channels: int = 1
    has_colours: bool = True
    """Whether the file says how a frame is shown: as grey, or which channels are red, green and blue."""
    is_sequential: bool = False
    """Whether opening a frame decodes all before it."""


def row_slices(values: NDArray[Any]) -> list[slice]:
    step = max(1, _AT_ONCE // values[0].size)
    return [slice(top, top + step) for top in range(0, len(values), step)]


def _thinned(values: NDArray[Any]) -> NDArray[Any]:
    return values[:: -(-values.shape[0] // _EXAMINED), :: -(-values.shape[1] // _EXAMINED)]
