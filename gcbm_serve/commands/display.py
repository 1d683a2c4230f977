"""Predictions and models as text for a terminal."""

from collections.abc import Iterable, Mapping

from rich.table import Table
from rich.text import Text

from gcbm_serve.bundle.manifest import ModelDescription, edge_weights
from gcbm_serve.records.calibration import NOVEL, Calibration, Leaning
from gcbm_serve.records.concepts import SEPARATOR
from gcbm_serve.records.prediction import ConceptPrediction, Contrast, GroupShare, Location, Prediction
from gcbm_serve.system.terminal import say, stdout

_ROWS = 8


def show_prediction(title: str, prediction: Prediction) -> None:
    say(Text.assemble(f"{title}: ", (prediction.label, "bold"), f" ({prediction.confidence:.1%})"))
    if others := [c for c in prediction.classes if c.probability >= 0.001 and c.name != prediction.label]:
        say(f"  or {', '.join(f'{c.name} ({c.probability:.1%})' for c in others)}")
    if prediction.by_rule:
        say(f"  The sensitivity target gave this label. The pulls are for {prediction.classes[0].name}.")
    if prediction.blank:
        say("  The model saw nearly one colour: the image is empty, or lost its contrast.", style="yellow")
    if prediction.needs_review:
        say(f"  Needs review: {_doubt(prediction)}", style="yellow")
    ranked = sorted(prediction.concepts, key=lambda concept: -abs(concept.contribution))
    shown = [
        c
        for rank, c in enumerate(ranked)
        if rank < _ROWS or c.disputed or (c.overridden and c.probability > 0)
    ]
    show_table(("Concept", "Present", "Pull", ""), map(_concept_row, shown))
    if prediction.trust < 1 and any(concept.overridden for concept in prediction.concepts):
        say(f"  Your answers were weighed as {prediction.trust:.0%} reliable.")
    moved = [(c.name, f"{c.before:.1%}", f"{c.after:.1%}") for c in prediction.propagated[:_ROWS]]
    show_table(("Also moved", "From", "To"), moved)
    _show_locations(prediction.locations)
    if prediction.contrast:
        _show_contrast(prediction.label, prediction.contrast)
    if prediction.worth_checking:
        say(f"  Worth checking: {', '.join(s.name for s in prediction.suggestions if s.worthwhile)}")
    elif prediction.worth_checking is not None:
        say("  No further check is worth making.")
    say()


def _doubt(prediction: Prediction) -> str:
    if prediction.label_if_trusted:
        return f"taken at your word (--trust 1), it is {prediction.label_if_trusted}"
    if prediction.review_reason == NOVEL:
        return f"it is unlike the training images (novelty {prediction.novelty:.2f})"
    return "the confidence is low"


def _concept_row(concept: ConceptPrediction) -> tuple[str, ...]:
    note = "set, disputed" if concept.disputed else "set" if concept.overridden else ""
    return concept.name, f"{concept.probability:.0%}", f"{concept.contribution:+.2f}", note


def _show_locations(locations: list[Location]) -> None:
    rows = ((one.name, f"{one.x:.2f}", f"{one.y:.2f}", "" if one.taught else "*") for one in locations)
    show_table(("Read at", "x", "y", ""), rows)
    if not all(one.taught for one in locations):
        say("  * No point or mask taught it. This is where the model looked, which need not be where it is.")


def _show_contrast(label: str, contrast: Contrast) -> None:
    other = contrast.class_
    if other == label:
        say(f"  {other} is the label itself.")
        return
    say(f"  {label} leads {other} by {contrast.margin:.2f}:")
    rows = (
        (_finding(one), label if one.contribution > 0 else other, f"{abs(one.contribution):.2f}")
        for one in contrast.groups[:_ROWS]
    )
    show_table(("Finding", "Speaks for", "By"), rows)
    flips = ", ".join(f"{flip.name}={flip.value}" for flip in contrast.flips)
    flips += " (at --trust 1)" * contrast.only_if_trusted
    say(f"  It would be {other} with: {flips}" if flips else f"  No answers were found that make it {other}.")


def _finding(group: GroupShare) -> str:
    if group.present in ([], [group.name]):
        return f"{group.name}: {'yes' if group.present else 'no'}"
    return f"{group.name}: {', '.join(name.removeprefix(group.name + SEPARATOR) for name in group.present)}"


def show_model(title: str, model: ModelDescription) -> None:
    encoder = "not named: the model was trained from embeddings alone"
    if model.encoder and model.preprocessing:
        encoder = f"{model.encoder.name} at {model.encoder.revision}, {model.preprocessing.summary()}"
    say(title, style="bold")
    say(f"Model: {model.model}, id {model.model_id}")
    say(f"Encoder: {encoder}")
    say(f"Classes ({len(model.classes)}): {', '.join(model.classes)}")
    say(f"Concepts ({len(model.concepts)}):")
    for question in model.questions:
        values = ", ".join(name.removeprefix(question.name + SEPARATOR) for name in question.concepts)
        choice = f": {'one' if question.exclusive else 'any'} of {values}"
        say(f"  {question.name}{'' if question.concepts == (question.name,) else choice}")
    if edges := list(edge_weights(model.edges).items()):
        say(f"Edges ({len(edges)}), the strongest:")
        show_table(("From", "To", "Weight"), ((*pair, f"{weight:+.2f}") for pair, weight in edges[:_ROWS]))
    show_metrics(model.metrics)
    say(describe_trust(model))
    if model.places:
        grid, taught = model.places.grid, ", ".join(model.places.taught) or "none of them"
        say(f"It locates its concepts on a grid of {grid} by {grid}. Points or masks taught it {taught}.")
    say(describe_calibration(model.calibration))


def describe_calibration(calibration: Calibration) -> str:
    if not calibration.is_fitted:
        return "It is not calibrated, so it marks nothing for review: see gcbm calibrate."
    threshold = calibration.threshold
    lines = [*map(_describe_leaning, calibration.rule), _describe_threshold(calibration)]
    for names, sentence in (
        ([band.name for band in threshold.bands], "To hold for each class, review is stricter for {}."),
        (threshold.unprotected, "The target can't be held for {}: some sure answers are wrong."),
        (threshold.unconfirmed, "There are too few images to confirm the target for {}."),
    ):
        if names:
            listed = ", ".join(names) if len(names) <= _ROWS else f"{len(names)} classes"
            lines.append(sentence.format(listed))
    return "\n".join(lines)


def _describe_leaning(leaning: Leaning) -> str:
    target = leaning.target_sensitivity
    has_enough = (leaning.images + 1) * (1 - target) >= 1 - 1e-9
    few = "" if has_enough else " That is too few images to promise the target."
    return (
        f"For a sensitivity of {100 * target:g}%, the logit of {leaning.name} gains {leaning.offset:.2f}. "
        f"That finds {leaning.sensitivity:.1%} of its {leaning.images:,} held-out images, "
        f"at a specificity of {leaning.specificity:.1%}.{few}"
    )


def _describe_threshold(calibration: Calibration) -> str:
    threshold, evidence = calibration.threshold, calibration.evidence
    images = f"{evidence.images:,} {'out-of-fold' if evidence.out_of_fold else 'validation'} images"
    target = f"{100 * threshold.target_accuracy:g}%"
    if threshold.accuracy_interval is None:
        return (
            f"No confidence is enough for an accuracy of {target} on {images}, so every answer needs review. "
            "Choose a lower target with gcbm calibrate --target-accuracy."
        )
    low, high = threshold.accuracy_interval
    return (
        f"For an accuracy of {target}, the review threshold is a confidence of {threshold.confidence:.2%}.\n"
        f"On {images}, coverage is {threshold.coverage:.1%}: those answers need no review, "
        f"and {threshold.accuracy:.1%} of them are right (95% interval {low:.1%} to {high:.1%})."
    )


def describe_trust(model: ModelDescription) -> str:
    if not model.weighs:
        return "It takes answers at their word. gcbm calibrate equips it to weigh them."
    said = f"It weighs answers, at a trust of {model.trust} unless a call names another."
    if not model.weighing.descriptions:
        return said
    ranked = [model.questions[at].name for at in model.weighing.difficulty.unpack().argsort()]
    return (
        f"{said} By people's answers about {model.weighing.descriptions:,} images, "
        f"the most reliable question is {ranked[0]}, and the least {ranked[-1]}."
    )


def show_metrics(metrics: Mapping[str, object]) -> None:
    """List the metrics that are single fractions."""
    rows = [(name, f"{value:.4f}") for name, value in metrics.items() if isinstance(value, float)]
    show_table(("Metric", "Value"), rows)


def show_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    """Without rows, it shows nothing."""
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
    for column in header:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    if table.row_count:
        stdout.print(table)
