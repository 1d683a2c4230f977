"""The parts of a `Weighing` that follow from the head alone, and so need no label."""

from collections.abc import Callable

import numpy as np

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.decision.terms import Terms
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Array, Floats, Outputs, rank_classes
from gcbm_serve.records.packed import Packed
from gcbm_serve.records.weighing import Weighing

Read = Callable[[Floats], Outputs]
"""From states `[B, S]` to what the image alone says: the class logits and the concepts' probabilities."""

_WEIGHTS = 2 ** np.arange(-6, 2.1, 0.5)
_MOST_IMAGES, _RIVALS, _ROUNDS = 600, 2, 4
_TOGETHER = 0.05  # Questions that say the same can trade their weights freely. This keeps them near the mean.
_PROBES_EACH = 4


def fit_weights(model: ModelDescription, answers: Outputs) -> Packed:
    """The weights under which the questions' terms leave the least of each class's lead unexplained."""
    weighing, answers = model.weighing, answers.take(slice(_MOST_IMAGES))
    assert weighing.profiles is not None
    log_odds, shares = weighing.profiles.unpack(), weighing.class_shares(len(model.classes))
    # Counted profiles say all that a finding can. Those from a head are on its scale, whatever that is.
    is_counted = weighing.shares is not None
    grid = _WEIGHTS[_WEIGHTS <= 1] if is_counted else _WEIGHTS
    top = rank_classes(answers.class_logits)[:, : 1 + _RIVALS]

    def leads(scores: Array) -> Array:
        return (scores[:, :1] - scores[:, 1:]).reshape(-1, *scores.shape[2:])

    def explained(weight: float) -> Array:
        terms = Terms(model, log_odds, shares, np.full(len(model.questions), weight))
        reading = terms.reading(answers.concept_probs)
        return leads(terms.per_question(terms.log_fit(reading, terms.table[top])))

    wanted = leads(np.take_along_axis(answers.class_logits / model.temperature - np.log(shares), top, 1))
    options = np.stack([explained(weight) for weight in grid])  # [weights, leads, Q]
    errors = np.square(wanted - options.sum(2)).mean(1)
    common = errors.argmin()
    cost = _TOGETHER * errors[common] * np.square(np.log(grid / grid[common]))
    chosen, rest = np.full(len(model.questions), common), wanted - options[common].sum(1)
    for question in [*range(len(chosen))] * (_ROUNDS if is_counted else 0):
        own = options[..., question]
        rest = rest + own[chosen[question]]
        chosen[question] = (np.square(rest - own).mean(1) + cost).argmin()
        rest = rest - own[chosen[question]]
    return Packed.of(grid[chosen])


def completed(model: ModelDescription, read: Read) -> Weighing:
    """Its weighing. What no image has fitted comes from the head's answers for random states."""
    weighing = model.weighing
    if weighing.profiles and weighing.weights:
        return weighing
    count = max(_MOST_IMAGES, _PROBES_EACH * len(model.concepts))
    states = np.random.default_rng(0).standard_normal((count, model.state_size), np.float32)
    answers = Outputs.joined(map(read, np.array_split(states, count // 100)))
    if weighing.profiles is None:
        weighing = weighing.model_copy(update={"profiles": _profiles_of_head(model, answers)})
    weights = fit_weights(model.model_copy(update={"weighing": weighing}), answers)
    return weighing.model_copy(update={"weights": weights})


def _profiles_of_head(model: ModelDescription, answers: Outputs) -> Packed:
    """By ridge regression of the logits on the concepts."""
    probs = answers.concept_probs - answers.concept_probs.mean(0, np.float64)
    logits = answers.class_logits - answers.class_logits.mean(1, keepdims=True)
    penalty = 1e-4 * len(probs) * np.eye(len(model.concepts))
    return profiles_of_slopes(np.linalg.solve(probs.T @ probs + penalty, probs.T @ logits).T, model)


def profiles_of_slopes(slopes: Array, schema: ConceptSchema) -> Packed:
    """A concept's log-odds in a class `[C, K]` are how far its presence raises that class's logit."""
    slopes = slopes.clip(-7, 7)
    for positions in schema.exclusive_positions:
        odds = np.exp(slopes[:, positions])
        slopes[:, positions] = np.log(odds / (odds.sum(1, keepdims=True) - odds + 1e-9))
    return Packed.of(slopes)
