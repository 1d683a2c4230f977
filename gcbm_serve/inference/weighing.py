"""Answers as evidence: Bayes' rule over the class, and over how the person errs.

Each equation is written once, in NumPy. Training runs it as it stands, and export traces it into the ONNX
graphs, so it has no branch on a value. The sizes are B images, C classes, P profiles of each (M in all),
K concepts, Q questions and R reviewers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Array, Outputs
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.records.trust import Weighing

Pass = Callable[[Array, Array | None], Outputs]
"""The head on the images' states. It takes overrides, and the classes whose contributions are wanted."""

_TINY = 1e-30
_STRAY = 0.1  # The share of wrong answers that are blurred, so that none is unheard of.


class Testimony(NamedTuple):
    """What the answers say by themselves."""

    ratios: Array
    """`[B, R, M, Q]`: how much likelier an answer is from this profile than from any image."""
    usual: Array
    """`[B, Q]`: the log-likelihood of the answer for any image."""


class Verdict(NamedTuple):
    class_logits: Array
    """`[B, C]`"""
    explained: Array
    """`[B]`: the winner, unless another class is wanted."""
    logit: Array
    """`[B]`: its own."""
    reviewers: Array
    """`[B, R]`: how likely it is that the person answers in each way."""
    trust: Array
    """`[B]`"""
    pulls: Array
    """`[B, K]`: each answer's share of the winning logit."""
    expected: Array
    """`[B, K]`: the concepts by Bayes' rule alone."""
    believed: Array
    """`[B, K]`: each answered concept, between the answer and what was expected."""


class Weigher:
    def __init__(
        self, schema: ConceptSchema, weighing: Weighing, temperature: float, dense: bool = False
    ) -> None:
        """A `dense` one works on every concept, answered or not, so that no shape depends on a value."""
        self.weighing, self.temperature, self._dense = weighing, temperature, dense
        self.members = _floats(np.eye(len(schema.questions))[schema.question_of])  # [K, Q]
        self.exclusive = np.array([question.exclusive for question in schema.questions])
        self.shares = _floats(weighing.shares.unpack())
        self.odds = _floats(np.exp(weighing.difficulty.unpack()))
        profiles = 1 / (1 + np.exp(-weighing.profiles.unpack().reshape(self.shares.size, -1)))
        totals = np.where(self.exclusive, profiles @ self.members, 1)[:, schema.question_of]
        self.profiles = _floats(profiles / totals)  # [M, K]
        self.average = self.shares.ravel() @ self.profiles
        weighted = self.shares[..., None] * self.profiles.reshape(*self.shares.shape, -1)
        self.class_profiles = weighted.sum(1) / self.shares.sum(1, keepdims=True)  # [C, K]
        prior, self._errors, blur, self._habit, self._misread, self._reliability = _floats(
            [(r.share, r.error, r.blur, r.habit, r.misread, r.reliability) for r in weighing.reviewers]
        ).T
        self._log_prior = np.log(prior)
        blurs = np.unique(np.append(blur, np.float32(0)))
        self._view_of = np.searchsorted(blurs, blur)
        self._views = np.stack([(1 - blur) * self.profiles + blur * self.average for blur in blurs])
        mix = np.where(blurs > 0, _STRAY, 1)
        self._any_image = _floats(np.outer(mix / mix.sum(), self.shares).reshape(1, -1))

    def __call__(
        self, head: Pass, trusted: Outputs, override: Array, trust: Array, wanted: Array = None
    ) -> Outputs:
        """The outputs under `trust` `[B]`, beside those of the pass that took `override` at its word.

        `wanted` is for `class_to_explain`.
        """
        nothing = 0 * override + LEAVE_ALONE
        given, verdict = override >= 0, self.judge(head(nothing, None), override, trust, wanted)
        # The class comes from the image's own concepts and the answers. The graph spreads what is believed.
        contributions = head(nothing, verdict.explained).contributions + verdict.pulls
        spread = head(np.where(given, verdict.believed, override), None).concept_probs
        settled = given | ((self._asked(override) * _floats(self.exclusive)) @ self.members.T > 0)
        weighed = (trust < 1) & (override.max(1) >= 0)
        rows = weighed[:, None]
        return Outputs(
            class_logits=np.where(rows, verdict.class_logits, trusted.class_logits),
            concept_probs=np.where(rows & ~settled, spread, trusted.concept_probs),
            contributions=np.where(rows, contributions, trusted.contributions),
            bias=np.where(weighed, verdict.logit - contributions.sum(1), trusted.bias),
            state=trusted.state,
            trust_used=verdict.trust,
            answer_doubt=np.where(rows & given, np.abs(verdict.believed - override), 0 * nothing),
            class_logits_if_trusted=trusted.class_logits,
        )

    def judge(self, plain: Outputs, override: Array, trust: Array, wanted: Array = None) -> Verdict:
        """`plain` is the pass without overrides. A `trust` below 0 is judged from the answers."""
        auto, classes = (trust < 0)[:, None], len(self.shares)
        evidence = self.evidence(override)
        errors = self.error_rates(np.where(auto, self._errors, 1 - trust[:, None]))[:, :, None, :]
        answers = np.log((1 - errors) * evidence.ratios + errors + _TINY)  # [B, R, M, Q]
        fit, profiles = self.fit(answers)

        image = _log_softmax(plain.class_logits / self.temperature)
        count = self._asked(override).sum(1, keepdims=True)
        # It takes a description, and not a stray answer, to show that a sure model has misread an image.
        misread = self._misread * count / (len(self.odds) * classes)  # [B, R], for each class
        careful = _floats(np.arange(len(self._errors)) == 0)
        reviewers: Array = np.where(auto, self._which_reviewer(image, misread, fit, override), careful)
        # n answers whose errors go together are worth n / (1 + habit (n - 1)) that don't.
        worth = (reviewers / (1 + self._habit * np.maximum(count - 1, 0)))[:, :, None]
        support = (worth * fit).sum(1)  # [B, C]

        # Only a class that the answers favour gets the benefit of the doubt, so agreeing costs no confidence.
        behind = np.minimum((np.exp(image) * support).sum(1, keepdims=True) - support, 0)
        benefit = (reviewers * misread).sum(1, keepdims=True) * np.where(auto, 1, trust[:, None])
        prior = np.maximum(image, np.log(benefit * (1 - np.exp(behind)) + _TINY))
        logits = plain.class_logits + self.temperature * (prior - image + support)

        explained = class_to_explain(logits, wanted)
        won = (explained[:, None] == np.arange(classes)).astype(np.float32)
        size = len(self._errors) * self.shares.size
        winning = ((worth * won[:, None, :])[..., None] * profiles).reshape(-1, 1, size)
        pulls = (winning @ answers.reshape(-1, size, len(self.odds))).sum(1)
        used = np.where(trust < 0, (reviewers * self._reliability).sum(1), trust)
        posterior = np.exp(_log_softmax(prior + support))
        looks = (posterior[..., None] * (reviewers[..., None, None] * profiles).sum(1)).reshape(
            -1, self.shares.size
        )
        # The image's own reading of a concept counts as far as the class is still the image's.
        kept = np.minimum(posterior, np.exp(image)).sum(1, keepdims=True)
        expected = kept * plain.concept_probs + (1 - kept) * (looks @ self.profiles)
        expected = np.minimum(np.maximum(expected, 0), 1)  # Rounding can take `kept` past 1.
        believed = self._believed(override, expected, evidence, used)
        shares = self.temperature * self._shared(pulls, override)
        return Verdict(logits, explained, (won * logits).sum(1), reviewers, used, shares, expected, believed)

    def evidence(self, override: Array) -> Testimony:
        questions, views = len(self.odds), len(self._views)
        seen = self._log_likelihood(override, self._views.reshape(1, -1, len(self.members)))
        most = seen.max(1, keepdims=True)
        likelihood = np.exp(seen - most)
        usual = self._any_image @ likelihood
        ratios = (likelihood / usual).reshape(-1, views, self.shares.size, questions)
        return Testimony(np.take(ratios, self._view_of, axis=1), (np.log(usual) + most).sum(1))

    def error_rates(self, overall: Array) -> Array:
        """`[...]` to `[..., Q]`: higher for a hard question, and lower for an easy one."""
        wrong = overall[..., None] * self.odds
        return wrong / (wrong + (1 - overall[..., None]))

    def fit(self, answers: Array) -> tuple[Array, Array]:
        """How well the answers fit each class `[B, R, C]`, and its likeliest profiles `[B, R, C, P]`."""
        within = np.log(self.shares / self.shares.sum(1, keepdims=True))
        joint = answers.sum(-1).reshape(-1, len(self._errors), *self.shares.shape) + within
        fit = _log_sum_exp(joint)
        return fit.sum(-1), np.exp(joint - fit)

    def _log_likelihood(self, override: Array, probs: Array) -> Array:
        """`[B, N, Q]`: of each question's answer, if the concepts have `probs` `[1 or B, N, K]`.

        An answer of 0.8 is 4 to 1 for "present", so that one of 0.5 says nothing.
        """

        def any_of() -> Array:
            # Few concepts are answered, and only those cost work. The first keeps arrays from being empty.
            used = (override.max(0) >= 0) | (np.arange(len(self.members)) == 0)

            def answered(array: Array, axis: int) -> Array:
                return array if self._dense else np.compress(used, array, axis=axis)

            said = answered(override, 1)[:, None, :]
            slope, base = np.where(said >= 0, 2 * said - 1, 0), np.where(said >= 0, 1 - said, 1)
            return np.log(base + slope * answered(probs, 2) + _TINY) @ answered(self.members, 0)

        def one_of() -> Array:
            left = np.maximum(1 - np.maximum(override, 0) @ self.members, 0) @ self.members.T
            said = np.where(override >= 0, override, left)[:, None, :]
            return np.log((said * probs) @ self.members + _TINY)

        if self.exclusive.all():
            return one_of()
        return np.where(self.exclusive, one_of(), any_of()) if self.exclusive.any() else any_of()

    def _which_reviewer(self, image: Array, misread: Array, fit: Array, override: Array) -> Array:
        """`[B, R]`. Hedged answers fit anything, so they count against the careful ways of answering."""
        prior = np.log(np.exp(image)[:, None, :] + misread[:, :, None] + _TINY)
        hedging = np.maximum(4 * override * (1 - override), 0).sum(1, keepdims=True) * _floats(
            self._habit == 0
        )
        return np.exp(_log_softmax(self._log_prior + _log_sum_exp(prior + fit).sum(-1) - hedging))

    def _believed(self, override: Array, expected: Array, evidence: Testimony, trust: Array) -> Array:
        surprise = self._log_likelihood(override, expected[:, None, :]).sum(1) - evidence.usual
        errors = self.error_rates(1 - trust)
        sound = (1 - errors) * np.exp(np.minimum(surprise, 30))
        belief = (sound / (sound + errors + _TINY)) @ self.members.T
        return belief * override + (1 - belief) * expected

    def _shared(self, pulls: Array, override: Array) -> Array:
        """`[B, Q]` to `[B, K]`: a question's pull goes to the concepts said to be present, or else to all."""
        claims = np.where(override >= 0, override + 1e-6, 0)
        return claims * ((pulls / (claims @ self.members + _TINY)) @ self.members.T)

    def _asked(self, override: Array) -> Array:
        return np.minimum((override >= 0).astype(np.float32) @ self.members, 1)


def class_to_explain(logits: Array, wanted: Array | None) -> Array:
    """`[B]`: the class that is `wanted`, or the winner where that is below 0."""
    winners = logits.argmax(1)
    return winners if wanted is None else np.where(wanted >= 0, wanted.astype(np.int64), winners)


def _floats(values: Any) -> Array:
    return np.asarray(values, np.float32)


def _log_sum_exp(values: Array) -> Array:
    most = values.max(-1, keepdims=True)
    return most + np.log(np.exp(values - most).sum(-1, keepdims=True))


def _log_softmax(values: Array) -> Array:
    return values - _log_sum_exp(values)
