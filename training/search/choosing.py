"""Which of several models to keep, from their held-out answers alone."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from gcbm_serve.monitoring.gate import Bootstrap
from training.data import Dataset
from training.metrics.concepts import concept_metrics
from training.search.judging import Judged, losses

_EQUAL = 0.05  # However few the images, a loss that is higher by more than this share is worse.


class Comparison:
    """Of models on the images that all have answered for."""

    def __init__(self, rivals: Sequence[Judged], dataset: Dataset) -> None:
        rows = reduce(np.intersect1d, (one.rows for one in rivals))
        self.dataset = dataset.take(rows)
        self._answers = [one.answers.take(np.searchsorted(one.rows, rows)) for one in rivals]
        self._bootstrap = Bootstrap(self.dataset.units())
        self._losses = self._means([losses(one, self.dataset) for one in self._answers])
        self._right = self._means(
            [one.class_logits.argmax(1) == self.dataset.labels for one in self._answers]
        )

    def choice(self, costs: Sequence[float]) -> int:
        """The cheapest of those that are as good as the best: within a standard error of it."""
        best = self._losses[0].argmin()
        behind = self._losses - self._losses[:, [best]]
        is_equal = behind[0] <= np.minimum(behind[1:].std(0), _EQUAL * self._losses[0, best])
        return int(min(np.flatnonzero(is_equal).tolist(), key=lambda at: (costs[at], behind[0, at])))

    def optimism(self) -> float:
        """How far the best of a resample does better on it than on the images themselves (Efron 1983)."""
        luck = self._right[1:] - self._right[0]
        luck -= luck.mean(0)
        return max(0.0, float(luck[np.arange(len(luck)), self._losses[1:].argmin(1)].mean()))

    def figures(self, at: int) -> dict[str, float | None]:
        f1 = concept_metrics(self._answers[at].concept_probs, self.dataset)["concept_macro_f1"]
        return {"loss": self._losses[0, at], "accuracy": self._right[0, at], "concept_f1": f1}

    def _means(self, scores: Sequence[np.typing.ArrayLike]) -> np.typing.NDArray[np.float64]:
        """`[1 + resamples, models]`"""
        return np.stack([self._bootstrap.mean(one).data for one in scores], axis=1)
