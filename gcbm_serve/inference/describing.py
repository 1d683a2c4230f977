"""From a batch of the head's arrays to predictions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from gcbm_serve.decision.outlook import Outlook
from gcbm_serve.decision.rule import Rule
from gcbm_serve.records.calibration import DISPUTED, Assessment
from gcbm_serve.records.contract import Floats, Outputs, log_softmax, rank_classes
from gcbm_serve.records.deferred import Deferred
from gcbm_serve.records.overrides import as_written
from gcbm_serve.records.prediction import ActingRule, ConceptPrediction, Prediction
from gcbm_serve.records.state import encode_states
from gcbm_serve.records.trust import AUTO, Trust

_LEAST_MOVE = 0.001  # A smaller change of probability is left out of `propagated`.
_LEAST_EFFECT = 0.1  # Of a rule that is named, in logits.
_IN_QUESTION = 0.01

# One validation of plain data is several times faster than building each record by itself.
_PREDICTIONS, _CONCEPTS = TypeAdapter(list[Prediction]), TypeAdapter(list[ConceptPrediction])


def describe(
    rule: Rule,
    before: Outputs,
    after: Outputs,
    assessment: Assessment,
    overrides: Floats,
    trust: Trust,
    top_k: int,
) -> list[Prediction]:
    """`before` is the pass without `overrides` `[B, K]`. `after` is that with them, which was assessed."""
    model, (class_probs, novelty, reasons, labels, if_trusted) = rule.model, assessment
    ranking, rows = rank_classes(after.class_logits), np.arange(len(overrides))
    runners_up = np.where(ranking[:, 0] == labels, ranking[:, :2][:, -1], ranking[:, 0])
    answered, disputed, classes = overrides.max(1) >= 0, after.disputed(), model.classes
    levels = np.asarray(after.trust_used).tolist() if trust == AUTO else [trust] * len(rows)
    only_facts = answered & ((overrides < 0) | rule.terms.is_fact).all(1)
    ranking = ranking[:, :top_k]
    top = zip(ranking.tolist(), class_probs[rows[:, None], ranking].tolist(), strict=True)
    columns = {
        "label": [classes[label] for label in labels.tolist()],
        "confidence": assessment.confidence.tolist(),
        "by_rule": (labels != ranking[:, 0]).tolist(),
        "logit": after.class_logits[rows, labels].tolist(),
        "bias": after.bias.tolist(),
        "remainder": rule.remainder(before, labels, runners_up).tolist(),
        "novelty": [None] * len(rows) if novelty is None else novelty.tolist(),
        "needs_review": [reason is not None for reason in reasons],
        "review_reason": reasons,
        "blank": after.blanks(),
        "trust": [1.0 if is_sure else level for is_sure, level in zip(only_facts, levels, strict=True)],
        "label_if_trusted": [
            classes[if_trusted[row]] if reason == DISPUTED else None for row, reason in enumerate(reasons)
        ],
        "classes": [
            [{"name": classes[c], "probability": probability} for c, probability in zip(*one, strict=True)]
            for one in top
        ],
        "concepts": [
            Deferred(partial(_concepts, model.concepts, *arrays))
            for arrays in zip(after.concept_probs, overrides, disputed, after.contributions, strict=True)
        ],
        "propagated": [
            _moved(model.concepts, before.concept_probs[row], after.concept_probs[row], overrides[row])
            if is_answered
            else []
            for row, is_answered in enumerate(answered.tolist())
        ],
        "suggestions": [[]] * len(rows),
        "model_id": [model.model_id] * len(rows),
        "state": encode_states(after, model.model_id),
    }
    return _PREDICTIONS.validate_python(
        [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    )


def acting_rules(outlook: Outlook) -> list[ActingRule]:
    """Those that an answer set off, and then those that bear on a class that was in question."""
    model, expert, heard = outlook.rule.model, outlook.rule.expert, outlook.heard
    otherwise = heard.logits - expert.shift(heard.force) if heard.force else heard.logits
    (chances,) = np.exp(log_softmax(np.maximum(otherwise, heard.logits), model.temperature))
    found = []
    for one in model.rules:
        at, concept = model.classes.index(one.class_ or model.classes[0]), model.index[one.concept]
        effect = expert.effect(heard.force, one.rule, at, concept) if heard.force else 0
        is_answered = bool(outlook.override[concept] >= 0)
        matters = abs(effect) >= _LEAST_EFFECT and (is_answered or chances[at] >= _IN_QUESTION)
        if outlook.override[concept] > 0 if one.rule == "ignored" else matters:
            found.append(((not is_answered, -chances[at]), ActingRule(**dict(one), effect=effect)))
    return [one for _, one in sorted(found, key=lambda pair: pair[0])]


def _concepts(
    names: Sequence[str], probs: Floats, override: Floats, disputed: NDArray[np.bool_], shares: Floats
) -> list[ConceptPrediction]:
    overridden, probabilities = override >= 0, probs.tolist()
    for k in np.flatnonzero(overridden):
        probabilities[k] = as_written(override[k])
    rows = zip(names, probabilities, overridden.tolist(), disputed.tolist(), shares.tolist(), strict=True)
    return _CONCEPTS.validate_python(
        [
            {"name": name, "probability": p, "overridden": given, "disputed": doubted, "contribution": share}
            for name, p, given, doubted, share in rows
        ]
    )


def _moved(names: Sequence[str], before: Floats, after: Floats, override: Floats) -> list[dict[str, Any]]:
    moves = np.where(override >= 0, 0, np.abs(after - before))
    moved = np.argsort(-moves, kind="stable")[: np.count_nonzero(moves >= _LEAST_MOVE)]
    changes = zip(moved.tolist(), before[moved].tolist(), after[moved].tolist(), strict=True)
    return [{"name": names[k], "before": then, "after": now} for k, then, now in changes]
