"""What a report is about: a model's answers for its test images, or out-of-fold answers for all of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.decision.edited_head import edited
from gcbm_serve.decision.rule import Rule
from gcbm_serve.errors import DataError, SettingsError, quoted
from gcbm_serve.records.calibration import UNCALIBRATED, Assessment, Assessor
from gcbm_serve.records.contract import Floats, Outputs
from gcbm_serve.system.terminal import notice
from training.calibration.calibrate import Answered, calibrate
from training.calibration.fit import Goals
from training.calibration.novelty import limit_out_of_fold
from training.data import Dataset, draw_folds
from training.editing.applying import with_edit
from training.editing.erasure import fit_erasure, ignored_in
from training.features.batches import Rows
from training.features.places import with_places
from training.features.source import FrozenFeatures, feature_source
from training.fitting.folds import Folded, FoldedRules, restoring
from training.metrics.classes import Probs
from training.metrics.probe import baselines
from training.metrics.summary import with_facts
from training.metrics.suspects import Suspect, suspect_classes, suspect_concepts
from training.models.inputs import Inputs
from training.runs.held_out import testing_images, training_images
from training.runs.opened import OpenedModel
from training.runs.run import list_edges
from training.settings.data import holds_embeddings


@dataclass(frozen=True)
class Subject:
    opened: OpenedModel
    dataset: Dataset
    answers: Outputs
    """Without overrides."""
    assessment: Assessment
    baselines: dict[str, Probs]
    """The class probabilities of simpler models, for the same images."""
    by: str | None
    """The column that the figures are split by."""
    maps: Callable[[Rows], Floats] | None
    """For some of the images, `[N, K, rows, columns]`. None if the model can't locate."""
    kind: str = "test"
    inputs: Inputs | None = None
    """All of the run's images and their features, if those can serve to train other models."""

    @property
    def model(self) -> ModelDescription:
        return self.opened.description

    @cached_property
    def suspects(self) -> dict[str, list[Suspect]]:
        """A label-free model's concepts are scores, which can't tell against a label."""
        are_probabilities = self.model.concept_kind == "probability"
        return {
            "Classes": suspect_classes(self.assessment.class_probs, self.dataset),
            "Concepts": suspect_concepts(self.answers.concept_probs, self.dataset)
            if are_probabilities
            else [],
        }

    @property
    def copies(self) -> tuple[tuple[str, ...], ...]:
        """Those of all the data. On its own data, training has found them."""
        ledger = self.opened.ledger
        return (
            ledger.copies
            if ledger and (self.opened.on_own_data or self.kind != "test")
            else self.dataset.copies
        )


def tested(opened: OpenedModel, by: str | None) -> Subject:
    dataset = testing_images(opened.read(), opened)
    if by:
        dataset.column(by)  # A wrong name should not cost the encoding of every image.
    answers, simpler, inputs = opened.answers(dataset), {}, None
    is_frozen = not opened.settings.fine_tune
    if opened.on_own_data and is_frozen and not _unfit(opened) and not holds_embeddings(opened.data):
        try:
            inputs = _own_inputs(opened)
            simpler = _baselines_of_test_split(inputs, dataset)
        except DataError as error:
            notice(f"There is no linear probe to compare with. {error}")
    maps = (lambda rows: opened.maps(dataset.take(rows))) if opened.description.places else None
    assessment = Assessor(opened.description.calibration)(with_facts(opened.description, answers, dataset))
    return Subject(opened, dataset, answers, assessment, simpler, by, maps, inputs=inputs)


def cross_validated(opened: OpenedModel, count: int, by: str | None) -> Subject:
    """The run's settings, trained anew without each fold. A fold is calibrated on the others' answers."""
    if count < 2:
        raise SettingsError(f"--folds takes a whole number from 2 up, not {quoted(count)}.")
    if reason := _unfit(opened) or (opened.settings.data.concepts and "its concepts are in words"):
        raise SettingsError(f"--folds can't cross-validate {opened.name}: {reason}.")
    if opened.description.classes != opened.description.trained_classes:
        raise SettingsError(
            f"--folds can't cross-validate {opened.name}: no fold can learn its added classes."
        )
    assert opened.run is not None
    model, inputs = opened.description, _own_inputs(opened)
    dataset, features = inputs.dataset, inputs.features
    if by:
        dataset.column(by)
    folds = draw_folds(dataset, count, opened.settings.seed)
    if folds.max() + 1 < count:
        raise DataError(f"The data has too few images or groups for {count} folds. Give fewer.")
    if model.places and model.preprocessing:
        placed = with_places(dataset, opened.settings.data, model.preprocessing, model.places.grid)
        inputs = replace(inputs, dataset=placed)
    inputs = inputs.with_splits(np.where(dataset.splits == "val", "val", "train"))
    folded = Folded.train(inputs, opened.settings, folds)
    answers = folded(folded.states)
    spreads = folded.seen_and_held_out() if opened.settings.fine_tune else []

    assessments, rules, simpler = [], [], []
    for number, fold in enumerate(folded.trained):
        held, others = np.flatnonzero(folds == number), np.flatnonzero(folds != number)
        rest, read, fold_model = dataset.take(others), fold.answers(np.arange(len(dataset))), fold.model
        trained_on = Answered(rest, read.take(others).take)
        of_others = spreads[:number] + spreads[number + 1 :]
        goals = Goals.of(model.calibration).among([model.classes[label] for label in set(rest.labels)])
        unweighed = model.model_copy(
            update={
                "weighing": fold_model.weighing(model),
                "edges": list_edges(fold_model, model),
                "calibration": UNCALIBRATED,
                "edits": (),
            }
        )
        described = calibrate(
            unweighed,
            replace(answers, state=read.state).take(others),
            rest,
            goals,
            trained_on,
            novel_from=limit_out_of_fold(of_others) if of_others else None,
            settings=opened.settings,
        )
        if model.rules:
            states = np.pad(read.state[others], [(0, 0), (0, 1)], constant_values=number)
            erasure = (
                fit_erasure(states, rest, ignored) if (ignored := ignored_in(model.rules, model)) else None
            )
            described = with_edit(described, Rule(described, folded).weighing, model.rules, erasure=erasure)
        rules.append(Rule(described, edited(folded, described)))
        own = replace(rules[-1].read(folded.states[held]), state=read.state[held])
        assessments.append(Assessor(described.calibration)(with_facts(described, own, dataset.take(held))))
        simpler.append(baselines(dataset, features, others, held))

    order = restoring(folds)
    fields = zip(*assessments, strict=True)
    probs, novelty, reasons, labels, _ = (np.concatenate(field)[order] for field in fields)
    assessment = Assessment(probs, novelty, reasons.tolist(), labels, labels)
    joined = {name: np.concatenate([each[name] for each in simpler])[order] for name in simpler[0]}
    maps = folded.maps if model.places else None
    opened = replace(opened, rule=FoldedRules(rules), run=None)
    answers = opened.rule(folded.states)
    return Subject(opened, dataset, answers, assessment, joined, by, maps, "out-of-fold")


def _unfit(opened: OpenedModel) -> str | None:
    """Why its features can't serve to train another model."""
    if opened.run is None:
        return "its run is no longer beside it"
    if opened.predictor and opened.predictor.manifest.tuning:
        return "it is tuned, so give its run"
    return None


def _own_inputs(opened: OpenedModel) -> Inputs:
    """All of the run's images, with the splits and corrections that it was trained with.

    A fine-tuned encoder has learned their labels, so they get it as it was before.
    """
    run = opened.run
    assert run is not None
    dataset = training_images(run, opened.data, opened.images)
    if not opened.settings.fine_tune:
        return Inputs(dataset, FrozenFeatures(opened.features(dataset)))
    encoder = run.pretrained_encoder()
    return Inputs(dataset, feature_source(dataset, encoder, opened.settings), encoder)


def _baselines_of_test_split(inputs: Inputs, test: Dataset) -> dict[str, Probs]:
    dataset, features = inputs.dataset, inputs.features
    row_of = {path: row for row, path in enumerate(dataset.paths)}
    if dataset.roi and len(row_of) < len(dataset):  # An image may have several regions.
        rows = dataset.rows("test")
    else:
        rows = np.array([row_of.get(path, -1) for path in test.paths])
    if len(rows) != len(test) or (rows < 0).any():
        return {}
    return baselines(dataset, features, np.flatnonzero(dataset.splits != "test"), rows)
