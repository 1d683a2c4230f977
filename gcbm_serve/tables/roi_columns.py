"""The columns that `--roi` names: one of masks or of boxes, or four of numbers."""

import re
from collections.abc import Iterable, Sequence

from gcbm_serve.errors import ImageError, SettingsError, quoted
from gcbm_serve.images.regions import WHOLE, is_box, listed_numbers, parse_box
from gcbm_serve.records.boxes import BOX_FORMATS, CHOICE_OF_FORMAT, Box, BoxFormat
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
_FORMS: dict[BoxFormat, tuple[str, ...]] = {
    "xyxy": ("left", "top", "right", "bottom"),
    "xywh": ("left", "top", "width", "height"),
    "cxcywh": ("centre x", "centre y", "width", "height"),
}
# The words by which a single column's name tells its format.
_WORDS: dict[str, BoxFormat] = {
    **dict.fromkeys(("xyxy", "ltrb", "voc"), "xyxy"),
    **dict.fromkeys(("xywh", "ltwh", "coco"), "xywh"),
    **dict.fromkeys(("cxcywh", "yolo"), "cxcywh"),
}


class RoiColumns:
    """Tools disagree on what a box's four numbers are, so `box_format` or the columns' names must say."""

    def __init__(self, names: Sequence[str], box_format: BoxFormat | None = None) -> None:
        if len(names) not in (1, 4):
            raise SettingsError(
                f"--roi takes one column, of masks or boxes, or four that make a box. It got {len(names)}."
            )
        self.names, self._order, parts = tuple(names), list(range(len(names))), _parts_of(names)
        named = next((_WORDS[word] for word in words_in(names[0]) if word in _WORDS), None)
        for name, form in _FORMS.items():
            if sorted(form) == sorted(parts):
                named, self._order = name, list(map(parts.index, form))
        self.box_format: BoxFormat = box_format or named or "xyxy"
        self._is_given, self._is_named = box_format is not None, named is not None

    def __str__(self) -> str:
        return ", ".join(quoted(self.names[at]) for at in self._order)

    def read(self, cells: Sequence[str]) -> Box | str | None:
        """One row's box, or its mask's path as it is written. None if it is blank. Raises `ImageError`."""
        written = self._written(cells)
        return parse_box(written, self.box_format) if isinstance(written, list) else written

    def cells_of(self, box: Box) -> tuple[str, ...]:
        """The reverse, for a box in fractions."""
        numbers = [f"{number:.6f}" for number in (box if box == WHOLE else box.numbers(self.box_format))]
        if len(self.names) == 1:
            return (",".join(numbers),)
        return tuple(numbers[self._order.index(at)] for at in range(4))

    def require_format(self, rows: Iterable[Sequence[str]]) -> None:
        """Ask what the boxes among these `rows` of cells are, unless that is settled."""
        boxes = [box for box in map(self._numbers, rows) if len(box) == 4 and tuple(box) != WHOLE]
        if self._is_given or not boxes:
            return
        largest, problem = max(map(max, boxes)), f"The boxes in {self} don't say what their numbers are"
        if self._is_named:
            # YOLO and Label Studio call their numbers x, y, width and height too.
            is_bare = words_in(self.names[self._order[0]])[-1:] == ["x"] and self.box_format == "xywh"
            is_whole = all(number.is_integer() for box in boxes for number in box)
            if not is_bare or largest > 100 or (largest > 1 and is_whole):
                return
            problem = f"The boxes in {self} may be {BOX_FORMATS['percent' if largest > 1 else 'cxcywh']}"
        raise SettingsError(f"{problem}. Give --box-format: {CHOICE_OF_FORMAT}.")

    def _numbers(self, cells: Sequence[str]) -> list[float]:
        try:
            return written if isinstance(written := self._written(cells), list) else []
        except ImageError:  # Reading the row will say so.
            return []

    def _written(self, cells: Sequence[str]) -> list[float] | str | None:
        if all(is_unknown(cell) or fold(cell) in ("none", "[]") for cell in cells):
            return None
        if len(cells) == 1:
            return listed_numbers(cells[0]) if is_box(cells[0]) else cells[0]
        return [_number(self.names[at], cells[at]) for at in self._order]


def box_columns(names: Iterable[str]) -> list[str]:
    """Those that are named as a box, or as one of its numbers if there are enough of those."""
    parts = [name for name in names if _part_of(name) != "?" or {"box", "bbox"} & set(words_in(name))]
    return parts if len(parts) >= 4 else [name for name in parts if _part_of(name) == "?"]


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
