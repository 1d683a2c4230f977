"""The sections of the report, in order, and what each adds to `metrics.json`.

Each has a template of its name in `templates/`, which draws its own figures.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix

from gcbm_serve.system.terminal import tracked
from training.metrics.classes import class_figures, mean
from training.metrics.concepts import attribute_f1, attributes
from training.metrics.grades import grade_figures
from training.metrics.interventions import Curve, Interventions
from training.metrics.leakage import measure_leakage
from training.metrics.probe import quiet_sklearn
from training.metrics.results import cells_of, results_of
from training.metrics.reviewers import WRONG_SHARES, SimulatedReviews, fallible_curve
from training.metrics.summary import headlines, reliability, review_metrics
from training.metrics.verdict import verdict
from training.reports.evaluation.subject import Subject
from training.reports.evaluation.words import measure_words

_POLICY_IMAGES = 1000
_CONFUSIONS = 15

Values = dict[str, Any]


def _summary(subject: Subject) -> Values:
    dataset, assessment, concept_probs = subject.dataset, subject.assessment, subject.answers.concept_probs
    results = results_of(assessment, concept_probs, dataset)
    return {
        "model_id": subject.model.model_id,
        "images": len(dataset),
        "verdict": list(verdict(results, subject.model.calibration, subject.kind)),
        "groups": results.groups,
        "figures": results.figures,
        **headlines(assessment, concept_probs, dataset),
        **review_metrics(assessment, assessment.labels == dataset.labels),
    }


def _classes(subject: Subject) -> Values:
    truth, classes, assessment = subject.dataset.labels, subject.dataset.classes, subject.assessment
    decided, probs, units = assessment.labels, assessment.class_probs, subject.dataset.units()
    figures = class_figures(decided, probs, truth, classes, units)
    unmarked = np.array([reason is None for reason in assessment.reasons]) & (assessment.novelty is not None)
    for at, one in enumerate(figures["per_class"]):
        right = decided[unmarked & (truth == at)] == at
        one |= {"unmarked": len(right), "unmarked_accuracy": mean(right)}
    with quiet_sklearn():
        figures["confusion_matrix"] = confusion_matrix(truth, decided, labels=range(len(classes))).tolist()
    figures["baselines"] = {
        name: class_figures(theirs.argmax(1), theirs, truth, classes, units)
        for name, theirs in subject.baselines.items()
    }
    if subject.by:
        cells = np.array(cells_of(subject.dataset, subject.by))
        parts = ((value, cells == value) for value in np.unique(cells).tolist())
        groups = [
            {"name": value} | class_figures(decided[rows], probs[rows], truth[rows], classes, units[rows])
            for value, rows in parts
        ]
        figures["by"] = {"column": subject.by, "groups": groups}
    return figures


def _reviewers(subject: Subject) -> Values:
    opened, dataset, answers = subject.opened, subject.dataset, subject.answers
    if np.isnan(dataset.concepts).all():
        return {"fallible_curves": []}
    reviews = SimulatedReviews(dataset.concepts, dataset.schema)
    curves = (
        fallible_curve(opened.rule, answers.state, dataset, reviews, wrong, subject.model.trust)
        for wrong in tracked("Simulating reviewers", WRONG_SHARES)
    )
    return {"fallible_curves": list(curves)}


def _corrections(subject: Subject) -> Values:
    """Random corrections on every image, and the policies side by side on a sample."""
    dataset, rule, states = subject.dataset, subject.opened.rule, subject.answers.state
    whole = Interventions(rule, states, dataset)
    if np.isnan(dataset.concepts).all():
        return {"intervention_curve": None, "policy_curves": [whole.lazy()]}
    rows = np.sort(np.random.default_rng(0).permutation(len(dataset))[:_POLICY_IMAGES])
    jobs: list[Callable[[], Curve]] = [whole.random]
    for by_concept in (False, True) if whole.questions < len(dataset.schema.concepts) else (False,):
        sample = Interventions(rule, states[rows], dataset.take(rows), by_concept)
        jobs += [sample.random, sample.uncertain_first, sample.expected_change]
        jobs += [] if by_concept else [sample.lazy]
    curve, *policies = (job() for job in tracked("Correcting concepts", jobs))
    return {"intervention_curve": curve, "policy_curves": policies}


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


def _grades(subject: Subject) -> Values:
    dataset, found = subject.dataset, attributes(subject.answers.concept_probs, subject.dataset)
    ordered = {group.name for group in subject.model.groups if group.ordered}
    units = dataset.units()
    grades = [
        grade_figures(one.name, one.predicted, one.truth, units[one.known])
        for one in found
        if one.name in ordered
    ]
    if subject.model.ordered_classes:
        grades.insert(0, grade_figures("(class)", subject.assessment.labels, dataset.labels, units))
    return {"grades": grades}


def _robustness(subject: Subject) -> Values:
    interventions = Interventions(subject.opened.rule, subject.answers.state, subject.dataset)
    return {"robustness": interventions.damaged(subject.model)}


SECTIONS: dict[str, Callable[[Subject], Values]] = {
    "summary": _summary,
    "classes": _classes,
    "grades": _grades,
    "words": measure_words,
    "reviewers": _reviewers,
    "corrections": _corrections,
    "leakage": lambda subject: {"leakage": measure_leakage(subject.answers.concept_probs, subject.dataset)},
    "calibration": _calibration,
    "suspects": lambda subject: {},
    "copies": lambda subject: {},
    "concepts": lambda subject: {
        "attribute_macro_f1": attribute_f1(subject.answers.concept_probs, subject.dataset)
    },
    "places": lambda subject: {},
    "robustness": _robustness,
    "graph": lambda subject: {},
}
