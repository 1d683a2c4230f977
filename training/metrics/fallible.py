"""What a model makes of reviewers who are sometimes wrong."""

import numpy as np

from gcbm_serve.records.contract import Floats, Outputs
from gcbm_serve.records.record import Record
from gcbm_serve.records.trust import Trust
from training.data import Dataset
from training.metrics.reviewers import SimulatedReviews
from training.models.inference import AnyHead


class FallibleCurve(Record):
    wrong: float
    """The chance that an answer is wrong."""
    trust: Trust
    corrected: list[int]
    """How many groups were answered. A lone concept counts as one."""
    class_accuracy: list[float]
    class_accuracy_if_trusted: list[float]
    """Of the same answers, taken at their word."""
    disputed: list[float]
    """The share of the images for which those two give different classes."""


def reviewed(head: AnyHead, states: Floats, answers: Floats, trust: Trust) -> Outputs:
    """The outputs for `answers` `[draws, N, K]`, one draw after another."""
    return head(np.tile(states, (len(answers), 1)), np.concatenate(answers), trust)


def fallible_curve(
    head: AnyHead, states: Floats, dataset: Dataset, reviews: SimulatedReviews, wrong: float, trust: Trust
) -> FallibleCurve:
    """With no group answered, an eighth of them, a quarter, a half and all."""
    questions, labels = len(dataset.schema.questions), np.tile(dataset.labels, reviews.draws)
    counts = sorted({0, reviews.quarter, *(round(questions / part) for part in (8, 2, 1))})
    passes = (
        reviewed(head, states, reviews.answers(count, wrong), trust if count else 1) for count in counts
    )
    weighed, trusted = np.stack([(one.winners(), one.winners_if_trusted()) for one in passes], axis=1)
    return FallibleCurve(
        wrong=wrong,
        trust=trust,
        corrected=counts,
        class_accuracy=(weighed == labels).mean(1).tolist(),
        class_accuracy_if_trusted=(trusted == labels).mean(1).tolist(),
        disputed=(weighed != trusted).mean(1).tolist(),
    )
