"""What can be wrong with a dataset that was read without trouble."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np

from gcbm_serve.errors import ImageError, quoted
from gcbm_serve.images.decoding import image_size
from gcbm_serve.images.regions import pixel_box
from gcbm_serve.records.concepts import SEPARATOR
from training.data.records.dataset import SPLITS, Dataset
from training.data.records.findings import Findings, count, some, some_quoted
from training.data.records.listing import Entry, Listing, Request
from training.data.records.regions import Regions


def check_regions(listing: Listing, roi: Sequence[str], findings: Findings) -> None:
    """Reject the entries whose box or mask doesn't fit their image, and count those that have none."""
    regions, whole = Regions(listing.root, listing.columns, roi), 0
    for row, entry in enumerate(listing.entries):
        try:
            size = image_size(listing.root / entry.path)
            whole += pixel_box(regions[row], size) == (0, 0, *size)
        except ImageError as error:
            findings.reject(entry.origin, str(error))
    findings.notes.append(f"Regions: {regions.columns}.")
    if whole:
        findings.warnings.append(
            f"Images without a region are seen whole: {whole:,} of {len(listing.entries):,}."
        )


def check_ties(
    entries: Sequence[Entry], identical: list[list[int]], clusters: list[list[int]], findings: Findings
) -> None:
    """Warn of identical images, or one cluster's images, on two sides of the data's own split."""
    for rows in identical:
        same = [entries[row] for row in rows]
        if _is_divided(entries, rows):
            origins = some([f"{entry.origin} ({entry.split})" for entry in same])
            findings.warnings.append(f"Duplicate across splits: {origins}.")
        if len({entry.label for entry in same}) > 1:
            origins = some([f"{entry.origin} ({quoted(entry.label)})" for entry in same])
            twice = len({entry.path for entry in same}) == 1
            kind = f"{same[0].path} is listed twice, with" if twice else "Duplicate with"
            findings.warnings.append(f"{kind} different classes: {origins}.")
    if divided := [entries[rows[0]].cluster for rows in clusters if _is_divided(entries, rows)]:
        findings.warnings.append(
            f"The given splits divide {count(len(divided), 'group')}: {some_quoted(divided)}."
        )


def _is_divided(entries: Sequence[Entry], rows: list[int]) -> bool:
    return len({entries[row].split for row in rows} - {""}) > 1


def check_learnable(dataset: Dataset, listed: Listing, given_splits: set[str], request: Request) -> None:
    """Check the classes and concepts of `dataset`, which is what is left of `listed` without its bad rows."""
    findings = request.findings
    bad = Counter(e.label for e in listed.entries if e.label and e.origin in findings.bad_rows)
    if lost := [f"{quoted(label)} ({rows:,})" for label, rows in bad.items() if label not in dataset.classes]:
        request.doubt(f"Every row of these classes is bad, so --skip-bad removes them: {some(lost, 50)}.")
    if len(dataset.classes) > 1:
        _check_splits(dataset, given_splits, request)
    else:
        found = f"only {quoted(dataset.classes[0])}" if dataset.classes else "no usable row"
        findings.blockers.append(f"Training needs at least two classes, but there is {found}.")
    values = dataset.concepts[dataset.rows("train")]
    if len(values) and request.settings.concepts is None:
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        for fault, hit in (("Constant", low == high), ("Never labelled", np.isnan(low))):
            if names := some_quoted(compress(dataset.schema.concepts, hit), 50):
                request.warn(f"{fault} in the training images: {names}.")


def _check_splits(dataset: Dataset, given_splits: set[str], request: Request) -> None:
    sizes = {s: np.bincount(dataset.labels[dataset.rows(s)], minlength=len(dataset.classes)) for s in SPLITS}
    totals = np.sum(list(sizes.values()), axis=0)
    for split in SPLITS:
        # A class with no training image is reported once, and not again for the split drawn from train.
        empty = (sizes[split] == 0) & ((sizes["train"] > 0) | (split == "train"))
        lacking = some([f"{quoted(dataset.classes[at])} ({totals[at]})" for at in np.flatnonzero(empty)], 50)
        if sizes[split].any():
            if lacking and split == "train":
                request.doubt(
                    f"These classes are only in the test or val split, so they can't be learned: {lacking}. "
                    "Give them training images, or leave them out with --classes."
                )
            elif lacking and split in given_splits:
                request.warn(f"The given {split} split has no image of: {lacking}.")
            elif lacking:
                request.warn(f"Classes too small to split, with no {split} image: {lacking}.")
        elif split == "train":
            request.findings.blockers.append("No image is in the train split.")
        elif sizes["train"].any() and (split == "val" or request.settings.test_fraction):
            request.findings.blockers.append(
                f"The classes are too small to split: no image is left for {split}. "
                "A class needs three different images, or with --group-by three groups."
            )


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
    lone = [question.name for question in schema.questions if question not in schema.groups]
    lines.append(f"{count(len(schema.concepts), 'concept')}: {some(lone)}".removesuffix(": "))
    for group in schema.groups:
        if group.exclusive:
            values = [concept.removeprefix(group.name + SEPARATOR) for concept in group.concepts]
            lines.append(f"  {group.name}, one of: {some(values)}")
        else:
            lines.append(f"  {group.name}, any of: {some(group.concepts, 6)}")
    return lines
