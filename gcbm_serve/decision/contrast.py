"""Why this class and not that one: the difference of their scores, term by term."""

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.decision.flips import find_flips
from gcbm_serve.decision.outlook import Outlook
from gcbm_serve.errors import SettingsError, did_you_mean, quoted
from gcbm_serve.records.calibration import offsets
from gcbm_serve.records.contract import Floats, rank_classes
from gcbm_serve.records.prediction import Contrast, Flip, GroupShare, Share
from gcbm_serve.records.trust import NEWCOMER, trust_input

Versus = str | bool | None
"""A class, or True for the runner-up."""


def named_class(versus: Versus, model: ModelDescription) -> int | None:
    """The position of the class, if `versus` names one."""
    if versus is None or isinstance(versus, bool):
        return None
    if (name := str(versus)) not in model.classes:
        raise SettingsError(
            f"There is no class {quoted(versus)} for versus.{did_you_mean(name, model.classes)}"
        )
    return model.classes.index(name)


def contrast(outlook: Outlook, versus: Versus) -> Contrast:
    rule, plain, heard = outlook.rule, outlook.plain, outlook.heard
    model, (logits,) = rule.model, heard.logits
    leanings = offsets(model.calibration.rule, len(logits))
    ranking, named = rank_classes(logits + leanings), named_class(versus, model)
    label, other = ranking[0], ranking[:2][-1] if named is None else named
    one_hot = np.eye(len(logits), dtype=np.float32)
    ours, theirs = (rule.pulls(outlook.override[None], heard, one_hot[[at]])[0] for at in (label, other))
    shares, margin = ours - theirs, logits[label] - logits[other]
    sums = np.bincount(model.question_of, shares)
    prior = model.temperature * np.log(rule.terms.shares[label] / rule.terms.shares[other])
    (remainder,) = rule.remainder(plain, np.array([label]), np.array([other]))
    (implied,) = rule.implied(heard) @ (one_hot[label] - one_hot[other])
    flips, only_if_trusted = ([], False) if other == label else _flips(outlook, label, other)
    believed = rule.terms.pinned(plain.concept_probs, outlook.override[None])[0]
    towards = heard.reading.present[0] * (rule.terms.table[label] - rule.terms.table[other])
    return Contrast(
        class_=model.classes[other],
        margin=margin,
        bias=margin - shares.sum(),
        prior=prior,
        remainder=remainder,
        implied=implied,
        unreplaced=margin - shares.sum() - prior - remainder - implied if heard.asked.any() else 0,
        leaning=leanings[label] - leanings[other],
        concepts=[Share(name=model.concepts[k], contribution=shares[k]) for k in _largest_first(shares)],
        groups=[_group_share(outlook, q, shares, believed, towards) for q in _largest_first(sums)],
        flips=flips,
        only_if_trusted=only_if_trusted,
    )


def _flips(outlook: Outlook, label: int, other: int) -> tuple[list[Flip], bool]:
    """Where the given answers already make it `other` at their word, nothing further is advised."""
    rule = outlook.rule
    trusting = Outlook(rule, outlook.plain, outlook.override, rule.speaker(trust_input(1), NEWCOMER))
    at_word = find_flips(trusting, label, other)
    if outlook.heard.speaker.trust[0] == 1 or at_word is None:
        return at_word or [], False
    weighed = find_flips(outlook, label, other) if at_word else None
    return (weighed, False) if weighed else (at_word, True)


def _group_share(
    outlook: Outlook, position: int, shares: Floats, probs: Floats, towards: Floats
) -> GroupShare:
    """`probs` are what was seen or said, and nothing that was inferred. `towards` is for the label."""
    question = outlook.rule.model.questions[position]
    positions = np.array(outlook.rule.model.positions(question))
    own, pull, because = probs[positions], shares[positions].sum(), None
    is_given = outlook.override[positions] >= 0
    answered = bool(is_given.any() if question.exclusive else is_given.all())
    in_part = np.flatnonzero(is_given & (not answered))
    present = [own.argmax()] if question.exclusive else np.flatnonzero(own >= 0.5).tolist()
    if question.exclusive and not answered:
        support = np.sign(pull) * towards[positions]
        # The likeliest value may be one that both classes have, or neither. Then another makes the pull.
        because = question.concepts[support.argmax()] if support[own.argmax()] < support.max() / 4 else None
    return GroupShare(
        name=question.name,
        contribution=pull,
        present=[question.concepts[at] for at in present],
        answered=answered,
        given={question.concepts[at]: bool(own[at] >= 0.5) for at in in_part},
        given_contribution=shares[positions[in_part]].sum(),
        because=because,
    )


def _largest_first(values: NDArray[np.number]) -> list[int]:
    return list(np.argsort(-np.abs(values), kind="stable"))
