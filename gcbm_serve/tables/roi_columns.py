"""The columns that `--roi` names: one of masks or of boxes, or four of numbers."""

import re
from collections.abc import Sequence

from gcbm_serve.errors import ImageError, SettingsError, quoted
from gcbm_serve.images.regions import Box, is_box, parse_box
from gcbm_serve.tables.cells import fold, is_unknown, parse_number, words_in

# What a column's name ends with, once all but its letters and digits are gone. The first match holds.
_PARTS = {
    "centre x": "xcenter|xcentre|centerx|centrex",
    "centre y": "ycenter|ycentre|centery|centrey",
    "left": "left|xmin|minx|xtl|x0",
    "top": "top|ymin|miny|ytl|y0",
    "right": "right|xmax|maxx|xbr|x2",
    "bottom": "bottom|ymax|maxy|ybr|y2",
    "x1": "x1",
    "y1": "y1",
    "width": "width",
    "height": "height",
}
# These are too short to be told inside a word, so they must be the name's last word.
_LAST_WORDS = {"x": "left", "y": "top", "w": "width", "h": "height"} | {
    word: f"centre {axis}" for axis in "xy" for word in (f"c{axis}", f"{axis}c")
}
_EDGES = ("left", "top", "right", "bottom")
_FORMS = (_EDGES, ("left", "top", "width", "height"), ("centre x", "centre y", "width", "height"))


class RoiColumns:
    """Tools disagree on what a box's four numbers are, so the columns' names must say."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        if len(names) not in (1, 4):
            raise SettingsError(
                f"--roi takes one column, of masks or boxes, or four that make a box. It got {len(names)}."
            )
        self._parts = _parts_of(names) if len(names) == 4 else []
        self._form = next((form for form in _FORMS if sorted(form) == sorted(self._parts)), ())
        if self._parts and not self._form:
            raise SettingsError(
                f"Can't tell what box {', '.join(map(quoted, names))} make. Name them left, top, right and "
                "bottom; or x, y, width and height; or x_center, y_center, width and height."
            )

    def __str__(self) -> str:
        if not self._parts:
            return quoted(self.names[0])
        return ", ".join(f"{part} in {quoted(self.names[self._parts.index(part)])}" for part in self._form)

    def read(self, cells: Sequence[str]) -> Box | str | None:
        """One row's box, or its mask's path as it is written. None if it is blank. Raises `ImageError`."""
        if all(is_unknown(cell) or fold(cell) in ("none", "[]") for cell in cells):
            return None
        if not self._parts:
            return parse_box(cells[0]) if is_box(cells[0]) else cells[0]
        values = dict(zip(self._parts, map(_number, self.names, cells), strict=True))
        x, y, third, fourth = (values[part] for part in self._form)
        if self._form == _EDGES:
            return parse_box([x, y, third, fourth])
        if third <= 0 or fourth <= 0:
            raise ImageError(f"The roi is empty: it is {third:g} wide and {fourth:g} high.")
        left, top = (x, y) if "left" in values else (x - third / 2, y - fourth / 2)
        edges = [left, top, left + third, top + fourth]
        # Fractions that were rounded may add up to over 1, which would make pixels of them.
        return parse_box([min(edge, 1) for edge in edges] if max(values.values()) <= 1 else edges)


def _parts_of(names: Sequence[str]) -> list[str]:
    parts = list(map(_part_of, names))
    ones = ("right", "bottom") if "left" in parts else ("left", "top")  # After x0, or before x2.
    return [dict(zip(("x1", "y1"), ones, strict=True)).get(part, part) for part in parts]


def _part_of(name: str) -> str:
    words = words_in(name)
    words = words[:-1] if words[-1:] in (["px"], ["pixels"]) else words
    found = (part for part, ends in _PARTS.items() if re.search(f"({ends})$", "".join(words)))
    return next(found, None) or _LAST_WORDS.get("".join(words[-1:]), "?")


def _number(name: str, cell: str) -> float:
    # A percentage would be a fraction of the image, beside cells that may be pixels.
    if "%" in cell or (number := parse_number(cell)) is None:
        raise ImageError(f"The roi's {quoted(name)} is {quoted(cell) if cell else 'blank'}, not a number.")
    return number
