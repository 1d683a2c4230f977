"""A decoded image that is turned and made sRGB a band at a time, so that it is never held twice."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from gcbm_serve.images.colour import to_srgb
from gcbm_serve.images.jpeg import PackedJpeg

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


@dataclass(frozen=True)
class Picture:
    """A box is left, top, right and bottom, in whole pixels of the upright image."""

    stored: Image.Image
    colours: Mapping[Any, Any]
    """The file's `info`, for the colours that it declares."""
    turn: Image.Transpose | None

    @property
    def size(self) -> tuple[int, int]:
        return self._stored_size[::-1] if self.turn in QUARTER_TURNS else self._stored_size

    def crop(self, box: Sequence[float]) -> Image.Image:
        """Upright, in RGB. It may be `stored` itself."""
        left, top, right, bottom = map(int, box)
        if not isinstance(self.stored, PackedJpeg):
            return self._finished(left, top, right, bottom)
        whole = Image.new("RGB", (right - left, bottom - top))
        for at, band in self.bands(box):
            whole.paste(band, (0, at))
        return whole

    def bands(self, box: Sequence[float]) -> Iterator[tuple[int, Image.Image]]:
        """That crop from top to bottom, each band with its first row's place in it."""
        left, top, right, bottom = map(int, box)
        rows = max(1, BAND_PIXELS // (right - left))
        for at in range(top, bottom, rows):
            yield at - top, self._finished(left, at, right, min(at + rows, bottom))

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
        part = _on_white(to_srgb(part, self.colours))
        part = part if self.turn is None else part.transpose(self.turn)
        if part is not self.stored:
            part.info = {}  # Without the tags, decoding it again changes nothing.
        return part


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        layer = image.convert({"La": "LA"}.get(image.mode, "RGBA")).convert("RGBA")
        white = Image.new("RGB", image.size, "white")
        white.paste(layer, mask=layer)
        return white
    return image if image.mode == "RGB" else image.convert("RGB")
