"""Telling the user what was understood and what is wrong."""

from collections import Counter

from gcbm_serve.errors import DataError
from gcbm_serve.model.concepts import SEPARATOR
from gcbm_serve.system.terminal import notice
from training.data.dataset import SPLITS, Dataset
from training.data.findings import Findings, count, some

_SHOWN = 20
"""Lines of each kind before training. `--check` shows them all."""


def describe(dataset: Dataset, given_splits: set[str]) -> list[str]:
    splits = [
        f"{size:,} {split}{'' if split in given_splits else ' (drawn)'}"
        for split in SPLITS
        if (size := len(dataset.rows(split)))
    ]
    sizes = Counter(dataset.labels.tolist())
    classes = [f"{name} ({sizes[at]:,})" for at, name in enumerate(dataset.classes)]
    lines = [
        f"{count(len(dataset), 'image')} in {dataset.root}: {', '.join(splits)}",
        f"{count(len(classes), 'class')}: {some(classes)}",
    ]
    schema = dataset.schema
    exclusive = [group for group in schema.groups if group.exclusive]
    chosen = {concept for group in exclusive for concept in group.concepts}
    lone = [concept for concept in schema.concepts if concept not in chosen]
    lines.append(f"{count(len(schema.concepts), 'concept')}: {some(lone)}".removesuffix(": "))
    for group in exclusive:
        values = [concept.removeprefix(group.name + SEPARATOR) for concept in group.concepts]
        lines.append(f"  {group.name}, one of: {some(values)}")
    return lines


def report(findings: Findings, *, skip_bad: bool, in_full: bool) -> None:
    """Print the findings, and raise those that stop the work."""
    bad = findings.listed_bad_rows()
    for line in findings.notes + _cut([f"Warning: {warning}" for warning in findings.warnings], in_full):
        notice(line)
    problems = list(findings.blockers)
    if bad and skip_bad:
        notice("\n  ".join([f"Skipping {count(len(bad), 'bad row')}:", *bad]))
    elif bad:
        heading = f"Found {count(len(bad), 'bad row')}. Mend the data, or go on without with --skip-bad:"
        problems.append("\n  ".join([heading, *_cut(bad, in_full)]))
    if problems:
        raise DataError("\n".join(problems))


def _cut(lines: list[str], in_full: bool) -> list[str]:
    if in_full or len(lines) <= _SHOWN:
        return lines
    return [*lines[:_SHOWN], f"... and {len(lines) - _SHOWN:,} more, which `gcbm train --check` lists."]
