"""The change of concept macro F1. It is no mean over images, so a paired bootstrap gives its intervals."""

from collections.abc import Sequence

import numpy as np

from training.measuring.metrics import Attribute
from training.measuring.paired import Change
from training.measuring.resampling import macro_f1, resample_weights


def f1_changes(old: Sequence[Attribute], new: Sequence[Attribute]) -> tuple[Change, list[Change]]:
    """For the same attributes under two models: the change of their mean F1, and of each one's."""
    weights = resample_weights(len(old[0].known))
    before, after = (np.ma.stack([macro_f1(one, weights) for one in side]) for side in (old, new))
    return _change(before.mean(0), after.mean(0)), list(map(_change, before, after))


def _change(before: np.ma.MaskedArray, after: np.ma.MaskedArray) -> Change:
    low, high = np.quantile((after - before)[1:].compressed(), (0.025, 0.975))
    return Change(old=before[0], new=after[0], low=low, high=high)
