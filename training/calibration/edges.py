"""The graph's edges: what the surprise of an answer says of the other concepts, beyond what the class does.

They are fitted on held-out images under a simulated reviewer, since on its training images a model is seldom
surprised. The fit is a logistic regression of the concepts left alone, and of the class, on the surprises.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit

from gcbm_serve.bundle.manifest import Edge
from gcbm_serve.decision.rule import Rule
from gcbm_serve.records.contract import Array, Outputs
from gcbm_serve.records.trust import AUTO
from gcbm_serve.tables import read_edge_list
from training.data import Dataset
from training.metrics.reviewers import GATED_SHARE, SimulatedReviews
from training.settings.run import GraphSettings

_PENALTIES = (300.0, 30.0, 3.0, 0.3)  # The inverse variance of an edge, before any image is seen.
_MOST_ROWS, _MOST_DRAWS, _ROUNDS = 6000, 4, 20
_SURE_GAIN = 2  # In standard errors.


class _Reviews(NamedTuple):
    """A row for each review, with what the rule makes of it without edges."""

    image: Array
    surprise: Array
    concept_logits: Array
    concepts: Array
    judged: Array
    """Which concepts have a label and were left alone."""
    scores: Array
    labels: Array

    def take(self, rows: Array) -> "_Reviews":
        return _Reviews(*(array[rows] for array in self))


def fit_edges(rule: Rule, plain: Outputs, dataset: Dataset, settings: GraphSettings) -> dict[str, Any]:
    """The `edges` and `weighing` of the rule's model, which has none yet.

    They reach the class only if each half of the images shows that the other's edges help there.
    """
    model, reviews, profiles = rule.model, _reviewed(rule, plain, dataset), rule.terms.profiles
    profiles = profiles - rule.terms.shares @ profiles
    start, allowed = _given(rule, settings)

    def fitted(rows: _Reviews, penalty: float, allowed: Array) -> Array:
        images = len(np.unique(rows.image))

        def loss(free: Array) -> tuple[float, Array]:
            edges = start.copy()
            edges[allowed] += free
            concepts, classes, gradient = _losses(rows, edges, profiles)
            share = images / max(1, len(rows.image))  # An image counts once, however often it is reviewed.
            total = share * (concepts.sum() + classes.sum()) + penalty / 2 * free @ free
            return total, share * gradient[allowed] + penalty * free

        edges, options = start.copy(), {"maxiter": _ROUNDS, "ftol": 1e-5}
        if allowed.any():
            edges[allowed] += minimize(
                loss, np.zeros(allowed.sum()), jac=True, method="L-BFGS-B", options=options
            ).x
        return edges

    def pruned(rows: _Reviews, penalty: float) -> Array:
        edges, most = fitted(rows, penalty, allowed), round(settings.edges_per_concept * len(start))
        if settings.edges_only or not 0 < most < allowed.sum():
            return edges
        return fitted(rows, penalty, allowed & (np.abs(edges) >= np.sort(np.abs(edges), axis=None)[-most]))

    halves = [reviews.take(reviews.image % 2 == half) for half in (0, 1)]
    best, to_class = (np.inf, _PENALTIES[0]), False
    for penalty in _PENALTIES:
        tried = [_losses(other, pruned(half, penalty), profiles) for half, other in (halves, halves[::-1])]
        concepts, classes = (np.concatenate([one[at] for one in tried]) for at in (0, 1))
        if concepts.sum() + classes.sum() >= best[0]:
            break
        before = np.concatenate([_losses(other, 0 * start, profiles)[1] for other in halves[::-1]])
        gains = np.bincount(np.concatenate([other.image for other in halves[::-1]]), before - classes)
        best = concepts.sum() + classes.sum(), penalty
        to_class = gains.sum() > _SURE_GAIN * gains.std() * np.sqrt(len(gains))

    edges, names = pruned(reviews, best[1]), model.concepts
    if settings.salient:
        worth = [_worth(other, pruned(half, best[1]), profiles) for half, other in (halves, halves[::-1])]
        edges[np.minimum(*worth) <= 0] = 0
    listed = (
        Edge(
            source=names[source], target=names[target], weight=float(f"{edges[source, target]:.4g}"), layer=0
        )
        for source, target in np.argwhere(edges)
    )
    weighing = model.weighing.model_copy(update={"to_concepts": 1.0, "to_class": float(to_class)})
    return {"edges": tuple(listed), "weighing": weighing}


def _given(rule: Rule, settings: GraphSettings) -> tuple[Array, Array]:
    """`[K, K]`, from source to target: the user's own edges, and where there may be any."""
    model, variable = rule.model, rule.terms.variable_of
    start = np.zeros((len(variable),) * 2, np.float32)
    for edge in read_edge_list(settings.edges, model) if settings.edges else ():
        start[model.index[edge.source], model.index[edge.target]] = edge.weight
    return start, start != 0 if settings.edges_only else variable[:, None] != variable


def _reviewed(rule: Rule, plain: Outputs, dataset: Dataset) -> _Reviews:
    most = min(_MOST_ROWS, 50_000_000 // rule.terms.table.size)
    images = np.random.default_rng(0).permutation(len(dataset))[:most]
    simulated = SimulatedReviews(
        dataset.concepts[images], dataset.schema, min(_MOST_DRAWS, most // len(images))
    )
    override = np.concatenate(simulated.answers(simulated.quarter, GATED_SHARE))
    rows = np.tile(images, simulated.draws)
    before, truth = plain.take(rows), dataset.concepts[rows]
    after = rule.apply(before, override, AUTO)
    surprise = np.where(override >= 0, override - before.concept_probs, 0)
    return _Reviews(
        image=np.tile(np.arange(len(images)), simulated.draws),
        surprise=np.sign(surprise) * (np.abs(surprise) - after.answer_doubt).clip(min=0),
        concept_logits=logit(after.concept_probs.clip(1e-3, 1 - 1e-3)),
        concepts=np.nan_to_num(truth),
        judged=(override < 0) & ~np.isnan(truth),
        scores=after.class_logits / rule.model.temperature,
        labels=dataset.labels[rows],
    )


def _worth(rows: _Reviews, edges: Array, profiles: Array) -> Array:
    """`[K, K]`: about how much each edge lowers the loss, by the slope halfway to it."""
    return -edges * _losses(rows, edges / 2, profiles)[2]


def _losses(rows: _Reviews, edges: Array, profiles: Array) -> tuple[Array, Array, Array]:
    """Each row's log loss on the concepts and on the class, and the gradient of their sum."""
    passed, each = rows.surprise @ edges, np.arange(len(rows.labels))
    logits, log_probs = rows.concept_logits + passed, log_softmax(rows.scores + passed @ profiles.T, axis=1)
    probs = expit(logits)
    likelihoods = rows.concepts * probs + (1 - rows.concepts) * (1 - probs)
    concepts = -(rows.judged * np.log(likelihoods + 1e-9)).sum(1, dtype=np.float64)
    slopes = rows.judged * (probs - rows.concepts) + np.exp(log_probs) @ profiles - profiles[rows.labels]
    return concepts, -log_probs[each, rows.labels].astype(np.float64), rows.surprise.T @ slopes
