"""`gcbm calibrate --answers`: what people said of images whose class is known, or that several have read."""

from collections.abc import Iterator
from pathlib import Path

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.decision.rule import Rule
from gcbm_serve.decision.track_records import Reading, Sitting, track_records
from gcbm_serve.errors import DataError, did_you_mean, quoted
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.records.trust import ANYONE, TrackRecord, reviewer_key
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables import clean_path, open_table, roles
from gcbm_serve.tables.cells import Names, is_unknown
from gcbm_serve.tables.concept_columns import ConceptColumns
from gcbm_serve.tables.override_table import concept_positions, reviewer_position

_FEW = 20


def with_answers(rule: Rule, source: Path) -> dict[str, TrackRecord]:
    """The model's `reviewers`, with what the table at `source` shows of each, and of them all together."""
    model, classes = rule.model, Names(rule.model.classes)
    images: dict[str, tuple[list[Reading], set[str]]] = {}
    for image, label, reading in _in_table(source, model):
        readings, labels = images.setdefault(image, ([], set()))
        labels |= {label} - {""}
        readings += [reading] if (reading.override >= 0).any() else []
    said = [(readings, labels) for readings, labels in images.values() if len(readings) > (not labels)]
    if not said:
        raise DataError(
            f"No row of {source} has both a class and an answer about a concept, nor an image two readers."
        )
    known = [(readings, labels) for readings, labels in said if all(map(classes.find, labels))]
    if strange := [label for _, labels in said for label in labels if classes.find(label) is None]:
        cause = f"the model has no class {quoted(strange[0])}.{did_you_mean(strange[0], model.classes)}"
        if not known:
            raise DataError(f"{source}: {cause}")
        notice(f"{source}: left out {len(said) - len(known):,} of {len(said):,} images. For one, {cause}")
    if len(known) < _FEW:
        notice(f"Answers about {len(known)} images say little, so the reliabilities are rough.")

    def agreed(labels: set[str]) -> int | None:
        found = {model.classes.index(classes.require(label, "no class")) for label in labels}
        return found.pop() if len(found) == 1 else None

    return model.reviewers | track_records(
        rule, (Sitting(readings, agreed(labels)) for readings, labels in known)
    )


def reliabilities(model: ModelDescription) -> dict[str, float] | None:
    """For each question, the chance that anyone's answer is sound. None until answers have shown that."""
    if (record := model.reviewers.get(ANYONE)) is None:
        return None
    return {question.name: record.reliability_on(question.name) for question in model.questions}


def _in_table(file: Path, model: ModelDescription) -> Iterator[tuple[str, str, Reading]]:
    """Each row's image, class and answers. No image is read: a path only says which rows are of one."""
    columns = ConceptColumns(model)
    with open_table(file) as table:
        label, image = (
            table.find_column([name for name in names if not columns.find(name)])
            for names in (roles.ANY_LABEL, roles.IMAGE)
        )
        reviewer = reviewer_position(table, columns)
        if label is None and None in (image, reviewer):
            raise DataError(f"{table.name} has no column for each image's true class. Name one 'label'.")
        positions = concept_positions(table, image, label, columns)
        for row in table:
            with table.errors_at(row):
                cells = (columns.overrides(name, row.cells[at]) for name, at in positions.items())
                override = parse_overrides(
                    {name: value for cell in cells for name, value in cell.items()}, model
                )
            path, given, name = ("" if at is None else row.cells[at] for at in (image, label, reviewer))
            is_shared = path and reviewer is not None  # Otherwise two rows may be one person's.
            key = clean_path(path) if is_shared else f"\0{row.number}"
            yield (
                key,
                "" if is_unknown(given) and given not in model.classes else given,
                Reading(reviewer_key(name), override),
            )
