"""Drawing a concept's map over its image."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont, ImageOps

_VEIL, _THICKEST = "#788090", 0.8  # Grey, so that what it leaves clear stands out, whether dark or light.
_MARK, _INK, _PAPER = "#ffd400", "#1b1e25", "white"
_COLUMNS, _GAP, _TYPE = 3, 12, 14


def spotlight(
    image: Image.Image, weights: ArrayLike, window: Sequence[float], peak: Sequence[float], side: int
) -> Image.Image:
    """The image, `side` long, veiled but where the map has weight, and with a ring at its peak.

    A colour on top would hide the colours that many concepts are about. `window` and `peak` are fractions.
    """
    shown, grid = ImageOps.contain(image, (side, side)), np.asarray(weights, np.float32)
    left, top, right, bottom = np.rint(np.multiply(window, shown.size * 2)).astype(int).tolist()
    light = Image.new("L", shown.size)
    lit = Image.fromarray((255 * np.sqrt(grid / grid.max())).astype(np.uint8))
    light.paste(
        lit.resize((max(1, right - left), max(1, bottom - top)), Image.Resampling.BICUBIC), (left, top)
    )
    drawn = Image.composite(shown, Image.blend(shown, Image.new("RGB", shown.size, _VEIL), _THICKEST), light)
    centre = np.multiply(peak, shown.size).tolist()
    ImageDraw.Draw(drawn).circle(centre, side / 40 + 1, outline=_MARK, width=max(1, side // 150))
    return drawn


def contact_sheet(tiles: Sequence[tuple[Image.Image, str]]) -> Image.Image:
    """Pictures of one size in rows, each over up to three lines of caption."""
    (width, height), columns = tiles[0][0].size, min(_COLUMNS, len(tiles))
    across, down = max(width, 16 * _TYPE) + _GAP, height + 4 * _TYPE + _GAP
    sheet = Image.new("RGB", (_GAP + columns * across, _GAP + math.ceil(len(tiles) / columns) * down), _PAPER)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(_TYPE)
    for number, (tile, caption) in enumerate(tiles):
        left, top = _GAP + number % columns * across, _GAP + number // columns * down
        sheet.paste(tile, (left, top))
        lines = [
            line for part in caption.splitlines() for line in textwrap.wrap(part, across * 2 // _TYPE - 3)
        ]
        pen.multiline_text((left, top + height + 3), "\n".join(lines[:3]), _INK, font, spacing=2)
    return sheet
