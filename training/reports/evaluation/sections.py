"""The sections of the report, in order. Each has a template of its name in `templates/`."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gcbm_serve.bundle.manifest import edge_weights
from gcbm_serve.system.terminal import tracked
from training.metrics.classes import class_figures, share
from training.metrics.fallible import FallibleCurve, fallible_curve
from training.metrics.interventions import DRAWS, Curve, Interventions
from training.metrics.leakage import measure_leakage
from training.metrics.reviewers import WRONG_SHARES, SimulatedReviews
from training.metrics.robustness import damage_concepts
from training.metrics.summary import attribute_f1, headlines, reliability, review_metrics
from training.metrics.verdict import verdict
from training.reports.evaluation.figures import (
    DRAWN_EDGES,
    draw_calibration,
    draw_concept_space,
    draw_curves,
    draw_fallible,
    draw_graph,
    draw_roc,
)
from training.reports.evaluation.gallery import gallery
from training.reports.evaluation.subject import Subject
from training.reports.evaluation.words import measure_words

_POLICY_IMAGES = 1000  # Expected change costs 2K passes of the head for each image.
_CONFUSIONS = 15

Values = dict[str, Any]


class Section(NamedTuple):
    measure: Callable[[Subject], Values] = lambda subject: {}
    """What it adds to `metrics.json`."""
    show: Callable[[Subject, Values], Values] = lambda subject, metrics: {}
    """From all the metrics, whatever else its template needs. It has that as `shown`."""


def _summary(subject: Subject) -> Values:
    dataset, assessment, concept_probs = subject.dataset, subject.assessment, subject.answers.concept_probs
    return {
        "model_id": subject.model.model_id,
        "images": len(dataset),
        "verdict": list(verdict(assessment, concept_probs, dataset, subject.model.calibration, subject.kind)),
        **headlines(assessment, concept_probs, dataset),
        **review_metrics(assessment, assessment.labels == dataset.labels),
    }


def _classes(subject: Subject) -> Values:
    truth, classes, assessment = subject.dataset.labels, subject.dataset.classes, subject.assessment
    decided, probs = assessment.labels, assessment.class_probs
    figures = class_figures(decided, probs, truth, classes)
    unmarked = np.array([reason is None for reason in assessment.reasons]) & (assessment.novelty is not None)
    for at, one in enumerate(figures["per_class"]):
        right = decided[unmarked & (truth == at)] == at
        one |= {"unmarked": len(right), "unmarked_accuracy": share(right)[0]}
    matrix = np.zeros((len(classes), len(classes)), int)
    np.add.at(matrix, (truth, decided), 1)
    figures["confusion_matrix"] = matrix.tolist()
    figures["baselines"] = {
        name: class_figures(theirs.argmax(1), theirs, truth, classes)
        for name, theirs in subject.baselines.items()
    }
    if subject.by:
        cells = np.array([str(cell).strip() for cell in subject.dataset.column(subject.by)])
        parts = ((value, cells == value) for value in np.unique(cells).tolist())
        groups = [
            {"name": value} | class_figures(decided[rows], probs[rows], truth[rows], classes)
            for value, rows in parts
        ]
        figures["by"] = {"column": subject.by, "groups": groups}
    return figures


def _show_classes(subject: Subject, metrics: Values) -> Values:
    probe = subject.baselines.get("linear_probe")
    return {"figure": draw_roc(subject.assessment.class_probs, probe, subject.dataset, metrics["per_class"])}


def _reviewers(subject: Subject) -> Values:
    opened, dataset, answers = subject.opened, subject.dataset, subject.answers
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


def _leakage(subject: Subject) -> Values:
    leakage = measure_leakage(subject.answers.concept_probs, subject.dataset)
    return {"leakage": leakage and leakage.model_dump()}


def _calibration(subject: Subject) -> Values:
    dataset, assessment = subject.dataset, subject.assessment
    pairs = zip(dataset.labels.tolist(), assessment.labels.tolist(), strict=True)
    confusions = Counter((truth, predicted) for truth, predicted in pairs if truth != predicted)
    return {
        "calibration": reliability(assessment, dataset),
        "confusions": [
            {"true": dataset.classes[truth], "predicted": dataset.classes[predicted], "images": count}
            for (truth, predicted), count in confusions.most_common(_CONFUSIONS)
        ],
    }


def _show_graph(subject: Subject, metrics: Values) -> Values:
    edges = list(edge_weights(subject.model.edges).items())
    return {"edges": edges, "drawn": DRAWN_EDGES, "figure": draw_graph(subject.model) if edges else None}


SECTIONS = {
    "summary": Section(_summary, lambda subject, _: {"kind": subject.kind}),
    "classes": Section(_classes, _show_classes),
    "words": Section(measure_words),
    "reviewers": Section(_reviewers, _show_reviewers),
    "corrections": Section(_corrections, _show_corrections),
    "leakage": Section(_leakage),
    "calibration": Section(
        _calibration, lambda _, metrics: {"figure": draw_calibration(metrics["calibration"])}
    ),
    "concepts": Section(
        lambda subject: {"attribute_macro_f1": attribute_f1(subject.answers.concept_probs, subject.dataset)},
        lambda subject, _: {"figure": draw_concept_space(subject.opened, subject.dataset, subject.answers)},
    ),
    "places": Section(show=lambda subject, _: {"gallery": gallery(subject)}),
    "robustness": Section(
        lambda subject: {"robustness": damage_concepts(subject.opened, subject.dataset, subject.answers)}
    ),
    "graph": Section(show=_show_graph),
}
