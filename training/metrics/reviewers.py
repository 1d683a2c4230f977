"""Simulated reviewers, who are sometimes wrong. A wrong answer is another image's different answer."""

import numpy as np

from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.overrides import LEAVE_ALONE

WRONG_SHARES = (0.0, 0.1, 0.2, 0.3)
GATED_SHARE = 0.1
"""That of the reviewer on whom `gcbm compare` and `gcbm tune` judge a model."""

_MOST_DRAWS, _ENOUGH_ROWS = 20, 10_000


class SimulatedReviews:
    """Several reviews of each of N images. They depend on the data alone, so all models get the same ones."""

    def __init__(self, concepts: Floats, schema: ConceptSchema, draws: int | None = None) -> None:
        """`concepts` `[N, K]` is the truth, and NaN where that is unknown."""
        images, questions = len(concepts), len(schema.questions)
        self.draws = draws or int(np.clip(round(_ENOUGH_ROWS / images), 1, _MOST_DRAWS))
        self.quarter = max(1, round(questions / 4))
        rng, self._question_of = np.random.default_rng(0), list(schema.question_of)
        self._truth = np.nan_to_num(concepts, nan=LEAVE_ALONE)
        self._order = rng.random((self.draws, images, questions)).argsort(-1)
        self._luck = rng.random(self._order.shape)
        self._mistakes = np.empty((self.draws, *concepts.shape), np.float32)
        for columns in map(schema.positions, schema.questions):
            self._mistakes[..., columns] = _different(self._truth[:, columns], self.draws, rng)

    def answers(self, count: int, wrong: float) -> Floats:
        """`[draws, N, K]`: overrides for `count` random questions, each wrong with the chance `wrong`."""
        said = np.where((self._luck < wrong)[..., self._question_of], self._mistakes, self._truth)
        return np.where((self._order < count)[..., self._question_of], said, np.float32(LEAVE_ALONE))


def _different(truth: Floats, draws: int, rng: np.random.Generator) -> Floats:
    """For one question, `[draws, N, values]`. An answer that is unknown, or that all images share, stays."""
    mistakes, known = np.tile(truth, (draws, 1, 1)), np.flatnonzero((truth >= 0).any(1))
    kinds, kind_of, counts = np.unique(truth[known], axis=0, return_inverse=True, return_counts=True)
    if len(kinds) > 1:
        # With the images sorted by their answer, draw among all but the stretch that has the same one.
        ends, own = counts.cumsum(), kind_of.ravel()
        drawn = rng.integers(len(known) - counts[own], size=(draws, len(known)))
        drawn += np.where(drawn >= (ends - counts)[own], counts[own], 0)
        mistakes[:, known] = kinds[np.searchsorted(ends, drawn, side="right")]
    return mistakes
