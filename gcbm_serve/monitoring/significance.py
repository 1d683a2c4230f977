"""Whether two rates differ by more than chance."""

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.model.rates import Rate


def log_tails(before: Rate, after: Rate) -> tuple[float, float]:
    """Fisher's exact test: the log of the chance that `after` is as low as it is, and as high.

    It allows for the size of both samples, and holds for a count of 0, where a normal approximation doesn't.
    """
    total = before.count + after.count
    counts = np.arange(max(0, total - before.images), min(total, after.images) + 1, dtype=np.float64)
    # Each hypergeometric probability from the one before it.
    k = counts[:-1]
    steps = np.log((after.images - k) * (total - k) / ((k + 1) * (before.images - total + k + 1)))
    weights = np.concatenate([[0], np.cumsum(steps)])
    low, high, whole = (
        np.logaddexp.reduce(part)
        for part in (weights[counts <= after.count], weights[counts >= after.count], weights)
    )
    return float(low - whole), float(high - whole)


def log_p_value(before: Rate, after: Rate) -> float:
    """Two-sided, but for the novel share, whose fall is no fault."""
    low, high = log_tails(before, after)
    return min(0.0, high if after.kind == "novel" else float(np.log(2)) + min(low, high))


def allowing_for_many(p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Benjamini and Hochberg's adjustment, by which several changes at once need less evidence each."""
    order = np.argsort(-p_values)
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.minimum.accumulate(p_values[order] * len(order) / np.arange(len(order), 0, -1))
    return adjusted
