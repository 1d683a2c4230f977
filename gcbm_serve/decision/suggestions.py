"""Which question a person should check next. It reads no label."""

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.decision.outlook import Answers, Outlook
from gcbm_serve.records.contract import log_softmax, rank_classes
from gcbm_serve.records.prediction import Suggestion

_WORTHWHILE = 0.01  # In nats. A check that can't change the label may still settle its confidence.
_RIVALS = 5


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
            concepts=list(model.questions[at].concepts),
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
    """One check of a group that is not exclusive sets all its concepts. This tries what suits each rival."""
    rule, answers, logits = outlook.rule, _open_answers(outlook), outlook.heard.logits
    answers = answers.take(rule.terms.alone[answers.concept] > 0)
    question, decide = rule.terms.question_of[answers.concept], rule.model.decide
    groups, (label,) = np.flatnonzero(np.bincount(question) > 2), decide(logits)
    if not len(groups):
        return groups
    chances = answers.chances(rule)
    suits = chances[:, label] < chances[:, rank_classes(logits)[0, : 1 + _RIVALS]].T
    patterns = (suits[:, None] & (question == groups[:, None])).reshape(-1, len(question))
    patterns = patterns[patterns.any(1)]
    turns = decide(outlook.after(answers, patterns.astype(np.float32)).logits) != label
    return np.asarray(question[patterns[turns].argmax(1)])
