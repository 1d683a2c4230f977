"""Which question a person should check next. It reads no label."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.decision.outlook import Answers, Outlook
from gcbm_serve.records.contract import Floats, log_softmax, rank_classes
from gcbm_serve.records.prediction import Suggestion

_WORTHWHILE = 0.01  # In nats. A check that can't change the label may still settle its confidence.
_RIVALS, _FEW = 5, 6


def suggest(outlook: Outlook) -> list[Suggestion]:
    """Every question that is still open, the best first."""
    model, question_of = outlook.rule.model, outlook.rule.terms.question_of
    changes, could_turn = expected_changes(outlook)
    scores = np.bincount(question_of, np.nan_to_num(changes))
    is_worthwhile = (scores >= _WORTHWHILE) | np.isin(np.arange(len(scores)), could_turn)
    is_worthwhile[_turned_by_a_pattern(outlook)] = True
    still_open = np.unique(question_of[~np.isnan(changes)])
    ranked = still_open[np.lexsort((-scores[still_open], ~is_worthwhile[still_open]))]
    return [
        Suggestion(
            name=model.questions[at].name,
            concepts=[
                name for name in model.questions[at].concepts if not np.isnan(changes[model.index[name]])
            ],
            score=scores[at],
            worthwhile=bool(is_worthwhile[at]),
        )
        for at in ranked
    ]


def expected_changes(outlook: Outlook) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """How far checking each concept would move the classes, and the questions that could change the label.

    The first is `[K]`, and NaN where nothing is left to ask. It is the KL divergence after each possible
    answer, weighted by that answer's chance.
    """
    model, answers, now = outlook.rule.model, _open_answers(outlook), outlook.heard.logits
    outcomes = outlook.after(answers)
    after, before = (log_softmax(logits, model.temperature) for logits in (outcomes.logits, now))
    divergence = (np.exp(after) * (after - before)).sum(1).clip(min=0)
    changes = np.bincount(answers.concept, outcomes.chances * divergence, len(model.concepts))
    turns = model.decide(outcomes.logits) != model.decide(now)
    is_open = np.isin(np.arange(len(changes)), answers.concept)
    return np.where(is_open, changes, np.nan), outlook.rule.terms.question_of[answers.concept[turns]]


def _open_answers(outlook: Outlook) -> Answers:
    """An exclusive group is decided once its last free value takes what is left, or nothing is left."""
    terms, override = outlook.rule.terms, outlook.override[None]
    free, given = (
        terms.of_variable((override < 0).astype(np.float32)),
        terms.of_variable(override.clip(min=0)),
    )
    (is_open,) = (override < 0) & ((terms.alone > 0) | ((free > 1) & (given < 1)))
    answers = Answers.every(outlook.rule)
    return answers.take(is_open[answers.concept])


def _turned_by_a_pattern(outlook: Outlook) -> NDArray[np.intp]:
    """One check of a group that is not exclusive sets all its concepts."""
    rule, answers, logits = outlook.rule, _open_answers(outlook), outlook.heard.logits
    answers = answers.take(rule.terms.alone[answers.concept] > 0)
    question, (label,) = rule.terms.question_of[answers.concept], rule.model.decide(logits)
    chances = answers.chances(rule)
    suits = chances[:, label] < chances[:, rank_classes(logits)[0, : 1 + _RIVALS]].T
    patterns = []
    for group in np.flatnonzero(np.bincount(question) > 2):
        yes, no = np.split(np.flatnonzero(question == group), 2)
        holds = _patterns(suits[:, yes], outlook.plain.concept_probs[0, answers.concept[yes]])
        patterns.append(np.zeros((len(holds), len(question)), np.float32))
        patterns[-1][:, yes], patterns[-1][:, no] = holds, ~holds
    if not patterns:
        return question[:0]
    together = np.concatenate(patterns)
    turns = rule.model.decide(outlook.after(answers, together).logits) != label
    return np.asarray(question[together[turns].argmax(1)])


def _patterns(suits: NDArray[np.bool_], probs: Floats) -> NDArray[np.bool_]:
    """All, for a few concepts. For more, those on the way from what was seen to what `suits` a rival."""
    if len(probs) <= _FEW:
        return np.array([*product((False, True), repeat=len(probs))])
    places = np.abs(suits - probs).argsort(1).argsort(1)
    steps = np.linspace(1, len(probs), _FEW)[:, None, None]
    return np.unique(np.where(places < steps, suits, probs >= 0.5).reshape(-1, len(probs)), axis=0)
