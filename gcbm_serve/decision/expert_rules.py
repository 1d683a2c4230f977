"""What an expert's rules add to the class logits. Export traces this code too."""

from typing import NamedTuple

import numpy as np

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.decision.terms import Terms, floats
from gcbm_serve.records.calibration import offsets
from gcbm_serve.records.contract import Array

_KINDS = ("rules out", "required", "favours")
_FIRMNESS = 4  # A hard rule takes this many times the log-odds that it is broken, from even odds up.
_FAVOUR = float(np.log(5))
_NEVER_SURE = 1e-3
_VETO = 20  # A vetoed class lies so far under any other.
_NO_CLASS_FITS = 1e-3  # Then the logits shrink to this share, so that the answer needs review at every door.


class Force(NamedTuple):
    """`[B, K]`: how hard each concept acts through the rules of each kind, in nats."""

    rules_out: Array
    required: Array
    favours: Array


class ExpertRules:
    """An edited head holds their effect as the image shows the concepts. Answers then take its place."""

    def __init__(self, model: ModelDescription, terms: Terms, first_edit: int = 0) -> None:
        self.tables = np.zeros((len(_KINDS), len(model.classes), len(model.concepts)), np.float32)
        """For each of a `Force`'s fields, `[C, K]`: the logits of one nat where there is such a rule."""
        for edit in model.edits[first_edit:]:
            for one in edit.rules:
                if one.rule in _KINDS and one.class_:
                    at = _KINDS.index(one.rule), model.classes.index(one.class_), model.index[one.concept]
                    self.tables[at] = edit.temperature
        self._terms, self._hard = terms, floats(self.tables[:2] > 0)
        leaning = float(offsets(model.calibration.rule, len(model.classes)).max())
        self._margin = leaning + _VETO * model.temperature
        self._unit = float(self.tables[self.tables > 0].min(initial=np.inf))

    def __bool__(self) -> bool:
        return bool(self.tables.any())

    def force(self, probs: Array, answered: Array = None) -> Force:
        """A fact acts only where it is `answered` `[B, K]`."""
        unsure, is_known = _NEVER_SURE + (1 - 2 * _NEVER_SURE) * probs, floats(~self._terms.is_fact)
        is_known = is_known if answered is None else np.maximum(answered, is_known)
        odds = _FIRMNESS * is_known * np.log(unsure / (1 - unsure))
        return Force(0 - np.maximum(odds, 0), np.minimum(odds, 0), _FAVOUR * is_known * probs)

    def shift(self, force: Force) -> Array:
        """`[B, C]`"""
        return sum(part @ table.T for part, table in zip(force, self.tables, strict=True))

    def pulls(self, force: Force, explained: Array) -> Array:
        """`[B, K]`, for the classes `explained` `[B, C]`."""
        return sum(part * (explained @ table) for part, table in zip(force, self.tables, strict=True))

    def effect(self, force: Force, kind: str, label: int, concept: int) -> float:
        """Of one rule, on the first image."""
        if kind not in _KINDS:
            return 0
        return float(force[_KINDS.index(kind)][0, concept] * self.tables[_KINDS.index(kind), label, concept])

    def answered(self, logits: Array, probs: Array, override: Array, errors: Array) -> tuple[Array, Force]:
        """The `logits` under answers that are wrong at the rates `errors` `[B, K]`, and the rules' force.

        A class that an answer without any error rules out ends under every class that none does.
        """
        terms = self._terms
        believed, touched = terms.pinned(probs, override), terms.of_variable(_ones(override >= 0)) > 0
        force = self.force(believed + errors * (probs - believed), _ones(touched))
        logits = logits + self.shift(force) - self.shift(self.force(probs))

        answer, is_sure = terms.answer(override), touched & (errors <= 0)
        present = _ones(is_sure & (terms.of_variable(answer.present + answer.absent) <= answer.present))
        absent = _ones(is_sure & (answer.present <= 0))
        spread = logits.max(1, keepdims=True) + (0 - logits).max(1, keepdims=True)
        nats = (spread + self._margin) / self._unit
        veto = Force(0 - nats * present, 0 - nats * absent, 0 * present)
        broken = present @ self._hard[0].T + absent @ self._hard[1].T
        scale = np.where((0 - broken).max(1, keepdims=True) < 0, floats(_NO_CLASS_FITS) / nats, 1)
        whole = (scale * (soft + hard) for soft, hard in zip(force, veto, strict=True))
        return scale * (logits + self.shift(veto)), Force(*whole)


def _ones(holds: Array) -> Array:
    return holds.astype(np.float32)
