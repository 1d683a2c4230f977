"""The model card. Whatever changes the model writes the measured sections anew. The rest is its maker's."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gcbm_serve.bundle.artifacts import CARD_FILE
from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.bundle.results import CLASS_FIGURES, Figure, Results
from gcbm_serve.system.storage import write_text
from training.data import Ledger
from training.data.splitting.ledger import USES
from training.runs.trials import SearchRecord
from training.settings.families import family_of
from training.settings.run import Settings

Sections = dict[str, str | None]
"""Markdown by its heading. None leaves a section as it is."""

_USED_FOR = {
    "train": "Training",
    "val": "Choosing the epoch and the settings, and calibrating",
    "tuning": "Tuning for speed, without labels",
    "calibration": "Calibrating on other data",
    "test": "Testing, and nothing else",
    "left out": "Nothing, as they are copies of others or of their groups",
}
_NO_TERMS = "Its maker has stated no licence for the data or the model."
_LIMITS = (
    "It names one of its classes for any image, even one that shows none of them. "
    "`needs_review` marks an image of another kind, but may miss an unknown class of the same kind.",
    "Its figures hold for images like its test images. Another site, device or population needs a new test.",
)
_OUTLINE = (
    "It reads the outline that someone drew. If they knew the class, the outline may carry that knowledge, "
    "and its figures then hold only for outlines that are drawn in the same way."
)
_OF_SUBGROUPS = ("class_accuracy", "balanced_accuracy", "coverage", "unmarked_accuracy")


def new_card(model: ModelDescription, settings: Settings) -> str:
    """The maker's sections, as the settings give them."""
    card = settings.card
    encoder = f"`{model.encoder.name}` at `{model.encoder.revision}`" if model.encoder else "not named"
    if model.encoder and model.encoder.is_local:
        encoder = f"a local model, `{model.encoder.revision}`"
    facts = {
        "Model": f"`{model.model}`",
        "Encoder": f"{encoder}, {'fine-tuned' if settings.fine_tune else 'frozen'}",
        "Classes": f"{len(model.classes)}: {_some(model.classes)}",
        "Concepts": f"{len(model.concepts)}: {_some(model.concepts)}",
        "Seed": str(settings.seed),
    }
    if model.preprocessing:
        facts["Sees"] = model.preprocessing.summary() + (
            f", of the central {settings.crop:.0%}" if settings.crop else ""
        )
    if family_of(settings.model).reads_embeddings:
        facts["Decides from"] = "The concepts' embeddings, which can hold what no concept says"
    if given := [group.name for group in model.groups if group.fact]:
        facts["Facts"] = f"{_some(given)}. They are given, and its figures are with them"
    if model.cases:
        facts["Cases"] = "One answer for several views. Its figures count cases"
    sections = {
        "Model": _table(("Part", "Is"), facts.items()),
        "Data": card.credit,
        "Terms": card.terms or f"{_NO_TERMS} The encoder's weights have a licence of their own.",
        "Limits": "\n".join(
            f"- {limit}" for limit in (*card.limits, *[_OUTLINE] * settings.outline, *_LIMITS)
        ),
    }
    parts = [f"# {card.title or 'Concept bottleneck model'}", card.summary]
    parts += [f"## {heading}\n\n{text.strip()}" for heading, text in sections.items() if text]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def read_card(folder: Path) -> str | None:
    """Its maker may have edited it, or deleted it."""
    file = folder / CARD_FILE
    return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else None


def write_card(folder: Path, card: str, sections: Sections) -> None:
    """`card`, with these `sections` in place of its own. New ones go before its terms."""
    for heading, text in sections.items():
        if text is not None:
            own = re.search(rf"^## {heading}\n.*?(?=^## |\Z)", card, re.MULTILINE | re.DOTALL)
            place = own or re.search(r"(?=^## (Terms|Limits)\n)|\Z", card, re.MULTILINE)
            assert place is not None
            before, after = card[: place.start()].rstrip(), card[place.end() :]
            card = f"{before}\n\n## {heading}\n\n{text.strip()}\n\n{after}".rstrip() + "\n"
    write_text(folder / CARD_FILE, card)


def measured_sections(model: ModelDescription, ledger: Ledger | None) -> Sections:
    return {
        "What the images were used for": _uses(ledger) if ledger else None,
        "Edits": _edits(model),
        "Operating point": _operating_point(model),
        "Results on the test split": _results(model),
        "Subgroups": _subgroups(model.results),
    }


def versions_section(model: ModelDescription, created: str, facts: Mapping[str, str]) -> Sections:
    rows = {"`model_id`": model.model_id, "Written": created, **facts}
    return {"Versions": _table(("Part", "Is"), rows.items())}


def chosen_from(search: SearchRecord) -> str:
    rows = (
        (one.title + " **(chosen)**" * (at == search.chosen), f"{one.loss:.3f}", f"{one.operations:.2g}")
        for at, one in enumerate(search.trials)
    )
    return (
        f"These were compared on {search.images:,} held-out images, and on no test image. Of those whose "
        "loss was as low as any, the cheapest was kept."
        f"{' The search was interrupted.' * search.interrupted}\n\n"
    ) + _table(("Model", "Loss", "Billion operations"), rows)


def _uses(ledger: Ledger) -> str:
    learned = {"val": "Training, and out of fold for choosing the settings and calibrating"}
    purposes = _USED_FOR | (learned if ledger.learns_validation else {})
    counts = {use: ledger.count(use) for use in USES}
    rows = [
        (purposes[use], f"{images:,}", "" if use == "left out" else f"{groups:,}")
        for use, (images, groups) in counts.items()
        if images
    ]
    named = f"The column {as_text(column)} names" if (column := ledger.group_by) else "No column names"
    return (
        f"{_table(('Used for', 'Images', 'Groups'), rows)}\n\n"
        f"A group is the images of one subject, or the copies of one image. {named} the groups."
    )


def _edits(model: ModelDescription) -> str | None:
    lists = ((edit, "\n".join(f"- {as_text(line)}" for line in edit.outcome)) for edit in model.edits)
    return (
        "\n\n".join(f"On {edit.created[:10]}, from `{edit.model_id}`:\n\n{text}" for edit, text in lists)
        or None
    )


def _operating_point(model: ModelDescription) -> str:
    calibration = model.calibration
    if not calibration.is_fitted:
        return "It is not calibrated, so it marks nothing for review."
    threshold, evidence = calibration.threshold, calibration.evidence
    target = f"{100 * threshold.target_accuracy:g}%"
    lines = [
        f"An answer needs review up to a confidence of {threshold.confidence:.2%}, so that {target} of the "
        "others are right. So does any answer for a novel image."
        if threshold.confidence < 1
        else f"Every answer needs review, as no confidence is enough for an accuracy of {target}.",
        *(
            f"Labels are chosen so as to find {one.target_sensitivity:.1%} of {as_text(one.name)}."
            for one in calibration.rule
            if one.target_sensitivity
        ),
    ]
    for names, sentence in (
        ([one.name for one in calibration.rule if one.preference], "The label leans towards the rare {}."),
        ([band.name for band in threshold.bands], "Review is stricter for {}."),
        (threshold.unprotected, "The target can't be held for {}."),
        ([model.classes[at] for at in calibration.uncalibrated], "It is not calibrated for {}."),
    ):
        lines += [sentence.format(_some(names))] if names else []
    kind = "out-of-fold" if evidence.out_of_fold else "held-out"
    lines.append(
        f"This was set on {evidence.images:,} {kind} images, at a temperature of {model.temperature:.2f}."
    )
    return "\n".join(f"- {line}" for line in lines)


def _results(model: ModelDescription) -> str:
    unmeasured = "Its accuracy has not been measured as it now decides. `gcbm evaluate` does that."
    if (results := model.results) is None:
        rows = [(f"`{name}`", f"{value:.4f}") for name, value in model.metrics.items() if value is not None]
        parts = [_table(("Metric", "Value"), rows)] if rows else []
    else:
        header = ("Metric", "Value", "95% interval", "Images")
        parts = [
            f"This very model, on {results.images:,} images in {results.groups:,} groups that had no part in "
            "making it. The intervals allow for how alike the images of a group are.",
            _table(header, ((f"`{name}`", *one.cells()) for name, one in results.figures.items())),
        ]
        if results.is_of_another_site:
            parts.insert(1, "It was since calibrated on other data. These figures say nothing of that data.")
        if results.classes:
            parts.append(_by_name("Class", results.classes, CLASS_FIGURES))
        if results.weak_concepts:
            parts.append(
                f"It reads these concepts little better than chance: {_some(results.weak_concepts)}."
            )
    return "\n\n".join([*parts, *[unmeasured] * (model.metrics.get("class_accuracy") is None)])


def _subgroups(results: Results | None) -> str:
    if results is None or not results.subgroups:
        return "None were measured. `subgroups` under `[card]` names their columns, such as the site."
    return "\n\n".join(
        _by_name(as_text(name), rows, _OF_SUBGROUPS) for name, rows in results.subgroups.items()
    )


def _by_name(title: str, rows: Mapping[str, Mapping[str, Figure]], columns: Sequence[str]) -> str:
    """The first of the `columns` is one that every row has."""
    return _table(
        (title, "Images", *(f"`{column}`" for column in columns)),
        (
            (
                as_text(name) or "(blank)",
                f"{own[columns[0]].images:,}",
                *(str(own.get(c, "")) for c in columns),
            )
            for name, own in rows.items()
        ),
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _some(names: Sequence[str], most: int = 6) -> str:
    return ", ".join(map(as_text, names[:most])) + (", ..." if len(names) > most else "")


def as_text(name: str) -> str:
    """A name from the user's data, escaped so that Markdown shows it as it is."""
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", " ".join(name.split()))
