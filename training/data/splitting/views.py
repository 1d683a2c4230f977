"""Finding the views of one subject where nothing names it, by the encoder's features.

Any data has images that look alike. They are taken for views only if it matters: if a linear probe does
clearly worse once each image's look-alikes are hidden from it too.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.records.contract import Array
from training.data.records.dataset import Dataset
from training.data.records.listing import rows_by
from training.data.splitting.splits import tied

MOST_VIEWS = 16
_NEIGHBOURS = 2 * MOST_VIEWS
_NEARER = 0.8  # Than an image's usual neighbour. Nine in ten turned and cropped views of a cell are.
_NEARER_IN_CLASS = 0.95  # Once there are views, to miss one costs more than to join two subjects.
_WHOLE = 0.9  # The quantile of the sets' sizes at which a subject has all its views.
_MOST_OF_CLASS = 0.5  # A larger set is how its class looks.
_LEAF, _TREES = 2048, 2
_PENALTY = 0.3
_LEAST_LOSS, _SURE = 0.08, 2.5  # Of accuracy, and in standard errors.

Rows = NDArray[np.intp]
Pair = tuple[float, int, int]


def find_views(dataset: Dataset, features: Array) -> list[list[str]]:
    """The paths of each subject's images, from pooled `features`. None, unless they flatter the model.

    An image of the data's own val or test split joins a training image only if those are flattered too.
    """
    if len(dataset) <= _NEIGHBOURS:
        return []
    centred = np.asarray(features, np.float32) - features.mean(0, dtype=np.float32)
    points = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-12)
    pairs = _pairs(points)
    sets = _look_alikes(pairs, dataset)
    merged = tied(dataset, sets).units()
    lost = _right_without(dataset.units(), points, dataset) - _right_without(merged, points, dataset)
    if not _is_clear(lost, merged):
        return []
    sets = _look_alikes(pairs, dataset, whole=int(np.quantile([len(rows) for rows in sets], _WHOLE)))
    held = ~np.isin(dataset.splits, ["train", *dataset.drawn])
    if held.any() and np.mean(_is_beside_training(merged, dataset)[held] * lost[held]) < _LEAST_LOSS / 2:
        sides = np.where(held, dataset.splits, "train")
        sets = [[rows[at] for at in part] for rows in sets for part in rows_by(sides[rows].tolist())]
    return [[dataset.paths[row] for row in rows] for rows in sets if rows[1:]]


def _pairs(points: Array) -> list[Pair]:
    """The nearest first."""
    rng, everything = np.random.default_rng(0), np.arange(len(points))
    trees = range(_TREES if len(points) > _LEAF else 1)
    return sorted(
        pair for _ in trees for leaf in _leaves(points, everything, rng) for pair in _near(points, leaf)
    )


def _look_alikes(pairs: list[Pair], dataset: Dataset, whole: int = 0) -> list[list[int]]:
    """No set grows past `MOST_VIEWS`. One under `whole` images also joins a looser match in its class."""
    from scipy.cluster.hierarchy import DisjointSet

    sets, labels = DisjointSet(range(len(dataset))), dataset.labels.tolist()
    for share, one, other in pairs:
        sizes = sets.subset_size(one), sets.subset_size(other)
        is_near = share < _NEARER or (labels[one] == labels[other] and min(sizes) < whole)
        if is_near and sum(sizes) <= MOST_VIEWS:
            sets.merge(one, other)
    most = _MOST_OF_CLASS * np.bincount(dataset.labels)
    found = (sorted(rows) for rows in sets.subsets() if len(rows) > 1)
    return [rows for rows in found if (np.bincount(dataset.labels[rows], minlength=len(most)) <= most).all()]


def _leaves(points: Array, rows: Rows, rng: np.random.Generator) -> Iterator[Rows]:
    """Halved along the line between two of them, again and again, so that the time grows about linearly."""
    if len(rows) <= _LEAF:
        yield rows
        return
    start, end = points[rng.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[np.argsort(points[rows] @ (end - start))], 2):
        yield from _leaves(points, half, rng)


def _near(points: Array, rows: Rows) -> Iterator[Pair]:
    """Pairs of `rows`, each after its distance as a share of their usual ones."""
    cosines = points[rows] @ points[rows].T
    np.fill_diagonal(cosines, -1)
    nearest = np.argpartition(cosines, -_NEIGHBOURS, axis=1)[:, -_NEIGHBOURS:]
    distances = np.sqrt(np.maximum(2 - 2 * np.take_along_axis(cosines, nearest, 1), 1e-12))
    usual = np.median(distances, axis=1)
    shares = distances / np.sqrt(usual[:, None] * usual[nearest])
    at, rank = np.nonzero(shares < _NEARER_IN_CLASS)
    return zip(shares[at, rank].tolist(), rows[at].tolist(), rows[nearest[at, rank]].tolist(), strict=True)


def _right_without(units: Rows, points: Array, dataset: Dataset) -> Array:
    """`[N]`: 1 where a ridge regression finds an image's class without having seen any of its unit.

    One fit gives every such answer, through the hat matrix (Allen's PRESS, by blocks).
    """
    targets = np.eye(len(dataset.classes), dtype=np.float32)[dataset.labels]
    targets -= (shares := targets.mean(0))
    whitened = points @ np.linalg.inv(points.T @ points + _PENALTY * np.eye(points.shape[1], dtype="f4"))
    errors = targets - whitened @ (points.T @ targets)
    for rows in rows_by((units + 1).tolist()):
        rows = rows[:_LEAF]
        errors[rows] = np.linalg.solve(np.eye(len(rows)) - whitened[rows] @ points[rows].T, errors[rows])
    return ((targets - errors + shares).argmax(1) == dataset.labels).astype(float)


def _is_clear(lost: Array, units: Rows) -> bool:
    error = np.linalg.norm(np.bincount(units, lost - lost.mean())) / len(lost)
    return bool(lost.mean() >= max(_LEAST_LOSS, _SURE * error))


def _is_beside_training(units: Rows, dataset: Dataset) -> NDArray[np.bool_]:
    return np.isin(units, units[dataset.rows("train")])
