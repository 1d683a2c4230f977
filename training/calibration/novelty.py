"""Fitting the Gaussian of the training states, and the distance from it that counts as novel."""

from collections.abc import Iterable
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom
from sklearn.utils.extmath import randomized_svd

from gcbm_serve.images.preprocessing import Pixels, Size, sides
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.novelty import Distance, Gaussian, NoveltyModel
from gcbm_serve.records.packed import Packed

MOST_STATES = 4096
# On cub100's validation images, the nearest blank frame lies at 1.1 times the distance of their 99th
# percentile with no direction, 1.4 with 64, and 1.5 with 128, which would double the manifest.
_DIRECTIONS = 64
FALSE_ALARMS = 0.01
_RISK = 0.05  # That the limit flags more than `FALSE_ALARMS` of the images like the held-out ones.
_FOLDS = 5
_TAIL = 0.1
_BLANK_REACH = 0.8  # With ResNet-18 on drawn signs, other blank frames lie within 0.4 of the way to a sign.
_LEAST_LIMIT = 1e-6  # For states that are all the same.
_COLOURS = [*product((0, 255), repeat=3), *product((80, 176), repeat=3), (128, 128, 128)]
_NOISES = [(128, 4), (128, 16), (128, 40), (128, 75), (24, 8), (232, 8), (64, 32)]  # Mean and spread


def fit_novelty(
    states: Floats,
    held_out: Floats,
    blanks: Floats | None = None,
    units: NDArray[np.intp] | None = None,
    limit: float | None = None,
) -> NoveltyModel:
    """From the states of training images, of held-out ones and, if there is an encoder, of `blank_frames`.

    A Gaussian finds the states that it was fitted on too familiar, so others set its limit: the held-out
    ones, and each of `states` as measured by a Gaussian that was fitted without any of its `units`. The
    higher limit holds, because the first may be few, and a fine-tuned encoder draws the second together.
    A `limit` that is given takes the place of both.
    """
    rows = sample_rows(np.arange(len(states)))
    states, folds = states[rows], np.unique(rows if units is None else units[rows], return_inverse=True)[1]
    gaussian = _gaussian(states)
    if limit is None:
        unseen = [_out_of_fold(states, folds % _FOLDS)] if folds.any() else []
        limit = max(_safe_limit(each) for each in (Distance(gaussian)(held_out), *unseen) if len(each))
    blank = None if blanks is None else _short_of(np.concatenate([states, held_out]), _gaussian(blanks))
    return NoveltyModel(**dict(_limited(gaussian, limit)), blank=blank)


def limit_out_of_fold(folds: Iterable[tuple[Floats, Floats]]) -> float:
    """From each fold's states of the images that it learned, and of those that it held out.

    A fine-tuned encoder puts other kinds of image only about twice as far as its own, so the farthest of a
    few hundred would let many through. The limit is read off an exponential tail instead.
    """
    distances = np.concatenate([Distance(_gaussian(seen))(held_out) for seen, held_out in folds])
    start = np.quantile(distances, 1 - _TAIL)
    return float(start + np.mean(distances[distances >= start] - start) * np.log(_TAIL / FALSE_ALARMS))


def sample_rows(rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """As many of the training `rows` as the fit can use, in random order."""
    return np.random.default_rng(0).permutation(rows)[:MOST_STATES]


def _safe_limit(distances: NDArray[np.float64]) -> float:
    """A one-sided tolerance limit (Wilks 1941). Of fewer than 473 distances, it is the largest."""
    return float(np.sort(distances)[-max(1, int(binom.ppf(_RISK, len(distances), FALSE_ALARMS)))])


def _short_of(states: Floats, blank: Gaussian) -> Gaussian:
    """With a limit that stops short of the real images' `states`, though a few of those may be blank."""
    return _limited(blank, _BLANK_REACH * np.quantile(Distance(blank)(states), FALSE_ALARMS / 2))


def _limited(gaussian: Gaussian, limit: float) -> Gaussian:
    return gaussian.model_copy(update={"limit": max(float(limit), _LEAST_LIMIT)})


def _out_of_fold(states: Floats, folds: NDArray[np.intp]) -> NDArray[np.float64]:
    return np.concatenate(
        [Distance(_gaussian(states[folds != fold]))(states[folds == fold]) for fold in np.unique(folds)]
    )


def _gaussian(states: Floats) -> Gaussian:
    """With a limit of 1, so that distances from it are the plain ones."""
    count, size = states.shape
    mean = states.mean(0, dtype=np.float64)
    centred = states - mean
    rank = max(1, min(_DIRECTIONS, size // 2, count // 4))
    _, singular_values, directions = randomized_svd(centred, rank, n_iter=4, random_state=0)
    variances = np.square(singular_values)
    rest = (np.square(centred).sum() - variances.sum()) / max(1, size - rank)
    # A floor, for states that lie in fewer directions than `rank`: rounding must not pass for novelty.
    rest = max(rest, 1e-6 * variances[0], np.finfo(np.float64).tiny)
    return Gaussian(
        mean=Packed.of(mean),
        directions=Packed.of(directions, "<f2"),
        shrinkage=Packed.of(1 - rest / np.maximum(variances, rest)),
        limit=1,
    )


def blank_frames(size: Size) -> Pixels:
    """`[24, H, W, 3]` that show nothing, as a covered lens, an empty slide or a broken sensor does."""
    rng, shape = np.random.default_rng(0), (*sides(size)[::-1], 3)
    flat = [np.full(shape, colour, np.uint8) for colour in _COLOURS]
    noisy = [rng.normal(mean, spread, shape).clip(0, 255).astype(np.uint8) for mean, spread in _NOISES]
    return np.stack(flat + noisy)
