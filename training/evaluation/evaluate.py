"""From a model and test data to `metrics.json` and `report.html`."""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_serve.model.overrides import LEAVE_ALONE
from gcbm_serve.system.storage import StrPath, atomic_file
from gcbm_serve.system.terminal import progress
from training.evaluation.graph_picture import write_graphml
from training.evaluation.report import render_report
from training.evaluation.robustness import damage_concepts
from training.measuring.interventions import Curve, Interventions
from training.measuring.metrics import attribute_f1, calibration, review_metrics, summarise
from training.measuring.opened import Sources, open_model
from training.measuring.subject import Subject, subject_of

_POLICY_IMAGES = 1000  # Expected change costs 2K passes of the head for each image.
_CONFUSIONS = 15


def evaluate(
    model: StrPath,
    data: StrPath | None = None,
    out: StrPath | None = None,
    *,
    images: StrPath | None = None,
    embeddings: StrPath | None = None,
    encoder: str | None = None,
) -> dict[str, Any]:
    """See `gcbm_serve.evaluate`."""
    opened = open_model(model)
    subject = subject_of(opened, Sources.of(data or opened.own_data(), images, embeddings, encoder))
    metrics = measure(subject)
    if out is not None:
        folder = Path(out).expanduser()
        with atomic_file(folder / "metrics.json") as staged:
            staged.write_text(json.dumps(metrics, indent=1, allow_nan=False) + "\n", encoding="utf-8")
        with atomic_file(folder / "report.html") as staged:
            staged.write_text(render_report(subject, metrics), encoding="utf-8")
        if subject.model.edges:
            with atomic_file(folder / "graph.graphml") as staged:
                write_graphml(subject.model, staged)
    return metrics


def measure(subject: Subject) -> dict[str, Any]:
    dataset, head, states, triage = subject.dataset, subject.head, subject.states, subject.model.triage
    outputs = head(states, np.full_like(dataset.concepts, LEAVE_ALONE))
    pairs = zip(dataset.labels.tolist(), outputs.winners().tolist(), strict=True)
    confusions = Counter((truth, predicted) for truth, predicted in pairs if truth != predicted)
    curve, policy_curves = _curves(subject)
    return {
        "model_id": subject.model.model_id,
        "images": len(dataset),
        **summarise(outputs, dataset, triage),
        **review_metrics(outputs, outputs.winners() == dataset.labels, triage),
        "attribute_macro_f1": attribute_f1(outputs.concept_probs, dataset),
        "calibration": calibration(outputs, dataset, triage),
        "confusions": [
            {"true": dataset.classes[truth], "predicted": dataset.classes[predicted], "images": count}
            for (truth, predicted), count in confusions.most_common(_CONFUSIONS)
        ],
        "intervention_curve": curve.model_dump() if curve else None,
        "policy_curves": [one.model_dump() for one in policy_curves],
        "robustness": [
            damage.model_dump() for damage in damage_concepts(head, states, dataset, subject.model)
        ],
    }


def _curves(subject: Subject) -> tuple[Curve | None, list[Curve]]:
    """Random corrections on every image, and the policies side by side on a sample."""
    dataset, head, states = subject.dataset, subject.head, subject.states
    whole = Interventions(head, states, dataset)
    if np.isnan(dataset.concepts).all():
        return None, [whole.lazy()]
    rows = np.sort(np.random.default_rng(0).permutation(len(dataset))[:_POLICY_IMAGES])
    jobs: list[Callable[[], Curve]] = [whole.random]
    for by_concept in (False, True) if whole.questions < len(dataset.schema.concepts) else (False,):
        sample = Interventions(head, states[rows], dataset.take(rows), by_concept)
        jobs += [
            sample.random,
            sample.uncertain_first,
            sample.expected_change,
            *([] if by_concept else [sample.lazy]),
        ]
    curves = []
    with progress("Correcting concepts", len(jobs)) as advance:
        for job in jobs:
            curves.append(job())
            advance(1)
    return curves[0], curves[1:]
