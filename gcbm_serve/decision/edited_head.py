"""A trained head, and then an expert's edits of it. Export traces this code into the head's graph."""

from dataclasses import replace
from functools import partial

import numpy as np

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.decision.expert_rules import ExpertRules
from gcbm_serve.decision.fitting import Read
from gcbm_serve.decision.terms import Terms, floats, log_sum_exp
from gcbm_serve.records.contract import Array, Outputs


def edited(read: Read, model: ModelDescription, first_edit: int = 0) -> Read:
    """`read` is the head that has the edits before `first_edit` already."""
    for count in range(first_edit, len(model.edits)):
        read = partial(Step(model.as_edited(count + 1)), read)
    return read


class Step:
    """The last edit of a model."""

    def __init__(self, model: ModelDescription) -> None:
        self._edit = edit = model.edits[-1]
        earlier = model.model_copy(
            update={"edits": (*model.edits[:-1], edit.model_copy(update={"rules": ()}))}
        )
        self._before, self._after = Terms.of(earlier, edit.weighing), Terms.of(model, edit.weighing)
        self._rules = ExpertRules(model, self._after, first_edit=len(model.edits) - 1)
        self._widened = floats(np.eye(len(model.classes) - len(edit.classes), len(model.classes)))

    def __call__(self, read: Read, state: Array) -> Outputs:
        edit, terms = self._edit, self._after
        plain = erased = read(state)
        if edit.erasure:
            mean, readers, effects = (floats(part.unpack()) for part in dict(edit.erasure).values())
            erased = read(state - ((state - mean) @ readers.T) @ effects)
        probs, logits = erased.concept_probs, erased.class_logits
        if edit.classes:
            logits = self._with_new_classes(logits, probs, state)
        if (self._before.table != terms.table).any():
            logits = logits + edit.temperature * (_scores(terms, probs) - _scores(self._before, probs))
        if edit.offsets:
            logits = logits + floats(edit.offsets.unpack())
        if edit.erasure:  # A person still sees whether an ignored concept is there.
            probs = np.where(terms.ignored.all(0), plain.concept_probs, probs)
        if self._rules:
            logits = logits + self._rules.shift(self._rules.force(probs))
        return replace(plain, class_logits=logits, concept_probs=probs)

    def _with_new_classes(self, logits: Array, probs: Array, state: Array) -> Array:
        """The concepts, and any discriminant, say how likely they are. The others keep their logits."""
        edit, scores = self._edit, _scores(self._before, probs)
        level = log_sum_exp(logits / edit.temperature, 1) - log_sum_exp(scores @ self._widened.T, 1)
        if edit.discriminant:
            weights, biases = (floats(part.unpack()) for part in dict(edit.discriminant).values())
            fits = state @ weights.T + biases
            scores = scores + fits - (fits @ self._widened.T).max(1, keepdims=True)
        return np.where(self._widened.any(0), logits @ self._widened, edit.temperature * (scores + level))


def _scores(terms: Terms, probs: Array) -> Array:
    """`[B, C]`: the rule's, without a remainder."""
    return np.log(terms.shares) + terms.log_fit(terms.reading(probs)).sum(-1)
