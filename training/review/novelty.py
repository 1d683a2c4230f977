"""Fitting the Gaussian of the training states, and the distance from it that counts as novel."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom
from sklearn.utils.extmath import randomized_svd

from gcbm_serve.contract import Floats
from gcbm_serve.novelty import Novelty, NoveltyModel
from gcbm_serve.packed import Packed

MOST_STATES = 4096
# On cub100's validation images, the nearest blank frame lies at 1.1 times the distance of their 99th
# percentile with no direction, 1.4 with 64, and 1.5 with 128, which would double the manifest.
_DIRECTIONS = 64
_FALSE_ALARMS = 0.02
_RISK = 0.05  # That the limit flags more than `_FALSE_ALARMS` of the images like the held-out ones.
_FOLDS = 5
_LEAST_LIMIT = 1e-6  # For states that are all the same.


def fit_novelty(states: Floats, held_out: Floats) -> NoveltyModel:
    """The Gaussian of `states` `[N, S]`, with its limit from the `held_out` ones `[M, S]`.

    A model finds the states that it was fitted on too familiar, so they can't set the limit. If the
    held-out ones are too few, each of `states` joins them, as measured by a model fitted without it.
    """
    states = states[sample_rows(np.arange(len(states)))]
    model = _gaussian(states)
    distances = Novelty(model)(held_out)
    if not _allowed_above(len(distances)) and len(states) > 1:
        distances = np.concatenate([distances, _out_of_fold(states)])
    limit = np.sort(distances)[-max(1, _allowed_above(len(distances)))]
    return model.model_copy(update={"limit": max(float(limit), _LEAST_LIMIT)})


def sample_rows(rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """As many of the training `rows` as the fit can use, in random order."""
    return np.random.default_rng(0).permutation(rows)[:MOST_STATES]


def _allowed_above(count: int) -> int:
    """The k for which the k-th largest of `count` distances is a safe limit (Wilks 1941). 0 under 149."""
    return int(binom.ppf(_RISK, count, _FALSE_ALARMS))


def _out_of_fold(states: Floats) -> NDArray[np.float64]:
    folds = np.arange(len(states)) % _FOLDS
    return np.concatenate(
        [Novelty(_gaussian(states[folds != fold]))(states[folds == fold]) for fold in np.unique(folds)]
    )


def _gaussian(states: Floats) -> NoveltyModel:
    """With a limit of 1, so that its novelty is the plain distance."""
    count, size = states.shape
    mean = states.mean(0, dtype=np.float64)
    centred = states - mean
    rank = max(1, min(_DIRECTIONS, size // 2, count // 4))
    _, singular_values, directions = randomized_svd(centred, rank, n_iter=4, random_state=0)
    variances = np.square(singular_values)
    rest = (np.square(centred).sum() - variances.sum()) / max(1, size - rank)
    # A floor, for states that lie in fewer directions than `rank`: rounding must not pass for novelty.
    rest = max(rest, 1e-6 * variances[0], np.finfo(np.float64).tiny)
    return NoveltyModel(
        mean=Packed.of(mean),
        directions=Packed.of(directions, "<f2"),
        shrinkage=Packed.of(1 - rest / np.maximum(variances, rest)),
        limit=1,
    )
