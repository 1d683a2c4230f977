"""What one more answer would do to one image, for all possible answers at once.

An answer changes its own question's term and no other, so this takes no pass of the rule for each.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.decision.rule import Rule, Speaker, gain
from gcbm_serve.decision.terms import TINY, log_sum_exp
from gcbm_serve.records.contract import Array, Floats, Outputs


class Answers(NamedTuple):
    """N sure answers, each of which sets one variable."""

    concept: NDArray[np.intp]
    present: NDArray[np.bool_]

    @classmethod
    def every(cls, rule: Rule) -> "Answers":
        """Each concept as present, and then as absent each that is in no exclusive group."""
        count, alone = len(rule.terms.alone), np.flatnonzero(rule.terms.alone)
        return cls(np.concatenate([np.arange(count), alone]), np.arange(count + len(alone)) < count)

    def take(self, rows: Array) -> "Answers":
        return Answers(self.concept[rows], self.present[rows])

    def chances(self, rule: Rule) -> Array:
        """`[N, C]`: p(a | y)."""
        table = rule.terms.table.T[self.concept]
        return np.where(self.present[:, None], table, 1 - table)

    def over(self, override: Floats, rule: Rule) -> Floats:
        """`override` `[K]`, with these answers in the place of any others to their variables."""
        variable_of, override = rule.terms.variable_of, override.copy()
        override[np.isin(variable_of, variable_of[self.concept])] = 0
        override[self.concept] = self.present
        return override


class Outcomes(NamedTuple):
    logits: Floats
    """`[N, C]`"""
    logits_if_trusted: Floats
    chances: Floats
    """`[N]`: how likely it is that each answer is the true one."""


class Outlook:
    def __init__(self, rule: Rule, plain: Outputs, override: Floats, speaker: Speaker) -> None:
        """`plain` has one row, and `override` `[K]` is what has been answered so far."""
        self.rule, self.plain, self.override = rule, plain, override
        self.heard = rule.hear(plain, override[None], speaker)

    def after(self, answers: Answers, together: Floats | None = None) -> Outcomes:
        """Each of the `answers` alone, or those to one question that a row of `together` `[M, N]` picks."""
        rule, terms, heard = self.rule, self.rule.terms, self.heard
        question, variable = terms.question_of[answers.concept], terms.variable_of[answers.concept]
        said, seen, chances = self._by_itself(answers)
        said, seen = said - heard.said[0].T[variable], seen - heard.seen[0].T[variable]
        if together is not None:
            said, seen, question = together @ said, together @ seen, question[together.argmax(1)]
            chances = np.exp(together @ np.log(chances + TINY))
        said += terms.per_question(heard.said[0]).T[question]
        usual = rule.usual(said[..., None])[:, 0]
        lifts = seen + terms.per_question(heard.seen[0]).T[question] - usual

        (gains,), (asked,), (errors,) = heard.gains, heard.asked, heard.speaker.errors
        at_word = gain(heard.lifts[0], 0)
        others = gains.sum(-1) - gains.transpose(2, 0, 1)[question]
        gains = others + gain(lifts[:, None], errors.T[question][..., None])
        count = rule.count(np.maximum(asked, np.eye(len(asked), dtype=np.float32)[question]))
        (own,) = heard.own_gains
        own = own.sum(-1) - own.T[question] + gain(said - usual, errors[0, question, None])
        scores = log_sum_exp(rule.joint(self.plain.class_logits, gains, own, count, heard.speaker), 1)[:, 0]
        trusted, temperature = at_word.sum(-1) - at_word.T[question] + gain(lifts, 0), rule.model.temperature
        weighed, trusted = temperature * scores, self.plain.class_logits + temperature * trusted
        if rule.expert:
            given = self.plain.concept_probs, self._overrides(answers, together)
            weighed, trusted = rule.ruled(weighed, *given, heard.speaker)[0], rule.ruled(trusted, *given)[0]
        return Outcomes(weighed, trusted, chances)

    def _overrides(self, answers: Answers, together: Floats | None) -> Floats:
        rows = np.arange(len(answers.concept))[:, None] if together is None else together > 0
        each = [answers.take(some).over(self.override, self.rule) for some in rows]
        return np.array(each, np.float32).reshape(len(rows), len(self.override))

    def _by_itself(self, answers: Answers) -> tuple[Floats, Floats, Floats]:
        """The `said` and `seen` of a `Hearing`, each `[N, C]`, and the answers' chances."""
        terms, probs, (concept, present) = self.rule.terms, self.plain.concept_probs, answers
        reading, variable = self.heard.reading, terms.variable_of[concept]
        said = np.log(answers.chances(self.rule) + TINY)
        read = np.where(present, reading.present[0, concept], reading.absent[0, concept])
        seen = said + np.log(read)[:, None] - terms.log_fit(reading)[0].T[variable]
        chances = np.exp(seen) @ self.heard.belief[0].sum(0)
        if (edges := self.rule.edges_to_class) is not None:
            seen += present[:, None] * edges.T[concept] - terms.per_variable(probs * edges).T[variable]
        return said, seen, chances
