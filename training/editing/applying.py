"""From a model's description to that of the edited model. It needs no image and no PyTorch."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import Any

import numpy as np
from scipy.special import expit, logit

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.decision.terms import Terms
from gcbm_serve.records.calibration import Calibration
from gcbm_serve.records.contract import Array, Outputs
from gcbm_serve.records.edits import Edit, ExpertRule, edited_id
from gcbm_serve.records.packed import Packed
from gcbm_serve.records.weighing import Weighing
from gcbm_serve.system.terminal import notice
from training.calibration.figures import Model, unmeasured
from training.data.records.findings import some
from training.data.records.listing import ConceptLabels
from training.editing.class_table import Description
from training.editing.erasure import ignored_in
from training.editing.rule_table import contradicting

_NEVER = -1e3  # The logit of a new class, in evidence from before it.
_DESCRIPTION_WORTH = 2  # In images.
_SURENESS = 1e-3, 0.1
_APART = 0.5  # A question tells two classes apart if one of its concepts is this much commoner in one.


def with_edit(
    model: Model,
    weighing: Weighing,
    rules: Sequence[ExpertRule],
    described: Sequence[Description] = (),
    **fitted: Any,
) -> Model:
    """`weighing` is the model's, made whole. `fitted` are further fields of the `Edit`."""
    names, weighing = tuple(one.name for one in described), _with_classes(model, weighing, described)
    edit = Edit(
        model_id=model.model_id,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        rules=tuple(rules),
        classes=names,
        temperature=model.temperature,
        weighing=weighing,
        **fitted,
    )
    changes = {
        "model_id": edited_id(model.model_id, edit),
        "edits": (*model.edits, edit),
        "classes": model.classes + names,
        "weighing": weighing,
        "calibration": _widened(model.calibration, len(model.classes), len(names)),
        "ordered_classes": model.ordered_classes and not names,
    }
    return unmeasured(model.model_copy(update=changes))


def unmeasured_edit(
    model: Model, weighing: Weighing, rules: Sequence[ExpertRule], described: Sequence[Description]
) -> Model:
    """Without labelled images, how each class looks stands in for its labels."""
    after = with_edit(model, weighing, rules, described)
    profiles = Terms.of(after, after.weighing).profiles
    broken = (
        about_rule(one, profiles[after.classes.index(one.class_), after.index[one.concept]], None)
        for one in rules
        if one.rule != "ignored" and one.class_
    )
    lacking = (
        "Its labelled images were not at hand, so it has no figures. gcbm evaluate MODEL DATA gives them."
    )
    return with_outcome(after, [*about_new_classes(after), *broken, *about_ignored(after), lacking])


def with_readings(described: Sequence[Description], answers: Outputs, labels: Array) -> list[Description]:
    """The model finds a class by how it sees it, so its `answers` for images of the class count too."""

    def seen(one: Description, own: Outputs) -> Description:
        worth = _DESCRIPTION_WORTH * np.isfinite(one.concepts)
        concepts = (own.concept_probs.sum(0) + worth * np.nan_to_num(one.concepts)) / (len(own.state) + worth)
        return one._replace(concepts=concepts, states=own.state)

    return [seen(one, answers.take(labels == at)) if one.images else one for at, one in enumerate(described)]


def carried_over(
    earlier: ModelDescription, model: ModelDescription, first_edit: int
) -> tuple[list[ExpertRule], list[Description]]:
    """The edits of an `earlier` model, as far as its successor lacks them and can take them."""
    profiles = Terms.of(earlier, earlier.weighing).profiles if earlier.edits else np.empty(0, np.float32)
    added = [
        (at, name)
        for at, name in enumerate(earlier.classes)
        if name not in (*earlier.trained_classes, *model.classes)
    ]
    described = [
        Description(name, ConceptLabels(earlier, profiles[[at]]).aligned(model).values[0], [])
        for at, name in added
    ]
    classes, rules = (*model.classes, *(one.name for one in described)), list(model.rules)
    for one in (one for edit in earlier.edits[first_edit:] for one in edit.rules if one not in model.rules):
        if (
            one.concept in model.index
            and one.class_ in (None, *classes)
            and not contradicting(one, rules, model, classes)
        ):
            rules.append(one)
        else:
            notice(
                f'The rule "{one}" ends, as it no longer fits the concepts, the classes or the other rules.'
            )
    return rules[len(model.rules) :], described


def with_outcome(model: Model, sentences: Sequence[str]) -> Model:
    last = model.edits[-1].model_copy(update={"outcome": (*model.edits[-1].outcome, *sentences)})
    return model.model_copy(update={"edits": (*model.edits[:-1], last)})


def about_new_classes(model: ModelDescription) -> Iterator[str]:
    profiles = Terms.of(model, model.weighing).profiles
    for name in model.edits[-1].classes:
        differs = np.abs(profiles - profiles[own := model.classes.index(name)]) >= _APART
        questions = [sorted({model.question_of[k] for k in np.flatnonzero(row)}) for row in differs]
        others = [(model.classes[at], found) for at, found in enumerate(questions) if at != own]
        said = f"Added {name}. Its confidence is uncalibrated, so each answer that names it needs review."
        if same := [other for other, found in others if not found]:
            said += f" It can't be told from {some(same)}: no concept sets them apart."
        if near := [
            f"{other} (by {model.questions[found[0]].name})" for other, found in others if len(found) == 1
        ]:
            said += f" One question alone tells it from {some(near)}."
        yield said


def about_rule(one: ExpertRule, present: float, images: int | None) -> str:
    """The concept is `present` in this share of the training images of the rule's class."""
    broken = 1 - present if one.rule == "required" else present
    found = f"about {broken:.0%}" if images is None else f"{round(broken * images):,} of {images:,}"
    if one.rule == "favours":
        return f"{one}. The labels have it in {found} images of that class."
    return f"{one}. The labels break that in {found} images of that class."


def about_ignored(model: ModelDescription) -> Iterator[str]:
    edit = model.edits[-1]
    if everywhere := [one.concept for one in edit.rules if one.rule == "ignored" and not one.class_]:
        yield f"Ignored: {some(everywhere, 50)}."
    yield from (f"{one}." for one in edit.rules if one.rule == "ignored" and one.class_)
    if ignored_in(edit.rules, model) and not edit.erasure:
        yield (
            "What is ignored may still act through the other concepts. To stop that takes training images "
            "that are labelled with it and without it."
        )


def _with_classes(model: ModelDescription, weighing: Weighing, described: Sequence[Description]) -> Weighing:
    """A new class is as common as the others are on average, and as true to its description."""
    if not described:
        return weighing
    assert weighing.profiles is not None
    terms, known = Terms.of(model, weighing), expit(weighing.profiles.unpack())
    doubt = np.clip(np.minimum(known, 1 - known).mean(), *_SURENESS)
    stated = np.array([one.concepts for one in described])
    profiles = _filled(stated, terms).clip(
        np.minimum(doubt, terms.average / 2), 1 - np.minimum(doubt, (1 - terms.average) / 2)
    )
    shares = weighing.shares and Packed.of(np.pad(weighing.shares.unpack(), (0, len(stated)), "mean"))
    whole = Packed.of(np.vstack([weighing.profiles.unpack(), logit(profiles)]))
    return weighing.model_copy(update={"profiles": whole, "shares": shares})


def _filled(stated: Array, terms: Terms) -> Array:
    """What a description leaves open is as usual."""
    usual = np.broadcast_to(terms.average, stated.shape)
    return terms.pinned(usual, np.nan_to_num(stated, nan=-1)).astype(np.float64)


def _widened(calibration: Calibration, classes: int, more: int) -> Calibration:
    evidence = calibration.evidence
    if evidence.logits:
        logits = np.pad(evidence.logits.unpack(), [(0, 0), (0, more)], constant_values=_NEVER)
        evidence = evidence.model_copy(update={"logits": Packed.of(logits)})
    uncalibrated = *calibration.uncalibrated, *range(classes, classes + more)
    return calibration.model_copy(update={"evidence": evidence, "uncalibrated": uncalibrated})
