"""The decision rule, for every family and every trust. For a class y, with a question's values v:

    score(y) = log p(y) + remainder(y) + the sum over the questions of their terms
    term(y)  = log of the sum over v of p(v | y) image(v) answer(v)

The remainder is whatever the head's logit holds besides, so without answers the score is that logit. An
answer a with the error rate e is answer(v) = (1 - e) [v = a] / p(a) + e. At e = 0 it replaces the image's
reading, and at e = 1 it changes nothing. `AUTO` sums over R manners, each with its own rate.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gcbm_serve.bundle.manifest import ModelDescription, edge_weights
from gcbm_serve.decision.expert_rules import ExpertRules, Force
from gcbm_serve.decision.fitting import Read, completed
from gcbm_serve.decision.terms import TINY, Evidence, Terms, floats, log_sum_exp
from gcbm_serve.records.contract import Array, Floats, Outputs
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.records.trust import MANNERS, TrackRecord, Trust, trust_input

_ERRORS, _HABITS = floats([(manner.error, manner.habit) for manner in MANNERS]).T
_MOST_LIFT = 60  # Its exponential fits a float32.
_NEVER_SURE = 1e-3
_MISREAD = 0.01  # The chance, once all is answered, that the model has misread the whole image, however sure.
_IS_CAREFUL = floats(np.arange(len(MANNERS)) == 0)[:, None]
_VALUES_AT_ONCE = 1 << 19  # Rows x classes x concepts. Each takes under 100 bytes on the way.


class Speaker(NamedTuple):
    """Whose answers they are, and how far they are trusted."""

    errors: Array
    """`[B, R, Q]`"""
    habits: Array
    """`[B, R]`"""
    log_shares: Array
    """`[R]`"""
    trust: Array
    """`[B]`: below 0 for `AUTO`."""


class Hearing(NamedTuple):
    """A set of answers, set against the image."""

    speaker: Speaker
    reading: Evidence
    """The image's."""
    asked: Array
    """`[B, Q]`: 1 where a question has an answer."""
    said: Array
    """`[B, C, U]`: log p(a | y)."""
    seen: Array
    """`[B, C, U]`: log p(a | y, image), with what the edges pass on to the class."""
    surprise: Array
    """`[B, K]`: each answer less the image's reading."""
    lifts: Array
    """`[B, C, Q]`: what each answer, at its word, adds to each class's score."""
    gains: Array
    """`[B, R, C, Q]`: the same in each manner."""
    own_gains: Array
    """`[B, C, Q]`: the same in the careful manner, if there were no image."""
    belief: Array
    """`[B, R, C]`: how likely each manner and class are together."""
    logits: Array
    """`[B, C]`"""
    override: Array
    force: Force | None
    """Of an expert's rules, if there are any."""


class Rule:
    """`of_image` and `of_answers` are what export traces. No call changes it, so threads can share it."""

    def __init__(self, model: ModelDescription, read: Read | None) -> None:
        """Without a way to `read` states, the model's weighing must be whole, and it can only be applied."""
        self.model, self._read, weighing = model, read, completed(model, read) if read else model.weighing
        self.weighing, self.terms = weighing, Terms.of(model, weighing)
        self.expert = ExpertRules(model, self.terms)
        self._is_fallible = floats([not question.fact for question in model.questions])
        edges = np.zeros((len(model.concepts),) * 2, np.float32)
        for (source, target), weight in edge_weights(model.edges).items():
            edges[model.index[source], model.index[target]] = weighing.to_concepts * weight
        ignored, profiles = self.terms.ignored, self.terms.profiles
        edges[ignored.all(0)] = 0
        self._edges = edges if edges.any() else None
        typical = ~ignored * (profiles - weighing.class_shares(len(model.classes)) @ profiles)
        to_class = ~ignored * (weighing.to_class * typical @ edges.T)
        self.edges_to_class = floats(to_class) if to_class.any() else None
        """`[C, K]`: what a concept's surprise adds to each class, by way of the other concepts."""

    def read(self, states: Floats) -> Outputs:
        """What the images alone say. An embedding model's head holds thousands of values for each row."""
        assert self._read is not None
        return Outputs.joined(self._read(states[at : at + 256]) for at in range(0, len(states), 256))

    def __call__(
        self, states: Floats, override: Floats | None = None, trust: Trust = 1, by: TrackRecord | None = None
    ) -> Outputs:
        """The head and then the rule."""
        return self.apply(self.read(states), override, trust, by)

    def apply(
        self, plain: Outputs, override: Floats | None = None, trust: Trust = 1, by: TrackRecord | None = None
    ) -> Outputs:
        """From what the images alone say, under an `override` `[1 or B, K]` that was given `by` someone."""
        rows, by = len(plain.state), by or self.model.track_record(None)
        override = np.broadcast_to(
            floats(LEAVE_ALONE if override is None else override), plain.concept_probs.shape
        )
        levels, answered = trust_input(trust, rows), np.flatnonzero(override.max(1) >= 0)
        step = max(1, _VALUES_AT_ONCE // self.terms.table.size)
        if len(answered) == rows <= step:
            outputs = self.of_answers(plain, override, levels, by)
        else:
            outputs = self.of_image(plain, levels, by)
            outputs = outputs.take(np.arange(rows)) if len(answered) else outputs
            for some in (answered[at : at + step] for at in range(0, len(answered), step)):
                outputs.put(some, self.of_answers(plain.take(some), override[some], levels[some], by))
        return replace(outputs, concept_maps=plain.concept_maps, blank=plain.blank)

    def of_image(self, plain: Outputs, trust: Array, by: TrackRecord, wanted: Array = None) -> Outputs:
        """Without answers. The pulls are the label's, or those of the classes `wanted` `[B]` from 0 up."""
        logits, probs = plain.class_logits, plain.concept_probs
        labels = self.model.decide(logits)
        explained = self._one_hot(labels, wanted)
        pulls = self.image_pulls(self.terms.reading(probs), explained)
        if self.expert:
            pulls = pulls + self.expert.pulls(self.expert.force(probs), explained)
        return Outputs(
            class_logits=logits,
            concept_probs=probs,
            state=plain.state,
            contributions=pulls,
            bias=(explained * logits).sum(1) - pulls.sum(1),
            trust_used=np.where(trust < 0, by.reliability, trust),
            answer_doubt=0 * probs,
            class_logits_if_trusted=logits,
            labels=labels,
            labels_if_trusted=labels,
        )

    def of_answers(
        self, plain: Outputs, override: Array, trust: Array, by: TrackRecord, wanted: Array = None
    ) -> Outputs:
        """A row without answers gets what `of_image` gives."""
        heard = self.hear(plain, override, self.speaker(trust, by))
        answered = override.max(1, keepdims=True) >= 0
        logits = np.where(answered, heard.logits, plain.class_logits)
        labels = self.model.decide(logits)
        explained = self._one_hot(labels, wanted)
        pulls = self.pulls(override, heard, explained)
        doubt = self.doubt(heard)
        inferred = self._inferred(plain, heard, (1 - doubt) * heard.surprise)
        if self.terms.is_fact.any():
            inferred = np.where(self.terms.is_fact, plain.concept_probs, inferred)
        at_word = self.at_word(plain, heard)
        return Outputs(
            class_logits=logits,
            concept_probs=np.where(answered, self.terms.pinned(inferred, override), plain.concept_probs),
            state=plain.state,
            contributions=pulls,
            bias=(explained * logits).sum(1) - pulls.sum(1),
            trust_used=np.where(trust < 0, (heard.belief.sum(2) * (1 - _ERRORS)).sum(1), trust),
            answer_doubt=np.where(override >= 0, doubt * np.abs(override - inferred), 0),
            class_logits_if_trusted=at_word,
            labels=labels,
            labels_if_trusted=self.model.decide(at_word),
        )

    def speaker(self, trust: Array, by: TrackRecord) -> Speaker:
        auto = (trust < 0)[:, None]
        errors = np.where(auto, _ERRORS, 1 - trust[:, None])[..., None] * self._is_fallible
        wrong = errors * floats([by.odds.get(question.name, 1) for question in self.model.questions])
        log_shares = floats(np.log(by.shares) - np.log(sum(by.shares)))
        return Speaker(wrong / (wrong + (1 - errors)), np.where(auto, _HABITS, 0), log_shares, trust)

    def hear(self, plain: Outputs, override: Array, speaker: Speaker) -> Hearing:
        terms, probs = self.terms, plain.concept_probs
        reading, answer = terms.reading(probs), terms.answer(override)
        touched = np.minimum(terms.per_variable((override >= 0).astype(np.float32)), 1)
        asked = np.minimum(terms.per_question(touched), 1)
        surprise = (terms.pinned(probs, override) - probs) * np.take(touched, terms.variable_of, axis=1)
        said = terms.log_fit(answer) * touched[:, None, :]
        seen = (terms.log_fit(reading.times(answer)) - terms.log_fit(reading)) * touched[:, None, :]
        if self.edges_to_class is not None:
            seen = seen + terms.per_variable(surprise[:, None, :] * self.edges_to_class)
        whole = terms.per_question(said)
        usual = self.usual(whole)
        lifts = terms.per_question(seen) - usual
        gains = gain(lifts[:, None, :, :], speaker.errors[:, :, None, :]) * asked[:, None, None, :]
        own_gains = gain(whole - usual, np.take(speaker.errors, [0], axis=1)) * asked[:, None, :]
        joint = self.joint(plain.class_logits, gains.sum(-1), own_gains.sum(-1), self.count(asked), speaker)
        scores = log_sum_exp(joint, 1)
        belief = np.exp(joint - log_sum_exp(scores, 2))
        logits, force = self.ruled(self.model.temperature * scores.sum(1), probs, override, speaker)
        heard = speaker, reading, asked, said, seen, surprise, lifts, gains, own_gains, belief
        return Hearing(*heard, logits, override, force)

    def ruled(
        self, logits: Array, probs: Array, override: Array, speaker: Speaker | None = None
    ) -> tuple[Array, Force | None]:
        """With what answers do through an expert's rules. Without a `speaker`, at their word."""
        if not self.expert:
            return logits, None
        errors = 0 * probs
        if speaker:
            expected = (np.exp(speaker.log_shares)[:, None] * speaker.errors).sum(1)
            errors = np.take(expected, self.terms.question_of, axis=1)
        return self.expert.answered(logits, probs, override, errors)

    def doubt(self, heard: Hearing) -> Array:
        """`[B, K]`: the chance that it is the error rate that accounts for an answer."""
        wrong = heard.speaker.errors[:, :, None, :] * np.exp(0 - heard.gains)
        return np.take((heard.belief[..., None] * wrong).sum(1).sum(1), self.terms.question_of, axis=1)

    def implied(self, heard: Hearing) -> Array:
        """`[B, C]`, in logits: what the answers add by way of the edges, as far as they are believed."""
        if self.edges_to_class is None:
            return np.zeros_like(heard.logits)
        return floats(
            self.model.temperature * ((1 - self.doubt(heard)) * heard.surprise) @ self.edges_to_class.T
        )

    def at_word(self, plain: Outputs, heard: Hearing) -> Array:
        """The logits at a trust of 1."""
        gains = gain(heard.lifts, 0) * heard.asked[:, None, :]
        logits = plain.class_logits + self.model.temperature * gains.sum(-1)
        return self.ruled(logits, plain.concept_probs, heard.override)[0]

    def count(self, asked: Array) -> Array:
        """`[B, 1]`: the answers that may be wrong, which a fact is not."""
        return (asked * self._is_fallible).sum(1, keepdims=True)

    def usual(self, said: Array) -> Array:
        """From log p(a | y) `[B, C, Q]` to log p(a) `[B, 1, Q]`."""
        return log_sum_exp(said + np.log(self.terms.shares)[:, None], 1)

    def joint(self, logits: Array, gains: Array, own_gains: Array, count: Array, speaker: Speaker) -> Array:
        """`[B, R, C]`: the score of each manner and class, from the summed gains of `count` answers.

        Many answers that contradict the image are no sign of carelessness if they describe one class. A model
        that misreads one concept of an image often misreads all, so those make the careful manner likelier.
        """
        image, shares = logits[:, None, :] / self.model.temperature, speaker.log_shares[:, None]
        scores = image + _worth(count, speaker)[..., None] * gains
        answered = np.square(np.square(count / len(self.model.questions)))
        chance = _IS_CAREFUL * np.where(speaker.trust[:, None] < 0, _MISREAD * answered, 0)[..., None]
        coherence = log_sum_exp(own_gains + np.log(self.terms.shares), 1)[..., None]
        surplus = np.log(chance + TINY) + coherence + log_sum_exp(image, 2) - log_sum_exp(scores, 2)
        softplus = np.maximum(surplus, 0) + np.log(1 + np.exp(0 - np.abs(surplus)))
        return shares + scores + np.where(chance > 0, softplus, 0)

    def image_pulls(self, reading: Evidence, explained: Array) -> Array:
        """`[B, K]`, in logits, for the classes `explained` `[B, C]`.

        A group's term is shared by how typical each value is of the class, and how much more than usual it
        was seen. So raising a value always moves its pull the way that it moves the class.
        """
        terms, table = self.terms, explained @ self.terms.table
        own = np.take(terms.log_fit(reading, table[:, None, :]).sum(1), terms.variable_of, axis=1)
        parts = (table - terms.average) * (reading.present - 1)  # Their sum is exp(own) - 1.
        is_small = np.abs(own) < 1e-3
        scale = np.where(is_small, 1 - own / 2, own / np.where(is_small, 1, np.exp(own) - 1))
        return self.model.temperature * np.where(terms.alone > 0, own, scale * parts)

    def pulls(self, override: Array, heard: Hearing, explained: Array) -> Array:
        """The same, in which an answered concept has its answer's pull alone, and none of the image's."""
        terms, given, speaker = self.terms, override >= 0, heard.speaker
        said = terms.per_question(heard.said)
        lifts = explained[:, None, :] @ (said - self.usual(said))
        manners = heard.belief.sum(2) * _worth(self.count(heard.asked), speaker)
        own = self.model.temperature * (manners[..., None] * gain(lifts, speaker.errors)).sum(1)
        # A question's pull goes to the concepts that were said to be present, or else to all that were set.
        claims = np.where(given, override + 1e-6, 0)
        each = own / (terms.per_question(terms.per_variable(claims)) + 1e-12)
        touched = terms.of_variable(given.astype(np.float32)) > 0
        answers = claims * np.take(each, terms.question_of, axis=1)
        pulls = np.where(touched, answers, self.image_pulls(heard.reading, explained))
        return pulls + self.expert.pulls(heard.force, explained) if heard.force else pulls

    def remainder(self, plain: Outputs, labels: Array, others: Array) -> Floats:
        """`[B]`: the part of the image's lead for `labels` over `others` that no concept accounts for."""
        terms, pair = self.terms, np.stack([labels, others], axis=1)
        explained = terms.log_fit(terms.reading(plain.concept_probs), terms.table[pair]).sum(-1)
        ruled = self.expert.shift(self.expert.force(plain.concept_probs)) if self.expert else 0
        logits = (plain.class_logits - ruled)[np.arange(len(pair))[:, None], pair]
        rest = logits - self.model.temperature * (np.log(terms.shares[pair]) + explained)
        remainder: Floats = rest[:, 0] - rest[:, 1]
        return remainder

    def _inferred(self, plain: Outputs, heard: Hearing, surprise: Array) -> Array:
        """`[B, K]`: the graph. The class is a node, which passes on its change as the answers do."""
        terms, image = self.terms, plain.class_logits / self.model.temperature
        gained = np.maximum(heard.belief.sum(1) - np.exp(image - log_sum_exp(image, 1)), 0)
        # The belief that went to other classes takes their concepts, as the image shows them. The rest stays.
        share, typical = gained.sum(1, keepdims=True), gained @ terms.profiles
        reading = heard.reading
        present, absent = typical * reading.present, np.maximum(share - typical, 0) * reading.absent
        theirs = present / (terms.of_variable(present + absent) + TINY)
        probs = (1 - share) * plain.concept_probs + share * theirs
        if self._edges is None:
            return np.minimum(np.maximum(probs, 0), 1)
        moved = 1 / (1 + np.exp(np.minimum(0 - _log_odds(probs) - surprise @ self._edges, _MOST_LIFT)))
        return np.minimum(np.maximum((moved - _NEVER_SURE) / (1 - 2 * _NEVER_SURE), 0), 1)

    def _one_hot(self, labels: Array, wanted: Array = None) -> Array:
        chosen = labels if wanted is None else np.where(wanted >= 0, wanted.astype(np.int64), labels)
        return (chosen[:, None] == np.arange(len(self.model.classes))).astype(np.float32)


def gain(lifts: Array, errors: Array) -> Array:
    """What an answer adds to a score at these error rates. At a rate of 0, that is its lift."""
    return np.log((1 - errors) * np.exp(np.minimum(lifts, _MOST_LIFT)) + errors + TINY)


def _worth(count: Array, speaker: Speaker) -> Array:
    """`[B, R]`. n answers whose errors go together are worth n / (1 + habit (n - 1)) that don't."""
    return 1 / (1 + speaker.habits * np.maximum(count - 1, 0))


def _log_odds(probs: Array) -> Array:
    probs = _NEVER_SURE + (1 - 2 * _NEVER_SURE) * probs
    return np.log(probs / (1 - probs))
