"""Finding near copies: one picture saved again, resized, mirrored, turned, brightened or a little cropped.

How alike two images must be depends on the data: all blood cells look alike from afar. So two are near copies
if they are much nearer to each other than either is to its other neighbours.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gcbm_serve.records.contract import Array

LEAST_SIDE = 24
"""A smaller image has too little detail to be told from a copy."""

_SIDE = 12
_NEIGHBOURS = 32  # More than half as many copies of one picture are each other's usual neighbours.
_NEARER = 0.4
_FARTHEST = 0.3  # Between thumbnails of length 1.
_CHANCE = 0.01  # That an image has so near a neighbour without being its copy.
_FAINT = 2  # The least standard deviation, in levels, of a thumbnail that shows anything.
_FREQUENCIES, _ROWS_AT_ONCE = 5, 256

Thumbnail = NDArray[np.uint8]


def narrowed(band: Image.Image) -> Thumbnail:
    return np.asarray(band.resize((_SIDE, band.height), Image.Resampling.BOX))


def thumbnail(bands: Iterable[Thumbnail]) -> Thumbnail:
    """From an RGB image's `narrowed` bands, top to bottom."""
    return np.asarray(Image.fromarray(np.vstack([*bands])).resize((_SIDE, _SIDE), Image.Resampling.BOX))


def near_copies(thumbnails: Sequence[Thumbnail]) -> list[list[int]]:
    """Pairs of positions. The time grows about as their number does."""
    from scipy.spatial import KDTree

    shown = [at for at, one in enumerate(thumbnails) if one.std((0, 1)).max() >= _FAINT]
    if len(shown) < 4:
        return []
    images = np.stack([thumbnails[at] for at in shown])
    parts = np.array_split(np.arange(len(images)), -(-len(images) // _ROWS_AT_ONCE))
    keys = np.concatenate([_key(_normalised(images[rows])) for rows in parts])
    _, nearest = KDTree(keys).query(keys, min(len(keys), 1 + _NEIGHBOURS), eps=2)
    distances = np.concatenate([_distances(images[rows], images[nearest[rows]]) for rows in parts])
    usual = np.median(distances, axis=1)
    limits = np.minimum(_beyond_chance(distances) * np.minimum(usual[:, None], usual[nearest]), _FARTHEST)
    pairs = {frozenset((row, nearest[row, at])) for row, at in np.argwhere(distances < limits)}
    return sorted(sorted(shown[at] for at in pair) for pair in pairs if len(pair) == 2)


def _beyond_chance(distances: Array) -> float:
    """The share of the usual distance within which hardly any image has a neighbour by chance.

    Where images vary in d ways, a share r holds r ^ d of the neighbours. Simple drawings vary in few.
    """
    near, far = np.quantile(distances, (0.25, 0.5), axis=1) + 1e-6
    ways = np.log(2) / max(float(np.median(np.log(far / near))), 1e-6)
    return float(min(_NEARER, (2 * _CHANCE / distances.shape[1]) ** (1 / ways)))


def _normalised(images: Array) -> Array:
    """`[..., side, side, 3]`, whatever its brightness and contrast."""
    centred = images - images.mean((-3, -2, -1), np.float32, keepdims=True)
    return centred / np.sqrt(np.square(centred).sum((-3, -2, -1), keepdims=True))


def _key(images: Array) -> Array:
    """A few numbers that no mirror or quarter turn changes: the sizes of the lowest frequencies."""
    from scipy.fft import dctn

    sizes = np.abs(dctn(images.mean(-1), axes=(1, 2), norm="ortho")[:, :_FREQUENCIES, :_FREQUENCIES])
    rows, columns = np.triu_indices(_FREQUENCIES)
    return np.hstack([sizes[:, rows, columns] + sizes[:, columns, rows], _SIDE * images.mean((1, 2))])


def _distances(images: Array, neighbours: Array) -> Array:
    """`[N, neighbours]`, in the likeliest of the eight ways in which each image can lie."""
    images, neighbours = _normalised(images), _normalised(neighbours)
    ways = [np.rot90(side, turns, (1, 2)) for side in (images, images[:, ::-1]) for turns in range(4)]
    cosines = neighbours.reshape(*neighbours.shape[:2], -1) @ np.stack(ways, -1).reshape(len(images), -1, 8)
    return np.sqrt(np.maximum(2 - 2 * cosines.max(-1), 0))
