"""A small labelled set of drawn road signs, photographed badly enough that a model errs."""

import csv
import math
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from gcbm_serve.system.storage import atomic_file


class Sign(NamedTuple):
    shape: str
    colour: str
    red_border: bool
    symbol: str


SIGNS = {
    "stop": Sign("octagon", "red", False, "bar"),
    "no entry": Sign("circle", "red", False, "bar"),
    "no vehicles": Sign("circle", "white", True, "none"),
    "no stopping": Sign("circle", "blue", True, "cross"),
    "no way ahead": Sign("circle", "white", True, "arrow"),
    "ahead only": Sign("circle", "blue", False, "arrow"),
    "one way": Sign("square", "blue", False, "arrow"),
    "first aid": Sign("square", "blue", False, "cross"),
    "crossroads": Sign("triangle", "white", True, "cross"),
    "barrier ahead": Sign("triangle", "yellow", True, "bar"),
}

_PAINT = {"red": "#c8202a", "blue": "#1c54b2", "white": "#f4f4ef", "yellow": "#f5c518"}
_CORNERS = {"triangle": 3, "square": 4, "octagon": 8, "circle": 64}
_CANVAS = 256  # Drawn large and then reduced, which smooths the edges.


def draw_dataset(folder: Path, per_class: int, seed: int = 0) -> Path:
    """Write the images and their table into `folder`, and return the table's path."""
    rng = random.Random(seed)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rows = []
    for number, (label, sign) in enumerate(list(SIGNS.items()) * per_class):
        path = f"images/{number:04}.jpg"
        draw_scene(sign, rng).save(folder / path, quality=88)
        rows.append([path, label, *sign])
    table = folder / "signs.csv"
    with atomic_file(table) as staged, staged.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["path", "label", *Sign._fields], *rows])
    return table


def label_of(image: Path) -> str:
    """The true class of an image that `draw_dataset` wrote."""
    return list(SIGNS)[int(image.stem) % len(SIGNS)]


def draw_scene(sign: Sign, rng: random.Random) -> Image.Image:
    """The sign on a post, tilted, partly behind leaves, in poor light and out of focus."""
    scene = _landscape(rng)
    x, y = (_CANVAS // 2 + rng.randint(-14, 14) for _ in range(2))
    ImageDraw.Draw(scene).rectangle((x - 4, y, x + 4, _CANVAS), fill="#6d7075")
    side = rng.randint(150, 200)
    face = _face(sign).resize((side, side)).rotate(rng.uniform(-10, 10), Image.Resampling.BILINEAR)
    scene.paste(face, (x - side // 2, y - side // 2), face)
    if rng.random() < 0.5:
        _leaves(ImageDraw.Draw(scene), x + rng.randint(-60, 60), y + rng.randint(-60, 60), rng)
    scene = ImageEnhance.Brightness(scene).enhance(rng.uniform(0.55, 1.15))
    scene = scene.filter(ImageFilter.GaussianBlur(rng.choice((0.5, 1, 2, 4, 7))))
    # Cameras don't take square images.
    width, height = rng.choice(((160, 120), (120, 160), (150, 140)))
    longer = max(width, height)
    left, top = (longer - width) // 2, (longer - height) // 2
    return scene.resize((longer, longer)).crop((left, top, left + width, top + height))


def _landscape(rng: random.Random) -> Image.Image:
    sky = [rng.randint(130, 200), rng.randint(170, 210), rng.randint(200, 245)]
    ground = [rng.randint(70, 130), rng.randint(95, 140), rng.randint(60, 100)]
    below = np.clip((np.arange(_CANVAS) - rng.randint(120, 200)) / 12, 0, 1)[:, None]
    column = ((1 - below) * sky + below * ground).astype(np.uint8)
    return Image.fromarray(column[:, None]).resize((_CANVAS, _CANVAS))


def _face(sign: Sign) -> Image.Image:
    face = Image.new("RGBA", (_CANVAS, _CANVAS))
    pen, corners, centre = ImageDraw.Draw(face), _CORNERS[sign.shape], _CANVAS // 2
    radius = 104 if corners > 4 else 126
    rim = (20 if sign.red_border else 5) / math.cos(math.pi / corners)
    pen.regular_polygon((centre, centre, radius), corners, fill=_PAINT["red" if sign.red_border else "white"])
    pen.regular_polygon((centre, centre, radius - rim), corners, fill=_PAINT[sign.colour])
    ink = _PAINT["white"] if sign.colour in ("red", "blue") else "#17181a"
    unit = 3.4 if sign.shape == "triangle" else 6.0
    for outline in _SYMBOLS[sign.symbol]:
        pen.polygon([(centre + x * unit, centre + y * unit) for x, y in outline], fill=ink)
    return face


_BAR: list[tuple[float, float]] = [(-10, -2.5), (10, -2.5), (10, 2.5), (-10, 2.5)]
_SYMBOLS: dict[str, list[list[tuple[float, float]]]] = {
    "none": [],
    "bar": [_BAR],
    "cross": [_BAR, [(y, x) for x, y in _BAR]],
    "arrow": [[(0, -11), (7, -2), (2.5, -2), (2.5, 10), (-2.5, 10), (-2.5, -2), (-7, -2)]],
}


def _leaves(pen: ImageDraw.ImageDraw, x: int, y: int, rng: random.Random) -> None:
    for _ in range(rng.randint(15, 45)):
        green = (rng.randint(25, 70), rng.randint(75, 130), rng.randint(25, 60))
        pen.circle((rng.gauss(x, 20), rng.gauss(y, 20)), rng.uniform(6, 14), fill=green)
