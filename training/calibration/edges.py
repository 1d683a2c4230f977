"""The graph's edges: what the surprise of an answer says of the other concepts, beyond what the class does.

They are fitted on held-out images under a simulated reviewer, since on its training images a model is seldom
surprised. The fit is a logistic regression of the concepts left alone, and of the class, on the surprises.
The answers are true. From wrong ones, the edges would learn to undo any answer, which is for the trust to do.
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

    They reach the class only if each half of the groups shows that the other's edges help there, even
    under a reviewer who is sometimes wrong.
    """
    reviews, profiles = _reviewed(rule, plain, dataset), rule.terms.profiles
    profiles = profiles - rule.terms.shares @ profiles
    start, allowed = _given(rule, settings)

    def fitted(rows: _Reviews, penalty: float, allowed: Array) -> Array:
        images = len(np.unique(rows.image))

        def loss(free: Array) -> tuple[float, Array]:
            edges = start.copy()
            edges[allowed] += free
            summed, gradient = _losses(rows, edges, profiles)
            share = images / max(1, len(rows.image))  # An image counts once, however often it is reviewed.
            total = share * summed + penalty / 2 * free @ free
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

    halves = [reviews.take(dataset.units()[reviews.image] % 2 == half) for half in (0, 1)]
    least, chosen, crossed = np.inf, _PENALTIES[0], [start, start]
    for penalty in _PENALTIES:
        others = [pruned(half, penalty) for half in halves[::-1]]
        total = sum(_losses(*pair, profiles)[0] for pair in zip(halves, others, strict=True))
        if total >= least:
            break
        least, chosen, crossed = total, penalty, others

    edges = pruned(reviews, chosen)
    if settings.salient:
        edges[np.minimum(*(_worth(*pair, profiles) for pair in zip(halves, crossed, strict=True))) <= 0] = 0
    gains = np.concatenate(
        [
            _gains(rule, one, plain, dataset, np.unique(half.image))
            for half, one in zip(halves, crossed, strict=True)
        ]
    )
    return _as_fields(rule, edges, to_class=gains.sum() > _SURE_GAIN * gains.std() * np.sqrt(len(gains)))


def _as_fields(rule: Rule, edges: Array, to_class: bool) -> dict[str, Any]:
    names = rule.model.concepts
    listed = (
        Edge(
            source=names[source], target=names[target], weight=float(f"{edges[source, target]:.4g}"), layer=0
        )
        for source, target in np.argwhere(edges)
    )
    weighing = rule.model.weighing.model_copy(update={"to_concepts": 1.0, "to_class": float(to_class)})
    return {"edges": tuple(listed), "weighing": weighing}


def _gains(rule: Rule, edges: Array, plain: Outputs, dataset: Dataset, rows: Array) -> Array:
    """For each image, what the edges add to its true class's log-probability, under a reviewer who errs."""
    if not len(rows):
        return np.zeros(0)
    simulated = SimulatedReviews(dataset.concepts[rows], dataset.schema, _MOST_DRAWS)
    override = np.concatenate(simulated.answers(simulated.quarter, GATED_SHARE))
    each = np.tile(rows, _MOST_DRAWS)
    seen = plain.take(each)
    with_edges = Rule(rule.model.model_copy(update=_as_fields(rule, edges, to_class=True)), None)
    after, before = (
        one.apply(seen, override, AUTO).class_log_probs(rule.model.temperature) for one in (with_edges, rule)
    )
    return (after - before)[np.arange(len(each)), dataset.labels[each]].reshape(_MOST_DRAWS, -1).mean(0)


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
    override = np.concatenate(simulated.answers(simulated.quarter, wrong=0))
    rows = np.tile(images, simulated.draws)
    before, truth = plain.take(rows), dataset.concepts[rows]
    after = rule.apply(before, override, 1)
    return _Reviews(
        image=rows,
        surprise=np.where(override >= 0, override - before.concept_probs, 0),
        concept_logits=logit(after.concept_probs.clip(1e-3, 1 - 1e-3)),
        concepts=np.nan_to_num(truth),
        judged=(override < 0) & ~np.isnan(truth),
        scores=after.class_logits / rule.model.temperature,
        labels=dataset.labels[rows],
    )


def _worth(rows: _Reviews, edges: Array, profiles: Array) -> Array:
    """`[K, K]`: about how much each edge lowers the loss, by the slope halfway to it."""
    return -edges * _losses(rows, edges / 2, profiles)[1]


def _losses(rows: _Reviews, edges: Array, profiles: Array) -> tuple[float, Array]:
    """The log loss on the concepts and the class, and its gradient."""
    passed, each = rows.surprise @ edges, np.arange(len(rows.labels))
    logits, log_probs = rows.concept_logits + passed, log_softmax(rows.scores + passed @ profiles.T, axis=1)
    probs = expit(logits)
    likelihoods = rows.concepts * probs + (1 - rows.concepts) * (1 - probs)
    concepts = -(rows.judged * np.log(likelihoods + 1e-9)).sum(dtype=np.float64)
    slopes = rows.judged * (probs - rows.concepts) + np.exp(log_probs) @ profiles - profiles[rows.labels]
    return concepts - log_probs[each, rows.labels].sum(dtype=np.float64), rows.surprise.T @ slopes
