"""A concept that starts from its text and follows its labels as they come, and which label to ask for next.

It is a Bayesian logistic regression, by Laplace's approximation. Its inputs are the text's own score, whose
weight is expected to be positive, the classes' linear scores, and the features' principal components. All are
linear in the features, so the result is one direction among them, as the text was.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Floats

Doubles = NDArray[np.float64]

_COMPONENTS = 192
_WHITENING = 0.35  # From 0 to 1: how far faint components are raised to the size of the strong.
# The prior, in logits: the spread of each part of the sum, and what is expected of the text.
_OF_COMPONENTS, _OF_CLASSES, _OF_TEXT, _OF_BIAS = 2.5, 4.5, 0.4, 1.5
_TEXT_WEIGHT = 0.6
_WIDER, _ENOUGH_TO_WIDEN = (1, 2.5, 6), 24
_NEWTON_STEPS = 30
_BLUR = 2.0  # A variance of logits that no label removes.


class Belief(NamedTuple):
    """Of one concept, for the probe's N images."""

    direction: Doubles
    """`[D]`"""
    logits: Doubles
    spread: Doubles
    """`[N, R]`: its rows' products are the logits' covariances."""


class BayesianProbe:
    def __init__(self, features: Floats, classes: NDArray[np.int64]) -> None:
        """From the training images' `features` `[N, D]` and classes."""
        self._centred = centred = features - features.mean(0, dtype=np.float64)
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        variances, axes = variances[-_COMPONENTS:].clip(min=1e-12), axes[:, -_COMPONENTS:]
        members = np.eye(classes.max() + 1)[classes]
        ridge = variances + variances.mean() * len(variances) / len(centred)
        to_classes = axes @ ((centred @ axes).T @ members / ridge[:, None])
        parts = ((axes * variances ** (-_WHITENING / 2), _OF_COMPONENTS), (to_classes, _OF_CLASSES))
        self._basis = np.hstack([self._scaled(part, spread) for part, spread in parts])
        self._inputs, self._components = centred @ self._basis, len(variances)

    def believe(self, text: Floats | None, labels: Floats) -> Belief:
        """`text` is the concept's embedding `[D]`, and `labels` `[N]` are NaN where there is none."""
        along = np.zeros((len(self._basis), 1)) if text is None else self._scaled(text[:, None], 1)
        scores, known = self._centred @ along, ~np.isnan(labels)
        inputs = np.hstack([self._inputs, _OF_TEXT * scores, np.full_like(scores, _OF_BIAS)])
        expected, is_component = _TEXT_WEIGHT * scores[:, 0], np.arange(inputs.shape[1]) < self._components
        # A concept that the classes don't explain needs more of the components, once its labels show that.
        fits = [
            _posterior(inputs[known], expected[known], labels[known], np.where(is_component, wider**-2.0, 1))
            for wider in (_WIDER if known.sum() >= _ENOUGH_TO_WIDEN else _WIDER[:1])
        ]
        _, weights, precision = max(fits, key=lambda fit: fit[0])
        direction = self._basis @ weights[:-2] + (_TEXT_WEIGHT + _OF_TEXT * weights[-2]) * along[:, 0]
        spread = inputs @ np.linalg.inv(np.linalg.cholesky(precision)).T
        return Belief(direction, expected + inputs @ weights, spread)

    def _scaled(self, directions: Doubles | Floats, spread: float) -> Doubles:
        """So that the sum of their scores, under weights of unit spread, has this `spread`."""
        own = np.sqrt((self._centred @ directions).var(0).sum())
        return np.asarray(directions * spread / max(own, 1e-12))


def _posterior(
    inputs: Doubles, offsets: Doubles, labels: Floats, prior: Doubles
) -> tuple[float, Doubles, Doubles]:
    """The log evidence for a `prior` of these precisions, the likeliest weights, and their precision."""

    def loss(weights: Doubles) -> float:
        logits = offsets + inputs @ weights
        return float((np.logaddexp(0, logits) - labels * logits).sum() + prior @ weights**2 / 2)

    weights = np.zeros(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        probs = expit(offsets + inputs @ weights)
        precision = np.diag(prior) + (inputs.T * probs * (1 - probs)) @ inputs
        step = np.linalg.solve(precision, inputs.T @ (labels - probs) - prior * weights)
        if np.abs(step).max() < 1e-3:
            break
        weights = min((weights + step / 2**halvings for halvings in range(5)), key=loss)
    return (np.log(prior).sum() - np.linalg.slogdet(precision)[1]) / 2 - loss(weights), weights, precision


def most_telling(belief: Belief, is_open: NDArray[np.bool_], count: int) -> tuple[list[int], float]:
    """The `count` open images whose answers would teach most, and how much.

    An answer is worth the variance that it would take from the logits of the images near the boundary. Once
    an image is chosen, those like it are worth less.
    """
    spread, chosen, worth = belief.spread, list[int](), 0.0
    is_open, variances = is_open.copy(), np.square(spread).sum(1)
    oddness = variances  # Odd images promise most, but follow the model least, and so would mislead it.
    doubt = _doubt(belief.logits / np.sqrt(1 + np.pi / 8 * variances))
    nearness = np.exp(-np.square(belief.logits) / (2 * (variances + _BLUR))) / np.sqrt(variances + _BLUR)
    stakes = (spread.T * nearness) @ spread / len(spread)
    gains, covariance = (spread @ stakes * spread).sum(1), np.eye(spread.shape[1])
    for _ in range(min(count, int(is_open.sum()))):
        values = gains / (variances + 1 / doubt)
        best = int(np.where(is_open, values / oddness, -1).argmax())
        chosen.append(best)
        worth, is_open[best] = worth + values[best], False
        # What its answer will settle, whichever it is, is taken from every image.
        settled = covariance @ spread[best] / np.sqrt(variances[best] + 1 / doubt[best])
        shared, pull = spread @ settled, stakes @ settled
        gains += shared * (shared * (settled @ pull) - 2 * spread @ (covariance @ pull))
        variances, covariance = variances - shared**2, covariance - np.outer(settled, settled)
    # The approximation overrates what is left to learn of an easy concept, and macro F1 prizes rare ones.
    share = expit(belief.logits).mean().clip(0.02, 0.98)
    return chosen, worth * _doubt(belief.logits).mean() / (share * (1 - share)) ** 1.5


def _doubt(logits: Doubles) -> Doubles:
    return np.asarray(expit(logits) * expit(-logits) + 1e-9)


def contrasted(texts: Floats, schema: ConceptSchema) -> Floats:
    """`[K, D]`: each embedding less what it shares with those of its group, or else with all."""
    shared = np.zeros_like(texts) + (texts.mean(0) if len(texts) > 2 else 0)
    for positions in (schema.positions(group) for group in schema.groups if len(group.concepts) > 1):
        shared[positions] = texts[positions].mean(0)
    return np.asarray(texts - shared)
