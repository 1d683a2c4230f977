"""What can be wrong with a dataset that was read without trouble."""

from collections import Counter
from itertools import compress

import numpy as np

from gcbm_serve.errors import quoted
from gcbm_serve.records.concepts import SEPARATOR
from gcbm_serve.tables.cells import Names
from gcbm_serve.tables.roi_columns import box_columns
from training.data.records.dataset import SPLITS, Dataset
from training.data.records.findings import count, some, some_quoted
from training.data.records.listing import LEFT_OUT, Listing, Request, rows_by


def check_ties(
    listing: Listing, copies: list[list[int]], clusters: list[list[int]], request: Request
) -> None:
    """Warn of copies with different classes, and of a cluster on two sides of the data's own split."""
    entries, regions = listing.entries, listing.region_cells(request.settings.roi)
    boxes = box_columns(
        name for name in listing.columns if not Names(request.settings.ignore_columns).find(name)
    )
    if boxes and not request.settings.roi and len(set(listing.paths)) < len(entries):
        request.doubt(
            f"Some images have several rows, and {some_quoted(boxes)} may say which object each is about. "
            "Give the box's columns with --roi, or name them in --ignore-columns."
        )
    for rows in copies:
        # An image may hold several objects, each with a region and a class of its own.
        for alike in rows_by((regions[row],) for row in rows):
            same = [entries[rows[at]] for at in alike]
            if len({entry.label for entry in same}) > 1:
                origins = some([f"{entry.origin} ({quoted(entry.label)})" for entry in same])
                twice = len({entry.path for entry in same}) == 1
                kind = f"{same[0].path} is listed twice, with" if twice else "Duplicate with"
                request.warn(f"{kind} different classes: {origins}.")
    splits_of = ((entries[rows[0]].cluster, {entries[row].split for row in rows}) for rows in clusters)
    if divided := [cluster for cluster, splits in splits_of if len(splits - {"", LEFT_OUT}) > 1]:
        request.warn(f"The given splits divide {count(len(divided), 'group')}: {some_quoted(divided)}.")


def check_learnable(dataset: Dataset, listed: Listing, given_splits: set[str], request: Request) -> None:
    """Check the classes and concepts of `dataset`, which is what is left of `listed` without its bad rows."""
    findings = request.findings
    bad = Counter(e.label for e in listed.entries if e.label and e.origin in findings.bad_rows)
    lost = [f"{quoted(label)} ({rows:,})" for label, rows in bad.items() if label not in dataset.classes]
    if lost and request.settings.skip_bad:
        request.doubt(
            f"Every row of these classes is bad: {some(lost, 50)}. "
            "Mend them, or name the others in --classes."
        )
    if len(dataset.classes) > 1:
        _check_splits(dataset, given_splits, request)
    else:
        found = f"only {quoted(dataset.classes[0])}" if dataset.classes else "no usable row"
        request.block(f"Training needs at least two classes, but there is {found}.")
    values = dataset.labels_and_facts()[dataset.rows("train")]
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
                request.warn(
                    f"These classes are only in the test or val split, so they can't be learned: {lacking}. "
                    "Give them training images, or leave them out with --classes."
                )
            elif lacking and split in given_splits:
                request.warn(f"The given {split} split has no image of: {lacking}.")
            elif lacking:
                request.warn(f"Classes too small to split, with no {split} image: {lacking}.")
        elif split == "train":
            request.block("No image is in the train split.")
        elif sizes["train"].any() and (split == "val" or request.settings.test_fraction):
            request.block(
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
        f"{count(len(dataset), 'case' if dataset.views else 'image')} in {dataset.root}: {', '.join(splits)}",
        f"{count(len(classes), 'class')}: {some(classes)}",
    ]
    schema = dataset.schema
    lone = [question.name for question in schema.questions if question not in schema.groups]
    lines.append(f"{count(len(schema.concepts), 'concept')}: {some(lone)}".removesuffix(": "))
    for group in schema.groups:
        if group.exclusive:
            values = [concept.removeprefix(group.name + SEPARATOR) for concept in group.concepts]
            kind = "a fact" if group.fact else "in order" if group.ordered else "one of"
            lines.append(f"  {group.name}, {kind}: {some(values)}")
        else:
            lines.append(f"  {group.name}, any of: {some(group.concepts, 6)}")
    return lines
