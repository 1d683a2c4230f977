"""An edit beside the model's labelled images: which of them break its rules, and which answers it changes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.decision.edited_head import edited
from gcbm_serve.decision.rule import Rule
from gcbm_serve.decision.terms import Terms
from gcbm_serve.errors import DataError
from gcbm_serve.monitoring.gate import Bootstrap
from gcbm_serve.records.contract import Array, Floats, Outputs
from gcbm_serve.records.edits import ExpertRule
from gcbm_serve.records.packed import Packed
from training.calibration.figures import Model, measured
from training.calibration.fit import Goals
from training.calibration.refit import recalibrated
from training.data import Dataset, Ledger
from training.editing.applying import about_ignored, about_new_classes, about_rule, with_edit, with_outcome
from training.editing.class_table import Description
from training.editing.erasure import fit_erasure, fit_offsets, ignored_in
from training.editing.new_classes import fit_discriminant, fit_lift
from training.metrics.summary import with_facts
from training.runs.held_out import calibration_images, testing_images
from training.runs.opened import OpenedModel

_MOST_IMAGES = 3000


def measured_edit(
    model: Model, opened: OpenedModel, rules: Sequence[ExpertRule], described: Sequence[Description] = ()
) -> tuple[Model, Ledger | None]:
    """`model` is the index of `opened`. The edited one is calibrated and measured anew."""
    rule = opened.rule
    assert isinstance(rule, Rule)
    dataset, ledger = opened.read(((*model.classes, *(one.name for one in described)), model)), opened.ledger
    try:
        test = testing_images(dataset, opened)
    except DataError:
        test = dataset.take(np.arange(0))
    seen = dataset.take(np.flatnonzero(~np.isin(dataset.paths, test.paths)))
    after = _fitted_edit(model, opened, rules, described, dataset, seen)
    head = edited(rule.read, after, first_edit=len(model.edits))
    sentences = [*about_new_classes(after), *_about_rules(after, seen if len(seen) else dataset)]

    # A calibration for another site, or from out-of-fold answers, can't be made again from this data.
    is_own = opened.on_own_data and not (ledger and ledger.count("calibration")[0])
    if is_own and not model.calibration.evidence.out_of_fold:
        reopened = replace(opened, description=after, rule=Rule(after, head))
        after, ledger = recalibrated(after, reopened, Goals.of(model.calibration))
    if ledger and after.edits[-1].offsets and not opened.on_own_data:
        ledger = ledger.with_images(seen, "calibration")
    if len(test):
        states = opened.states(test)
        old, new = with_facts(model, rule(states), test), Rule(after, head)(states)
        after = measured(after, new, test, opened.settings.card.subgroups)
        sentences.append(_about_change(old.labels, with_facts(after, new, test).labels, test))
    return with_outcome(after, sentences), ledger


def _fitted_edit(
    model: Model,
    opened: OpenedModel,
    rules: Sequence[ExpertRule],
    described: Sequence[Description],
    dataset: Dataset,
    seen: Dataset,
) -> Model:
    """With what the images that are `seen` tell. Those are the `dataset` less its test images."""
    assert isinstance(opened.rule, Rule)
    edit = partial(with_edit, model, opened.rule.weighing, rules, described)
    ignored = ignored_in(rules, model)
    if not (len(seen) and (ignored or described)):
        return edit()
    sample = seen.take(np.sort(np.random.default_rng(0).permutation(len(seen))[:_MOST_IMAGES]))
    states, read = opened.states(sample), opened.rule.read
    offsets = np.zeros(len(model.classes) + len(described))

    def answers(states: Floats) -> Outputs:
        after = edit(offsets=Packed.of(offsets))
        return edited(read, after, first_edit=len(model.edits))(states)

    if ignored and (erasure := fit_erasure(states, sample, ignored)):
        edit = partial(edit, erasure=erasure)
        offsets += fit_offsets(answers(states).class_logits, sample.labels, model.temperature)
    if described:
        profiles = Terms.of(after := edit(), after.weighing).profiles[len(model.classes) :]
        discriminant = fit_discriminant(answers(states), sample, profiles, described, model.temperature)
        edit = partial(edit, discriminant=discriminant)
        with suppress(DataError):
            if images := calibration_images(dataset, opened):
                held_out = images.held_out
                offsets[len(model.classes) :] = fit_lift(
                    answers(opened.states(held_out)).class_logits, held_out.labels, len(described)
                )
    return edit(offsets=Packed.of(offsets))


def _about_rules(model: ModelDescription, dataset: Dataset) -> Iterator[str]:
    edit, labels = model.edits[-1], dataset.labels_and_facts()
    for one in (one for one in edit.rules if one.rule != "ignored"):
        own = labels[dataset.labels == dataset.classes.index(one.class_ or ""), model.index[one.concept]]
        own = own[np.isfinite(own)]
        yield (
            about_rule(one, np.mean(own >= 0.5), len(own)) if len(own) else f"{one}. No label bears on that."
        )
    yield from about_ignored(model)


def _about_change(old: Array, new: Array, test: Dataset) -> str:
    before, after = old == test.labels, new == test.labels
    change = Bootstrap(test.units()).paired(before, after)
    return (
        f"Of {len(test):,} test images, {np.sum(old != new):,} get another class: "
        f"{np.sum(after & ~before):,} become right, and {np.sum(before & ~after):,} wrong. "
        f"Accuracy goes from {change.old:.1%} to {change.new:.1%}, a change that very likely lies between "
        f"{100 * change.low:+.1f} and {100 * change.high:+.1f} points."
    )
