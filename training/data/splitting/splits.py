"""Seeded, stratified splits and folds that keep related images together."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from training.data.records.dataset import Dataset
from training.data.records.listing import Entry, rows_by
from training.settings.data import DataSettings

Unit = list[int]
"""Rows that go into one split."""


def assign_splits(
    entries: Sequence[Entry], ties: Iterable[Sequence[int]], settings: DataSettings, seed: int
) -> list[str]:
    """A split for each entry. Those that the data lacks are carved from train; the others never move.

    The rows of each of `ties` stay together. The result doesn't depend on the order of the rows.
    """
    splits = [entry.split for entry in entries]
    fractions = {"test": settings.test_fraction, "val": settings.val_fraction}
    wanted = {split: fraction for split, fraction in fractions.items() if fraction and split not in splits}
    pool: list[Unit] = []
    for unit in units(len(entries), ties):
        given = {splits[row] for row in unit}
        home = next((split for split in ("train", "test", "val") if split in given), "train")
        for row in unit:
            splits[row] = splits[row] or home
        if trained := [row for row in unit if splits[row] == "train"]:
            pool.append(trained)
    pool.sort(key=lambda unit: _lot(seed, min(entries[row].path for row in unit)))
    labels = [entry.label for entry in entries]
    sizes = Counter(labels[row] for unit in pool for row in unit)
    for split, fraction in wanted.items():
        quota = {
            label: max(1, round(fraction * size)) * (size > len(wanted)) for label, size in sizes.items()
        }
        for unit in _draw(pool, labels, quota):
            for row in unit:
                splits[row] = split
        pool = [unit for unit in pool if splits[unit[0]] == "train"]
    return splits


def draw_folds(dataset: Dataset, count: int, seed: int) -> NDArray[np.intp]:
    """`[N]`: each image's fold, stratified by class. There are fewer folds where the groups are too few."""
    from sklearn.model_selection import StratifiedGroupKFold

    unit_of, folds = dataset.units(), np.zeros(len(dataset), np.intp)
    count = min(count, unit_of.max() + 1, np.bincount(dataset.labels).max())
    if count > 1:
        splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            for number, (_, rows) in enumerate(splitter.split(folds, dataset.labels, unit_of)):
                folds[rows] = number
    return np.unique(folds, return_inverse=True)[1]


def shuffled(dataset: Dataset, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """`rows` in a fixed random order in which those of a group follow each other."""
    lots = np.random.default_rng(0).permutation(len(dataset))
    return rows[np.argsort(lots[dataset.units()[rows]], kind="stable")]


def whole_groups(dataset: Dataset, count: int) -> int:
    """How many of the first rows of a `shuffled` dataset come nearest to `count`, and divide no group."""
    ends = np.flatnonzero(np.diff(dataset.units(), append=-1)) + 1
    return int(ends[np.abs(ends - count).argmin()])


def tied(dataset: Dataset, ties: Iterable[Sequence[int]]) -> Dataset:
    """The rows of each of `ties` are related too."""
    related = np.arange(len(dataset))
    every = (rows for rows in (*rows_by((dataset.units() + 1).tolist()), *ties) if rows[1:])
    for unit in units(len(dataset), every):
        related[unit] = unit[0]
    return replace(dataset, related=related)


def units(rows: int, ties: Iterable[Sequence[int]]) -> Iterable[Unit]:
    """The connected components of the ties, in the order of their first rows."""
    from scipy.cluster.hierarchy import DisjointSet

    sets = DisjointSet(range(rows))
    for tie in ties:
        for row in tie[1:]:
            sets.merge(tie[0], row)
    return map(sorted, sets.subsets())


def _lot(seed: int, path: str) -> bytes:
    return hashlib.sha256(f"{seed}:{path}".encode(errors="surrogatepass")).digest()


def _draw(pool: list[Unit], labels: Sequence[str], quota: dict[str, int]) -> list[Unit]:
    """Units of `pool` that together come near each class's `quota`, and leave some of every class."""
    left = Counter(labels[row] for unit in pool for row in unit)
    taken: Counter[str] = Counter()
    drawn, passed = [], []

    def take(unit: Unit, sizes: Counter[str]) -> None:
        drawn.append(unit)
        taken.update(sizes)
        left.subtract(sizes)

    for unit in pool:
        sizes = Counter(labels[row] for row in unit)
        # How much the squared distance to the quotas would fall.
        gain = sum(n * (2 * (quota[label] - taken[label]) - n) for label, n in sizes.items())
        if gain > 0 and all(left[label] > n for label, n in sizes.items()):
            take(unit, sizes)
        else:
            passed.append(unit)
    # Where groups are larger than a quota, the class gets its smallest group rather than nothing.
    for unit in sorted(passed, key=len):
        if any(quota[labels[row]] and not taken[labels[row]] for row in unit):
            sizes = Counter(labels[row] for row in unit)
            if all(left[label] >= 2 * n for label, n in sizes.items()):
                take(unit, sizes)
    return drawn
