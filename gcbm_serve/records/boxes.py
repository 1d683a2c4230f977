"""A box, and the ways in which tools write one as four numbers."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

BoxFormat = Literal["xyxy", "xywh", "cxcywh", "percent"]
BOX_FORMATS: dict[BoxFormat, str] = {
    "xyxy": "left, top, right and bottom",
    "xywh": "left, top, width and height, as in COCO",
    "cxcywh": "the centre, width and height, as in YOLO",
    "percent": "left, top, width and height in percent, as in Label Studio",
}
CHOICE_OF_FORMAT = "; ".join(f"{name} is {meaning}" for name, meaning in BOX_FORMATS.items())
SAME_SUBJECT = 0.5
"""The `overlap` from which two boxes show one thing. Two people never draw the same box."""


class Box(NamedTuple):
    """In pixels of the upright image or, if none of the four is over 1, in fractions of its sides."""

    left: float
    top: float
    right: float
    bottom: float

    def __str__(self) -> str:
        return ",".join(f"{edge:g}" for edge in self)

    def overlap(self, other: "Box") -> float:
        """The area that both cover, as a share of what either does."""
        width = min(self.right, other.right) - max(self.left, other.left)
        shared = max(width, 0) * max(min(self.bottom, other.bottom) - max(self.top, other.top), 0)
        areas = sum((box.right - box.left) * (box.bottom - box.top) for box in (self, other))
        return shared / (areas - shared) if shared else 0

    def numbers(self, box_format: BoxFormat) -> tuple[float, ...]:
        """The reverse of `of`. For `percent`, it must be in fractions."""
        size = self.right - self.left, self.bottom - self.top
        if box_format == "cxcywh":
            return self.left + size[0] / 2, self.top + size[1] / 2, *size
        scale = 100 if box_format == "percent" else 1
        return self if box_format == "xyxy" else tuple(scale * one for one in (self.left, self.top, *size))

    @classmethod
    def of(cls, numbers: Sequence[float], box_format: BoxFormat) -> "Box":
        if box_format == "xyxy":
            return cls(*numbers)
        x, y, width, height = (number / 100 if box_format == "percent" else number for number in numbers)
        left, top = (x - width / 2, y - height / 2) if box_format == "cxcywh" else (x, y)
        edges = left, top, left + width, top + height
        # Fractions that were rounded may add up to over 1, which would make pixels of them.
        are_fractions = box_format == "percent" or max(numbers) <= 1
        return cls(*(min(edge, 1.0) if are_fractions else edge for edge in edges))
