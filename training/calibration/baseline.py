"""The rates that `gcbm drift` compares with: how a model answers on images like those it was trained on."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.monitoring.comparison import p_value
from gcbm_serve.records.calibration import Assessor, Calibration
from gcbm_serve.records.contract import Outputs
from gcbm_serve.records.rates import Rate, Tally
from training.calibration.novelty import FALSE_ALARMS

_UNSEEN_MISTAKES = 2  # Few held-out images may show no mistake where there are some.
_SAME_MIX = 0.05


def fit_baseline(
    classes: Sequence[str],
    concepts: Sequence[str],
    calibration: Calibration,
    answers: Outputs,
    labels: NDArray[np.int64],
    train_labels: NDArray[np.int64],
) -> tuple[Rate, ...]:
    """From the `answers` for held-out images, since a model does better on those that it learned from.

    Their `labels`, with those of any training images, tell the class mix more exactly.
    """
    tally, assessment = Tally(classes, concepts), Assessor(calibration)(answers)
    tally.add(assessment.labels, answers.concept_probs, assessment.novelty)
    rates = []
    for rate in tally.rates():
        if rate.kind == "novel":  # The limit was set on these very images, to allow this share of others.
            rate = rate.model_copy(update={"count": max(rate.count, round(FALSE_ALARMS * rate.images))})
        elif rate.kind == "class" and len(train_labels):
            rate = _sharpened(
                rate,
                *(found == classes.index(rate.name) for found in (assessment.labels, labels, train_labels)),
            )
        rates.append(rate)
    return tuple(rates)


def _sharpened(
    rate: Rate, given: NDArray[np.bool_], held_out: NDArray[np.bool_], trained: NDArray[np.bool_]
) -> Rate:
    """A difference estimator: the class's share of all labels, plus how much oftener the model gives it.

    It is stored as a count in as many images as would measure the share that exactly.
    """

    def counted(count: float, images: float) -> Rate:
        return rate.model_copy(update={"count": round(count), "images": round(images)})

    both = (counted(part.sum(), len(part)) for part in (held_out, trained))
    if p_value(*both) < _SAME_MIX:  # Such as a class that corrections were added to.
        return rate
    labelled = np.concatenate([held_out, trained])
    share = labelled.mean() + given.mean() - held_out.mean()
    mistakes = np.count_nonzero(given != held_out) + _UNSEEN_MISTAKES
    worth = share * (1 - share) / (labelled.var() / len(labelled) + mistakes / len(given) ** 2)
    count = round(share * worth)
    return counted(count, count / share) if count and worth > rate.images else rate
