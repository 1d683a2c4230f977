"""The fewest answers that would give another class."""

import numpy as np

from gcbm_serve.decision.outlook import Answers, Outlook
from gcbm_serve.records.calibration import offsets
from gcbm_serve.records.concepts import SEPARATOR
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.prediction import Flip

_SHORTLIST = 24  # Of the answers that help most by themselves. Only these are combined.
_CLEAR = 1e-3  # In logits: more than rounding moves one between this search and the rule.


def find_flips(outlook: Outlook, label: int, target: int) -> list[Flip] | None:
    """Answers on top of the given ones under which `target` wins, both as weighed and at their word.

    Only what is true of the target is tried. None of those returned can be left out. None if none is found.
    """
    rule = outlook.rule
    answers = Answers.every(rule)
    chances = answers.chances(rule)
    is_likely = chances[:, target] > np.minimum(chances[:, label], 0.5)
    answers = answers.take(is_likely & ~rule.terms.is_fact[answers.concept])
    chosen, now, lead = answers.take(slice(0)), outlook, _lead_of(outlook, target)
    while lead <= _CLEAR:
        if not len(answers.concept):
            return None
        weighed, trusted, likely = now.after(answers)
        leads = _leads(outlook, weighed, trusted, target)
        # Of those that are enough, the likeliest to be true.
        best, *rest = np.lexsort((-leads, -likely * (leads > _CLEAR)))[:_SHORTLIST]
        if leads[best] <= lead:
            return None
        chosen = Answers(*(np.append(old, new[best]) for old, new in zip(chosen, answers, strict=True)))
        variable = rule.terms.variable_of[answers.concept]
        answers = answers.take([at for at in rest if variable[at] != variable[best]])
        now, lead = _with(outlook, chosen), leads[best]
    return [_as_flip(outlook, *answer) for answer in zip(*_pruned(outlook, chosen, target), strict=True)]


def _pruned(outlook: Outlook, chosen: Answers, target: int) -> Answers:
    """A later answer may have made an earlier one needless. No single one was enough."""
    count = len(chosen.concept)
    for at in range(count - 1 if count > 2 else 0):
        fewer = chosen.take(np.arange(count) != at)
        if _lead_of(_with(outlook, fewer), target) > _CLEAR:
            return _pruned(outlook, fewer, target)
    return chosen


def _with(outlook: Outlook, answers: Answers) -> Outlook:
    override = answers.over(outlook.override, outlook.rule)
    return Outlook(outlook.rule, outlook.plain, override, outlook.heard.speaker)


def _lead_of(outlook: Outlook, target: int) -> float:
    at_word = outlook.rule.at_word(outlook.plain, outlook.heard)
    return float(_leads(outlook, outlook.heard.logits, at_word, target)[0])


def _leads(outlook: Outlook, weighed: Floats, trusted: Floats, target: int) -> Floats:
    logits = np.array([weighed, trusted]) + offsets(outlook.rule.model.calibration.rule, weighed.shape[1])
    leads: Floats = (logits[..., target] - np.delete(logits, target, axis=-1).max(-1)).min(0)
    return leads


def _as_flip(outlook: Outlook, concept: int, present: bool) -> Flip:
    model = outlook.rule.model
    name, question = model.concepts[concept], model.questions[model.question_of[concept]]
    if question.exclusive:
        return Flip(name=question.name, value=name.removeprefix(question.name + SEPARATOR))
    return Flip(name=name, value=bool(present))
