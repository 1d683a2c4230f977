"""The sections of the report, in order. Each has a template of its name in `templates/`."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gcbm_serve.bundle.manifest import ModelDescription, edge_weights
from gcbm_serve.model.contract import Outputs
from gcbm_serve.system.terminal import tracked
from training.data import Dataset
from training.evaluation.figures import (
    DRAWN_EDGES,
    draw_calibration,
    draw_concept_space,
    draw_curves,
    draw_fallible,
    draw_graph,
)
from training.measuring.fallible import FallibleCurve, fallible_curve
from training.measuring.interventions import DRAWS, Curve, Interventions
from training.measuring.metrics import attribute_f1, reliability, review_metrics, summarise
from training.measuring.opened import OpenedModel
from training.measuring.reviewers import WRONG_SHARES, SimulatedReviews
from training.measuring.robustness import damage_concepts

_POLICY_IMAGES = 1000  # Expected change costs 2K passes of the head for each image.
_CONFUSIONS = 15

Values = dict[str, Any]


class Subject(NamedTuple):
    """A model, its test images, and its answers for them without overrides."""

    opened: OpenedModel
    dataset: Dataset
    answers: Outputs

    @property
    def model(self) -> ModelDescription:
        return self.opened.description


class Section(NamedTuple):
    measure: Callable[[Subject], Values] = lambda subject: {}
    """What it adds to `metrics.json`."""
    show: Callable[[Subject, Values], Values] = lambda subject, metrics: {}
    """From all the metrics, whatever else its template needs. It has that as `shown`."""


def _summary(subject: Subject) -> Values:
    _, dataset, answers = subject
    return {
        "model_id": subject.model.model_id,
        "images": len(dataset),
        **summarise(answers, dataset, subject.model.triage),
        **review_metrics(answers, answers.winners() == dataset.labels, subject.model.triage),
    }


def _reviewers(subject: Subject) -> Values:
    opened, dataset, answers = subject
    if np.isnan(dataset.concepts).all():
        return {"fallible_curves": []}
    reviews = SimulatedReviews(dataset.concepts, dataset.schema)
    curves = (
        fallible_curve(opened.head, answers.state, dataset, reviews, wrong, subject.model.trust)
        for wrong in tracked("Simulating reviewers", WRONG_SHARES)
    )
    return {"fallible_curves": [curve.model_dump() for curve in curves]}


def _show_reviewers(subject: Subject, metrics: Values) -> Values:
    curves = [FallibleCurve(**curve) for curve in metrics["fallible_curves"]]
    return {"figure": draw_fallible(curves) if curves else None}


def _corrections(subject: Subject) -> Values:
    """Random corrections on every image, and the policies side by side on a sample."""
    dataset, head, states = subject.dataset, subject.opened.head, subject.answers.state
    whole = Interventions(head, states, dataset)
    if np.isnan(dataset.concepts).all():
        return {"intervention_curve": None, "policy_curves": [whole.lazy().model_dump()]}
    rows = np.sort(np.random.default_rng(0).permutation(len(dataset))[:_POLICY_IMAGES])
    jobs: list[Callable[[], Curve]] = [whole.random]
    for by_concept in (False, True) if whole.questions < len(dataset.schema.concepts) else (False,):
        sample = Interventions(head, states[rows], dataset.take(rows), by_concept)
        jobs += [sample.random, sample.uncertain_first, sample.expected_change]
        jobs += [] if by_concept else [sample.lazy]
    curve, *policies = (job().model_dump() for job in tracked("Correcting concepts", jobs))
    return {"intervention_curve": curve, "policy_curves": policies}


def _show_corrections(subject: Subject, metrics: Values) -> Values:
    return {"figure": draw_curves([Curve(**curve) for curve in metrics["policy_curves"]]), "draws": DRAWS}


def _calibration(subject: Subject) -> Values:
    _, dataset, answers = subject
    pairs = zip(dataset.labels.tolist(), answers.winners().tolist(), strict=True)
    confusions = Counter((truth, predicted) for truth, predicted in pairs if truth != predicted)
    return {
        "calibration": reliability(answers, dataset, subject.model.triage),
        "confusions": [
            {"true": dataset.classes[truth], "predicted": dataset.classes[predicted], "images": count}
            for (truth, predicted), count in confusions.most_common(_CONFUSIONS)
        ],
    }


def _show_graph(subject: Subject, metrics: Values) -> Values:
    edges = list(edge_weights(subject.model.edges).items())
    return {"edges": edges, "drawn": DRAWN_EDGES, "figure": draw_graph(subject.model) if edges else None}


SECTIONS = {
    "summary": Section(_summary),
    "reviewers": Section(_reviewers, _show_reviewers),
    "corrections": Section(_corrections, _show_corrections),
    "calibration": Section(
        _calibration, lambda _, metrics: {"figure": draw_calibration(metrics["calibration"])}
    ),
    "concepts": Section(
        lambda subject: {"attribute_macro_f1": attribute_f1(subject.answers.concept_probs, subject.dataset)},
        lambda subject, _: {"figure": draw_concept_space(*subject)},
    ),
    "robustness": Section(lambda subject: {"robustness": damage_concepts(*subject)}),
    "graph": Section(show=_show_graph),
}
