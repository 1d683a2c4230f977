"""How reliable each person is, from images whose class is known or that others have read too."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gcbm_serve.decision.rule import Rule
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.prediction import ReviewerTrust
from gcbm_serve.records.trust import MANNERS, NEWCOMER, TrackRecord

SETTLED = "(settled)"
"""In place of a reviewer's name: these answers are what was decided in the end."""

_PEER_ERROR, _SETTLED_ERROR = 0.1, 0.005
_TELLING = 0.15  # An answer's log ratio must be this far from 0 for anything to have checked it.
_DOUBTED = 0.3
_POOLED_ANSWERS = 10  # A question's error rate starts from so many answers' worth of the overall rate.
_OFF_DAY = 0.02  # No history rules out that a person answers as a stranger might.
_ROUNDS = 20
_WEAK_ODDS, _MOST_WEAK = 1.5, 3


class Reading(NamedTuple):
    """What one person said of one image."""

    reviewer: str
    override: Floats
    """`[K]`"""


def corroboration(rule: Rule, readings: Sequence[Reading], label: int | None) -> Floats:
    """`[readings, Q]`: how much likelier the class and the other readers make each answer than it usually is.

    It is 1 where a person gave no answer, or nothing speaks to it. The model's reading of the image has no
    part, so that nobody is trusted less for correcting it.
    """
    terms = rule.terms
    average = terms.shares @ terms.profiles
    answers = terms.answer(np.stack([reading.override for reading in readings]))
    usual = terms.of_variable(answers.present * average + answers.absent * (1 - average))
    errors = np.array([[_SETTLED_ERROR if one.reviewer == SETTLED else _PEER_ERROR] for one in readings])
    present, absent = (np.log((1 - errors) * side / usual + errors) for side in answers)
    expected = average if label is None else terms.profiles[label]
    present = expected * np.exp(present.sum(0) - present)
    absent = (1 - expected) * np.exp(absent.sum(0) - absent) * terms.alone
    agreeing = terms.per_variable((answers.present * present + answers.absent * absent) / usual)
    ratios = np.log(agreeing / terms.per_variable(present + absent))
    return np.asarray(np.exp(terms.per_question(ratios).clip(-30, 30)), np.float32)


def track_record(rule: Rule, ratios: Iterable[Floats]) -> TrackRecord:
    """From one person's rows of `corroboration`.

    Nobody says which answers were wrong. One counts as wrong as far as it fits any image better than its own.
    """
    questions = rule.model.questions
    ratio = np.array([*ratios], np.float64).reshape(-1, len(questions))
    checked = np.abs(np.log(ratio)) > _TELLING
    if not checked.any():
        return NEWCOMER
    errors = np.full(len(questions), 0.2)
    for _ in range(_ROUNDS):
        wrong = (checked * errors / ((1 - errors) * ratio + errors)).sum(0)
        overall = (wrong.sum() + 0.5) / (checked.sum() + 1)
        errors = (wrong + _POOLED_ANSWERS * overall) / (checked.sum(0) + _POOLED_ANSWERS)
    odds = errors / (1 - errors) / (overall / (1 - overall))

    rates = np.array([manner.error for manner in MANNERS])[:, None, None]
    rates = rates * odds / (rates * odds + 1 - rates)
    fits = np.log(NEWCOMER.shares) + (checked * np.log((1 - rates) * ratio + rates)).sum((1, 2))
    shares = np.exp(fits - np.logaddexp.reduce(fits))
    return TrackRecord(
        checked=checked.sum(),
        doubted=np.count_nonzero(ratio < _DOUBTED),
        shares=tuple((1 - _OFF_DAY) * shares + _OFF_DAY * np.array(NEWCOMER.shares)),
        odds={questions[at].name: float(f"{odds[at]:.3g}") for at in np.flatnonzero(checked.any(0))},
    )


def described(name: str, record: TrackRecord) -> ReviewerTrust:
    weak = [question for question, odds in record.odds.items() if odds >= _WEAK_ODDS]
    weakest = sorted(weak, key=record.reliability_on)[:_MOST_WEAK]
    return ReviewerTrust(
        name=name,
        reliability=record.reliability,
        checked=record.checked,
        doubted=record.doubted,
        weakest={question: record.reliability_on(question) for question in weakest},
    )
