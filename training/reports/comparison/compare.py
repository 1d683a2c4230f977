"""Two models on the same test images, and the release gate."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import DataError, SettingsError, quoted
from gcbm_serve.monitoring.gate import Bootstrap, Change, failures
from gcbm_serve.options.training import CompareOptions
from gcbm_serve.records.calibration import Assessor
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.system.storage import write_text
from gcbm_serve.system.terminal import notice
from training.calibration.fit import Goals
from training.calibration.goals import parse_sensitivities
from training.data import Dataset
from training.metrics.classes import share
from training.metrics.concepts import attributes
from training.metrics.intervals import macro_f1
from training.metrics.reviewers import GATED_SHARE, SimulatedReviews, reviewed
from training.metrics.summary import review_metrics, with_facts
from training.reports.comparison.result import (
    ChangedAnswer,
    Comparison,
    Part,
    Side,
    reindexed,
    schema_changes,
    shared_attributes,
    shared_questions,
    united,
)
from training.runs.held_out import testing_images
from training.runs.opened import OpenedModel, open_model

_ROUNDING = 1e-6


def compare(options: CompareOptions) -> Comparison:
    """Compare the two models, and write the result if it is asked for."""
    out = None if options.out is None else Path(options.out)
    if out and out.is_dir():
        raise SettingsError(f"{out} is a folder. Name a file for the comparison, such as compare.json.")
    reading = options.images, options.embeddings, options.encoder, options.config
    after = open_model(options.new, options.data, *reading)
    asked = parse_sensitivities(options.sensitivity, after.description.classes)
    before = open_model(options.old, after.data, *reading)
    least = _lost_targets(before, after) | asked
    reader = next((model for model in (after, before) if model.on_own_data), after)
    dataset = testing_images(reader.read(united(before.description, after.description)), before, after)
    old, new = _Answers(before, dataset), _Answers(after, dataset)
    comparison = _compared(old, new, dataset, options, least)
    if out:
        write_text(out, comparison.model_dump_json(indent=1) + "\n")
    return comparison


def _lost_targets(old: OpenedModel, new: OpenedModel) -> dict[str, float]:
    """Dropping one raises accuracy, so the new model must find as much of that class without it."""
    before, after = (
        Goals.of(one.description.calibration).among(new.description.classes) for one in (old, new)
    )
    lost = {name: goal for name, goal in before.sensitivity.items() if name not in after.sensitivity}
    for name, goal in lost.items():
        notice(f"{new.name} lacks the sensitivity target of {old.name}: {goal:g} for {name}.")
    return lost


class _Answers:
    """One model's answers, in the classes and concepts of a dataset that may have more than it has."""

    def __init__(self, opened: OpenedModel, dataset: Dataset) -> None:
        self.model = model = opened.description
        outputs = opened.answers(dataset)
        assessment = Assessor(model.calibration)(with_facts(model, outputs, dataset))
        self._classes = np.array([dataset.classes.index(name) for name in model.classes])
        self._rule, self._states, self._truth = opened.rule, outputs.state, dataset.labels
        self.labels = self._classes[assessment.labels]
        self.right, self.knows = self.labels == dataset.labels, np.isin(dataset.labels, self._classes)
        probs = reindexed(outputs.concept_probs, model, dataset.schema, 0)  # What it lacks, it never finds.
        self.attributes = list(attributes(probs, dataset))
        self.side = Side(name=opened.name, model_id=model.model_id, **review_metrics(assessment, self.right))

    def right_after(self, answers: Floats, schema: ConceptSchema) -> NDArray[np.float64]:
        """`[N]`: how often it is right, at its own trust, after `answers` `[draws, N, K]` to `schema`."""
        own = reindexed(answers, schema, self.model, LEAVE_ALONE)
        outputs = reviewed(self._rule, self._states, own, self.model.trust)
        labels = self._classes[outputs.labels]
        return np.asarray((labels.reshape(len(answers), -1) == self._truth).mean(0))


def _after_review(old: _Answers, new: _Answers, dataset: Dataset) -> dict[str, Change]:
    """Both models hear the same simulated reviewer, on a quarter of the questions that both can be asked."""
    schema = shared_questions(old.model, new.model)
    if schema is None:
        return {}
    truth = reindexed(dataset.concepts, dataset.schema, schema, np.nan)
    if np.isnan(truth).all():
        return {}
    reviews = SimulatedReviews(truth, schema)
    answers = reviews.answers(reviews.quarter, GATED_SHARE)
    before, after = (side.right_after(answers, schema)[old.knows] for side in (old, new))
    return {"fallible_accuracy": Bootstrap(dataset.units()[old.knows]).paired(before, after)}


def _compared(
    old: _Answers, new: _Answers, dataset: Dataset, options: CompareOptions, least: dict[str, float]
) -> Comparison:
    if not old.knows.any():
        raise DataError(
            f"No test image is of a class that {old.side.name} has, so there is nothing to compare."
        )
    # What the new model gains on classes of its own must not hide what it loses on the old ones.
    units = dataset.units()
    metrics = {"class_accuracy": _accuracy(old, new, units, old.knows)}
    shared = shared_attributes(old.model, new.model)
    attributes_of = ([one for one in side.attributes if one.name in shared] for side in (old, new))
    concepts = []
    if pairs := list(zip(*attributes_of, strict=True)):
        bootstrap = Bootstrap(units)
        scores = np.ma.array([[macro_f1(bootstrap, one) for one in pair] for pair in pairs])
        metrics["concept_macro_f1"] = bootstrap.change(*scores.mean(0))
        concepts = [
            Part(name=one.name, images=len(one.truth), change=bootstrap.change(*own))
            for (one, _), own in zip(pairs, scores, strict=True)
        ]
    metrics |= _after_review(old, new, dataset)
    classes = [
        Part(name=name, images=rows.sum(), change=_accuracy(old, new, units, rows))
        for label, name in enumerate(dataset.classes)
        if (rows := dataset.labels == label).any()
    ]
    fallen = failures(metrics, dict.fromkeys(metrics, options.max_drop))
    found = {part.name: part.change.new for part in classes}
    if absent := [name for name in least if name not in found]:
        raise DataError(f"No test image is of the class {quoted(absent[0])}, so its sensitivity is unknown.")
    missed = {name: target for name, target in least.items() if found[name] < target - _ROUNDING}
    missed |= {
        name: goal for name, goal in _missed_own_targets(old, new, dataset).items() if name not in least
    }
    changes = schema_changes(old.model, new.model)
    removed = [] if options.allow_removed else changes.classes_removed + changes.concepts_removed
    return Comparison(
        passed=not (fallen or missed or removed),
        failures=fallen,
        missed_sensitivities=missed,
        removed=removed,
        collapsed=[part.name for part in classes if part.has_collapsed],
        max_drop=options.max_drop,
        old=old.side,
        new=new.side,
        images=len(dataset),
        metrics=metrics,
        classes=sorted(classes, key=lambda part: part.change.difference),
        concepts=sorted(concepts, key=lambda part: part.change.difference),
        flipped=_changed_answers(old, new, dataset),
        schema_changes=changes,
    )


def _accuracy(old: _Answers, new: _Answers, units: NDArray[np.intp], rows: NDArray[np.bool_]) -> Change:
    return Bootstrap(units[rows]).paired(old.right[rows], new.right[rows])


def _missed_own_targets(old: _Answers, new: _Answers, dataset: Dataset) -> dict[str, float]:
    """A target holds on average, so test images often miss it by chance. That is excused only while the
    interval reaches it, and the new model finds as much as the old."""
    missed = {}
    for name, goal in Goals.of(new.model.calibration).sensitivity.items():
        rows = dataset.labels == dataset.classes.index(name)
        found, interval = share(new.right[rows], dataset.units()[rows])
        if (
            found is not None
            and interval
            and (interval[1] < goal or found < min(goal, old.right[rows].mean()))
        ):
            missed[name] = goal
    return missed


def _changed_answers(old: _Answers, new: _Answers, dataset: Dataset) -> list[ChangedAnswer]:
    true, before, after = (np.array(dataset.classes)[side.labels].tolist() for side in (dataset, old, new))
    rows = np.flatnonzero(old.labels != new.labels)
    return [
        ChangedAnswer(path=dataset.paths[row], true=true[row], old=before[row], new=after[row])
        for row in sorted(rows, key=lambda row: (not old.right[row], not new.right[row]))
    ]
