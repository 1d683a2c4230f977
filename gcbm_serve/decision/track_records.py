"""How reliable each person is, from images whose class is known or that others have read too."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gcbm_serve.decision.rule import Rule
from gcbm_serve.records.contract import Array, Floats
from gcbm_serve.records.prediction import ReviewerTrust
from gcbm_serve.records.trust import ANYONE, MANNERS, NEWCOMER, TrackRecord

SETTLED = "(settled)"
"""In place of a reviewer's name: these answers are what was decided in the end."""

_LEAST_ERROR, _SETTLED_ERROR = 0.03, 0.005
_TELLING = 0.15  # An answer's log ratio must be this far from 0 to be reported as checked.
_POOLED_ANSWERS = 10  # A question's error rate starts from so many answers' worth of the overall rate.
_OFF_DAY = 0.02  # No history rules out that a person answers as a stranger might.
_ROUNDS, _TURNS = 20, 4
_WEAKER, _MOST_WEAK = 0.05, 3


class Reading(NamedTuple):
    """What one person said of one image."""

    reviewer: str
    override: Floats
    """`[K]`"""


class Sitting(NamedTuple):
    """All that people said of one image."""

    readings: Sequence[Reading]
    label: int | None


def track_records(rule: Rule, sittings: Iterable[Sitting]) -> dict[str, TrackRecord]:
    """Each reviewer's, and under `ANYONE` that of them all together.

    Two who disagree are not both to blame. So each is first judged by the classes alone, and then also by the
    others, as far as those have turned out reliable.
    """
    sittings = [sitting for sitting in sittings if sitting.readings]
    if not sittings:
        return {}
    names = np.array([reading.reviewer for sitting in sittings for reading in sitting.readings], object)
    rows_of = {name: names == name for name in sorted(set(names) - {SETTLED})}
    corroboration, records = _Corroboration(rule, sittings), dict[str, TrackRecord]()
    questions = [question.name for question in rule.model.questions]
    errors = np.tile(np.where(names == SETTLED, _SETTLED_ERROR, 1)[:, None], len(questions))
    for _ in range(_TURNS if len(names) > len(sittings) else 1):
        ratios = corroboration(errors)
        for name, rows in rows_of.items():
            records[name] = _track_record(rule, ratios[rows])
            errors[rows] = [max(_LEAST_ERROR, 1 - records[name].reliability_on(one)) for one in questions]
    return records | {ANYONE: _track_record(rule, ratios[names != SETTLED])}


class _Corroboration:
    """How much likelier the class and the other readers make each answer than it usually is.

    It is 1 where a person gave no answer, or nothing speaks to it. The model's reading of the image has no
    part, so that nobody is trusted less for correcting it.
    """

    def __init__(self, rule: Rule, sittings: Sequence[Sitting]) -> None:
        terms = self._terms = rule.terms
        average, sizes = terms.shares @ terms.profiles, [len(sitting.readings) for sitting in sittings]
        answers = terms.answer(np.stack([one.override for sitting in sittings for one in sitting.readings]))
        usual = terms.of_variable(answers.present * average + answers.absent * (1 - average))
        even = terms.of_variable(answers.present + answers.absent) / terms.of_variable(1 + terms.alone[None])
        self._sides = [side / usual for side in answers]
        # A slip of the hand gives a rare value as readily as a common one, so a rare one proves less.
        self._told = [side / np.maximum(usual, even) for side in answers]
        expected = [average if one.label is None else terms.profiles[one.label] for one in sittings]
        self._sizes, self._starts = sizes, np.cumsum([0, *sizes[:-1]])
        self._expected = np.repeat(expected, sizes, axis=0)

    def __call__(self, errors: Array) -> Array:
        """`[readings, Q]`, given the error rates of whoever made each reading, in the same shape."""
        terms, errors = self._terms, errors[:, self._terms.question_of]
        present, absent = (self._of_others(np.log((1 - errors) * side + errors)) for side in self._told)
        present, absent = self._expected * present, (1 - self._expected) * absent * terms.alone
        agreeing = terms.per_variable(self._sides[0] * present + self._sides[1] * absent)
        return np.exp(
            terms.per_question(np.log(agreeing / terms.per_variable(present + absent))).clip(-30, 30)
        )

    def _of_others(self, logs: Array) -> Array:
        return np.exp(np.repeat(np.add.reduceat(logs, self._starts), self._sizes, axis=0) - logs)


def _track_record(rule: Rule, ratio: Array) -> TrackRecord:
    """Nobody says which answers were wrong. One is, as far as it fits any image better than its own."""
    questions = rule.model.questions
    counted, checked = (np.abs(np.log(ratio)) > least for least in (1e-3, _TELLING))
    if not checked.any():
        return NEWCOMER
    errors = np.full(len(questions), 0.2)
    for _ in range(_ROUNDS):
        wrong = (counted * errors / ((1 - errors) * ratio + errors)).sum(0)
        overall = (wrong.sum() + 0.5) / (counted.sum() + 1)
        errors = (wrong + _POOLED_ANSWERS * overall) / (counted.sum(0) + _POOLED_ANSWERS)
    odds = errors / (1 - errors) / (overall / (1 - overall))

    rates = np.array([manner.error for manner in MANNERS])[:, None, None]
    rates = rates * odds / (rates * odds + 1 - rates)
    chances = (1 - rates) * ratio + rates
    fits = np.log(NEWCOMER.shares) + np.log(chances).sum((1, 2))
    shares = np.exp(fits - np.logaddexp.reduce(fits))
    return TrackRecord(
        checked=checked.sum(),
        doubted=round(shares @ (checked * rates / chances).sum((1, 2))),
        shares=tuple((1 - _OFF_DAY) * shares + _OFF_DAY * np.array(NEWCOMER.shares)),
        odds={questions[at].name: float(f"{odds[at]:.3g}") for at in np.flatnonzero(checked.any(0))},
    )


def described(name: str, record: TrackRecord) -> ReviewerTrust:
    weak = [one for one in record.odds if record.reliability_on(one) < record.reliability - _WEAKER]
    weakest = sorted(weak, key=record.reliability_on)[:_MOST_WEAK]
    return ReviewerTrust(
        name=name,
        reliability=record.reliability,
        checked=record.checked,
        doubted=record.doubted,
        weakest={question: record.reliability_on(question) for question in weakest},
    )
