"""Whether a model's concept probabilities tell more of the class than the true concepts do."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from gcbm_serve.bundle.tuning import Difference
from gcbm_serve.monitoring.gate import ONE_SIDED, Bootstrap
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.record import Record
from training.data import Dataset, draw_folds
from training.metrics.probe import quiet_sklearn

_FOLDS = 3
_FEWEST, _MOST = 30, 3000


class Leakage(Record):
    images: int
    from_predicted: float
    """The accuracy of a logistic regression on the model's concept probabilities."""
    from_true: float
    """That of the same on the concept labels."""
    difference: Difference
    meaning: str


def measure_leakage(concept_probs: Floats, dataset: Dataset) -> Leakage | None:
    """Cross-validated within these images. A concept without a label is hidden from both regressions."""
    known = ~np.isnan(dataset.concepts)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(known.mean(1) >= 0.5))[:_MOST]
    if len(rows) < _FEWEST:
        return None
    dataset, known = dataset.take(rows), known[rows]
    folds = draw_folds(dataset, _FOLDS, 0)
    if any(len(set(dataset.labels[folds != fold])) < 2 for fold in set(folds)):
        return None
    inputs = (np.where(known, 2 * values - 1, 0) for values in (concept_probs[rows], dataset.concepts))
    regression, split = LogisticRegression(C=10), PredefinedSplit(folds)
    with quiet_sklearn():
        predicted, true = (
            cross_val_predict(regression, each, dataset.labels, cv=split) == dataset.labels for each in inputs
        )
    difference = Bootstrap(dataset.units()).paired(true, predicted, ONE_SIDED).in_points()
    return Leakage(
        images=len(rows),
        from_predicted=predicted.mean(),
        from_true=true.mean(),
        difference=difference,
        meaning=_meaning(difference),
    )


def _meaning(difference: Difference) -> str:
    if difference.low > 0:
        return (
            "The model's concepts tell more of the class than the true ones do, so they carry something "
            "besides their names. A right correction removes that, and may make the answer worse. Add the "
            "concepts that tell the classes apart."
        )
    if difference.high < 0:
        return (
            "The true concepts tell more of the class than the model's do, so right corrections should help. "
            "This doesn't show that a concept is read from the image, and not guessed from the class."
        )
    return "These images show no sign of leakage, and no sure gain from right corrections."
