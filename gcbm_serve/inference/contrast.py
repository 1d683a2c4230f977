"""Why this class and not that one, and the fewest answers that would change it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.backends.head import Head
from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.errors import SettingsError, did_you_mean, quoted
from gcbm_serve.records.calibration import offsets
from gcbm_serve.records.concepts import SEPARATOR
from gcbm_serve.records.contract import Floats, Outputs, rank_classes
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.records.prediction import Contrast, Flip, GroupShare, Share
from gcbm_serve.records.trust import Trust

Versus = str | bool | None
"""A class, or True for the runner-up."""

_SHORTLIST = 24  # Of the answers that help most by themselves. Only these are combined.
_BEAM = 3
_NO_NEWS = 0.02  # An answer this near to the model's own belief is not tried.
_WEIGHED_AT_ONCE = 1 << 20  # Rows x profiles x concepts. The head takes up to 35 bytes for each, measured.


class _Answer(NamedTuple):
    flip: Flip
    override: Floats
    """`[K]`"""


class Contraster:
    def __init__(self, head: Head, model: ModelDescription) -> None:
        self._head, self._model = head, model
        self._offsets = offsets(model.calibration.rule, len(model.classes))
        profiles = math.prod(model.weighing.shares.shape)
        self._rows_at_once = max(1, _WEIGHED_AT_ONCE // (profiles * len(model.concepts)))
        sizes = np.array([len(q.concepts) if q.exclusive else 2 for q in model.questions], np.float32)
        self._undecided: Floats = np.reciprocal(sizes[model.question_of])

    def check(self, versus: Versus) -> int | None:
        """The position of the class, if `versus` names one."""
        if versus is None or versus is False:
            return None
        if not self._head.explains_any_class:
            raise SettingsError(
                "This bundle explains only the class that wins. For versus, export its run again, "
                "or equip it with: gcbm calibrate BUNDLE DATA"
            )
        if versus is True:
            return None
        if (name := str(versus)) not in self._model.classes:
            nearest = did_you_mean(name, self._model.classes)
            raise SettingsError(f"There is no class {quoted(versus)} for versus.{nearest}")
        return self._model.classes.index(name)

    def __call__(self, answer: Outputs, override: Floats, trust: Trust, versus: Versus) -> Contrast:
        """`answer` is the one row that `override` `[K]` gave."""
        model, (ranking,) = self._model, rank_classes(answer.class_logits + self._offsets)
        label, named = ranking[0], self.check(versus)
        other = ranking[:2][-1] if named is None else named
        shares, bias = self._difference(answer.state, override, trust, label, other)
        # The values of a group pull against each other, so only their sum means much, from a fair start.
        start, _ = self._difference(answer.state, self._undecided, 1, label, other)
        sums = np.bincount(model.question_of, shares - start)
        flips, needed = [], trust
        for needed in () if other == label else dict.fromkeys((trust, 1)):
            if flips := self._flips(answer, override, needed, other):
                break
        return Contrast(
            class_=model.classes[other],
            margin=answer.class_logits[0, label] - answer.class_logits[0, other],
            bias=bias,
            concepts=[Share(name=model.concepts[k], contribution=shares[k]) for k in _largest_first(shares)],
            groups=[self._group_share(q, sums[q], answer.concept_probs[0]) for q in _largest_first(sums)],
            flips=flips,
            only_if_trusted=bool(flips) and needed != trust,
        )

    def _difference(
        self, state: Floats, override: Floats, trust: Trust, label: int, other: int
    ) -> tuple[Floats, float]:
        both = self._head(state.repeat(2, 0), override[None], trust, np.array([label, other], np.float32))
        return both.contributions[0] - both.contributions[1], both.bias[0] - both.bias[1]

    def _group_share(self, position: int, contribution: float, probs: Floats) -> GroupShare:
        question = self._model.questions[position]
        own = probs[self._model.positions(question)]
        present = [own.argmax()] if question.exclusive else np.flatnonzero(own >= 0.5).tolist()
        names = [question.concepts[at] for at in present]
        return GroupShare(name=question.name, contribution=contribution, present=names)

    def _flips(self, answer: Outputs, override: Floats, trust: Trust, target: int) -> list[Flip]:
        """A beam search, which tries every single answer. None of those that it returns can be left out."""
        answers = self._answers(answer.concept_probs[0])

        def leads(sets: list[tuple[int, ...]]) -> Floats:
            rows = np.repeat(override[None], len(sets), 0)
            for row, chosen in zip(rows, sets, strict=True):
                given = np.max([answers[at].override for at in chosen], axis=0)
                np.copyto(row, given, where=given >= 0)
            parts = np.array_split(rows, math.ceil(len(rows) / self._rows_at_once))
            passes = (self._head(answer.state.repeat(len(part), 0), part, trust) for part in parts)
            return np.concatenate([self._lead(outputs, target) for outputs in passes])

        sets: list[tuple[int, ...]] = [(at,) for at in range(len(answers))]
        shortlist: list[int] = []
        while sets:
            order = np.argsort(-(found := leads(sets)), kind="stable")
            if found[order[0]] > 0:
                best = sets[order[0]]
                while len(best) > 2 and (found := leads(sets := _each_left_out(best))).max() > 0:
                    best = sets[found.argmax()]
                return [answers[at].flip for at in best]
            shortlist = shortlist or order[:_SHORTLIST].tolist()
            grown = (
                tuple(sorted((*sets[kept], more)))
                for kept in order[:_BEAM]
                for more in shortlist
                if all(answers[at].flip.name != answers[more].flip.name for at in sets[kept])
            )
            sets = list(dict.fromkeys(grown))
        return []

    def _answers(self, probs: Floats) -> list[_Answer]:
        flips = []
        for name, belief, at in zip(self._model.concepts, probs, self._model.question_of, strict=True):
            question = self._model.questions[at]
            if belief < 1 - _NO_NEWS:
                value = name.removeprefix(question.name + SEPARATOR)
                flips.append(
                    Flip(name=question.name, value=value)
                    if question.exclusive
                    else Flip(name=name, value=True)
                )
            if belief > _NO_NEWS and not question.exclusive:
                flips.append(Flip(name=name, value=False))
        return [_Answer(flip, parse_overrides({flip.name: flip.value}, self._model)) for flip in flips]

    def _lead(self, outputs: Outputs, target: int) -> Floats:
        """`[B]`: how far `target` is ahead, both as the answers are weighed and at their word."""
        logits = np.array([outputs.class_logits, outputs.completed().class_logits_if_trusted]) + self._offsets
        lead: Floats = (logits[..., target] - np.delete(logits, target, axis=-1).max(-1)).min(0)
        return lead


def _each_left_out(chosen: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [chosen[:at] + chosen[at + 1 :] for at in range(len(chosen))]


def _largest_first(values: NDArray[np.number]) -> list[int]:
    return list(np.argsort(-np.abs(values), kind="stable"))
