"""Predictions and models as text for a terminal."""

from collections.abc import Iterable, Mapping

from rich.table import Table
from rich.text import Text

from gcbm_serve.bundle.manifest import ModelDescription, edge_weights
from gcbm_serve.bundle.results import Figures, Results
from gcbm_serve.decision.track_records import described
from gcbm_serve.records.calibration import NOVEL, UNCALIBRATED_CLASS, Calibration, Leaning
from gcbm_serve.records.concepts import SEPARATOR
from gcbm_serve.records.prediction import (
    ConceptPrediction,
    Contrast,
    GroupShare,
    Location,
    Prediction,
    ReviewerTrust,
    Suggestion,
)
from gcbm_serve.records.trust import ANYONE
from gcbm_serve.system.terminal import say, stdout

_ROWS, _RULES = 8, 3
_NO_PULL = 0.05


def show_prediction(title: str, prediction: Prediction) -> None:
    say(Text.assemble(f"{title}: ", (prediction.label, "bold"), f" ({prediction.confidence:.1%})"))
    if others := [c for c in prediction.classes if c.probability >= 0.001 and c.name != prediction.label]:
        say(f"  or {', '.join(f'{c.name} ({c.probability:.1%})' for c in others)}")
    if prediction.by_rule:
        likeliest = prediction.classes[0].name
        say(f"  The model leans towards this class, so as to miss less of it. {likeliest} is likelier.")
    if prediction.blank:
        say("  The model saw nearly one colour: the image is empty, or lost its contrast.", style="yellow")
    if prediction.needs_review:
        say(f"  Needs review: {_doubt(prediction)}", style="yellow")
    for one in prediction.rules[:_RULES]:
        say(f"  Rule: {one}{f' ({one.effect:+.2f})' if one.effect else ''}.")
    ranked = sorted(prediction.concepts, key=lambda concept: -abs(concept.contribution))
    shown = [
        c
        for rank, c in enumerate(ranked)
        if rank < _ROWS or c.disputed or (c.overridden and c.probability > 0)
    ]
    show_table(("Concept", "Present", "Pull", ""), map(_concept_row, shown))
    say(
        f"  Outside the concepts, the image adds {prediction.remainder:+.2f} to the lead over the next class."
    )
    if prediction.trust < 1 and any(concept.overridden for concept in prediction.concepts):
        say(f"  Your answers were weighed as {_percent(prediction.trust)} reliable.")
    if prediction.reviewer:
        say(f"  {describe_reviewer(prediction.reviewer)}")
    moved = [(c.name, f"{c.before:.1%}", f"{c.after:.1%}") for c in prediction.propagated[:_ROWS]]
    show_table(("Also moved", "From", "To"), moved)
    show_table(
        ("Similar", "Class", "Distance"), ((s.path, s.label, f"{s.distance:.2f}") for s in prediction.similar)
    )
    _show_locations(prediction.locations)
    if prediction.contrast:
        _show_contrast(prediction.label, prediction.contrast)
    if prediction.worth_checking:
        worthwhile = (one for one in prediction.suggestions if one.worthwhile)
        say(f"  Worth checking: {', '.join(_still_open(one, prediction) for one in worthwhile)}")
    elif prediction.worth_checking is not None:
        say("  No single further check would change the class.")
    say()


def _still_open(suggestion: Suggestion, prediction: Prediction) -> str:
    prefix = suggestion.name + SEPARATOR
    if not any(concept.overridden and concept.name.startswith(prefix) for concept in prediction.concepts):
        return suggestion.name
    values = ", ".join(name.removeprefix(prefix) for name in suggestion.concepts)
    return f"{suggestion.name} (still open: {values})"


def _doubt(prediction: Prediction) -> str:
    if prediction.label_if_trusted:
        return f"taken at your word (--trust 1), it is {prediction.label_if_trusted}"
    if prediction.review_reason == NOVEL:
        return f"it is unlike the training images (novelty {prediction.novelty:.2f})"
    if prediction.review_reason == UNCALIBRATED_CLASS:
        return "this class was added by its description, so its confidence is uncalibrated"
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
    say(f"  {label} leads {other} by {contrast.margin + contrast.leaning:.2f}:")
    shown, rest = contrast.groups[:_ROWS], contrast.groups[_ROWS:]
    lines = [line for group in shown for line in _findings(group)]
    besides = {
        f"{len(rest)} weaker findings": sum(one.contribution for one in rest),
        "what your answers imply of other concepts": contrast.implied,
        "the image, where you may be wrong": contrast.unreplaced,
        "how common each class is": contrast.prior,
        "the leaning, so as to miss less": contrast.leaning,
    }
    lines += [(name, pull) for name, pull in besides.items() if abs(pull) >= _NO_PULL]
    lines.append(("the image, outside the concepts", contrast.remainder))
    rows = (
        (name, "neither" if abs(pull) < _NO_PULL else label if pull > 0 else other, f"{abs(pull):.2f}")
        for name, pull in lines
    )
    show_table(("Finding", "Speaks for", "By"), rows)
    flips = ", ".join(f"{flip.name}={flip.value}" for flip in contrast.flips)
    if contrast.only_if_trusted:
        outcome = f"would be {other} with: {flips}" if flips else f"is {other}."
        say(f"  Taken at your word (--trust 1), it {outcome}")
    elif flips:
        say(f"  It would be {other} with: {flips}")
    else:
        say(f"  No answers were found that make it {other}.")


def _findings(group: GroupShare) -> list[tuple[str, float]]:
    """One line, or two if a person answered a part of the group."""

    def value(name: str) -> str:
        return "yes" if name == group.name else name.removeprefix(group.name + SEPARATOR)

    seen = ", ".join(value(name) for name in group.present if name not in group.given)
    if group.given:
        said = ", ".join(f"{value(name)} {'yes' if holds else 'no'}" for name, holds in group.given.items())
        rest = group.contribution - group.given_contribution
        return [
            (f"{group.name}: {said} (you)", group.given_contribution),
            (f"{group.name}: {seen or 'no other'}", rest),
        ]
    more = " (you)" if group.answered else f", or perhaps {value(group.because)}" if group.because else ""
    return [(f"{group.name}: {seen or 'no'}{more}", group.contribution)]


def describe_reviewer(person: ReviewerTrust) -> str:
    if not person.checked:
        return f"Nothing is known of {person.name} yet, who is taken as careful."
    weakest = ", ".join(f"{name} {_percent(share)}" for name, share in person.weakest.items())
    return (
        f"{person.name} is taken as {_percent(person.reliability)} reliable: about {person.doubted:,} of "
        f"{person.checked:,} checked answers seem to be guesses.{weakest and f' Weakest on: {weakest}.'}"
    )


def _percent(share: float) -> str:
    """Never a certainty that isn't there."""
    return f"{min(share, 0.99):.0%}"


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
        choice = f": {'a fact, ' * question.fact}{'one' if question.exclusive else 'any'} of {values}"
        say(f"  {question.name}{'' if question.concepts == (question.name,) else choice}")
    for rule in model.rules:
        say(f"Rule: {rule}")
    if edges := list(edge_weights(model.edges).items()):
        say(f"Edges ({len(edges)}), the strongest:")
        show_table(("From", "To", "Weight"), ((*pair, f"{weight:+.2f}") for pair, weight in edges[:_ROWS]))
    show_results(model)
    say(describe_trust(model))
    if model.places:
        grid, taught = model.places.grid, ", ".join(model.places.taught) or "none of them"
        say(f"It locates its concepts on a grid of {grid} by {grid}. Points or masks taught it {taught}.")
    say(describe_calibration(model))


def describe_calibration(model: ModelDescription) -> str:
    """What came of it is told of test images alone, as the others chose it."""
    calibration, results = model.calibration, model.results
    if not calibration.is_fitted:
        return "It is not calibrated, so it marks nothing for review: see gcbm calibrate."
    threshold = calibration.threshold
    rare = [one.name for one in calibration.rule if not one.target_sensitivity]
    told = [one for one in calibration.rule if one.target_sensitivity or len(rare) <= _ROWS]
    lines = [*(_describe_leaning(one, results) for one in told), _describe_threshold(calibration, results)]
    for names, sentence in (
        (rare if len(rare) > _ROWS else (), "As they are rare, the label leans towards {}."),
        ([band.name for band in threshold.bands], "To hold for each class, review is stricter for {}."),
        (threshold.unprotected, "The target can't be held for {}: some sure answers are wrong."),
        (threshold.unconfirmed, "There are too few images to confirm the target for {}."),
    ):
        if names:
            listed = ", ".join(names) if len(names) <= _ROWS else f"{len(names)} classes"
            lines.append(sentence.format(listed))
    if results is None or "coverage" not in results.figures:
        lines.append("gcbm evaluate measures what comes of this, on images that had no part in it.")
    if results and results.is_of_another_site:
        lines.append(
            "Those test images are of its training data, and say nothing of the data of its calibration."
        )
    return "\n".join(lines)


def _describe_leaning(leaning: Leaning, results: Results | None) -> str:
    target = leaning.target_sensitivity
    has_enough = (leaning.images + 1) * (1 - target) >= 1 - 1e-9
    few = "" if has_enough else f" Its {leaning.images:,} held-out images are too few to promise the target."
    cause = f"For a sensitivity of {100 * target:g}%" if target else "As it is rare"
    said = f"{cause}, the logit of {leaning.name} gains {leaning.offset:.2f}.{few}"
    figures = results.classes.get(leaning.name, {}) if results else {}
    if "specificity" not in figures:
        return said
    found, specificity = figures["sensitivity"], figures["specificity"]
    return (
        f"{said} That finds {found} of its {found.images:,} test images, at a specificity of {specificity}."
    )


def _describe_threshold(calibration: Calibration, results: Results | None) -> str:
    threshold, evidence = calibration.threshold, calibration.evidence
    images = f"{evidence.images:,} {'out-of-fold' if evidence.out_of_fold else 'held-out'} images"
    target = f"{100 * threshold.target_accuracy:g}%"
    if threshold.accuracy is None:
        return (
            f"No confidence is enough for an accuracy of {target} on {images}, so every answer needs review. "
            "Choose a lower target with gcbm calibrate --target-accuracy."
        )
    said = (
        f"For an accuracy of {target} on {images}, the review threshold is a confidence of "
        f"{threshold.confidence:.2%}."
    )
    if results is None or (coverage := results.figures.get("coverage")) is None:
        return f"{said} On those, coverage is {threshold.coverage:.1%}: that share needs no review."
    right = results.figures.get("unmarked_accuracy")
    return (
        f"{said}\nOn {coverage.images:,} test images, coverage is {coverage}: those answers need no review"
        f"{f', and {right} of them are right' if right else ''}."
    )


def describe_trust(model: ModelDescription) -> str:
    lines = [f"It weighs answers at a trust of {model.trust}, unless a call names another."]
    for name, record in model.reviewers.items():
        lines.append(
            describe_reviewer(described("Whoever gives no name" if name == ANYONE else name, record))
        )
    return "\n".join(lines)


def show_results(model: ModelDescription) -> None:
    if model.results is None:
        show_metrics(model.metrics)
    else:
        show_figures(model.results.figures, "Test images")


def show_figures(figures: Figures, counted: str) -> None:
    rows = ((name, *figure.cells()) for name, figure in figures.items())
    show_table(("Metric", "Value", "95% interval", counted), rows)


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
