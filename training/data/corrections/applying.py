"""Applying corrections to data whose splits are settled. The test split is never touched."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from gcbm_serve.errors import DataError
from gcbm_serve.system.storage import sha256_if_any
from gcbm_serve.tables.cells import Names
from training.data.reading.concept_labels import ROUNDED_ONE
from training.data.records.dataset import AddedLabel, padded
from training.data.records.findings import Findings, count, some, some_quoted
from training.data.records.listing import LEFT_OUT, UNCLASSIFIED, ConceptLabels, Entry, Listing, Request
from training.data.splitting.duplicates import identical_files

_ADDED = "Added {} to the data"
_UPDATED = "Corrected {} of the data"
_DROPPED = "Left out {} marked as none of these classes"
_UNLABELLED = "Added {} without a class, to teach the concepts"
_TESTED = "Ignored the corrections of {} in the test split, or identical or related to one there"


def apply_corrections(
    listing: Listing,
    corrections: Mapping[str, AddedLabel],
    reserved: Sequence[str],
    inherited: Collection[str],
    request: Request,
    more_classes: Sequence[str] = (),
) -> tuple[Listing, dict[str, AddedLabel]]:
    """The corrected listing, and the corrections that took effect, by their origins. A later one wins.

    An image is known by its content, so a copy under another name corrects the original. `reserved` names
    test images that the listing lacks. An earlier run took those corrections whose origins are `inherited`.
    """
    findings, roi = request.findings, request.settings.roi
    regions, give_region = listing.region_cells(roi), f"Give it as the data does, in {some_quoted(roi)}."
    corrections = _with_known_classes(corrections, [*listing.classes, *more_classes], findings)
    entries, labels = list(listing.entries), _with_room(listing.labels, len(corrections))
    by_class = _concepts_follow_class(listing)
    paths = [*listing.paths, *reserved, *(one.path for one in corrections.values())]
    image_of = {path: path for path in paths} | {
        paths[row]: paths[same[0]] for same in identical_files(listing.root, paths) for row in same
    }
    rows_of: dict[str, list[int]] = {}
    for row, entry in enumerate(entries):
        rows_of.setdefault(image_of[entry.path], []).append(row)
    held = [entry for entry in entries if entry.split in ("test", LEFT_OUT)]
    tested = {image_of[path] for path in (*reserved, *(entry.path for entry in held))}
    tested_clusters = {entry.cluster for entry in held} - {""}
    split_of_cluster = {entry.cluster: entry.split for entry in entries if entry.cluster}

    outcomes, applied = {}, {}
    for origin, correction in corrections.items():
        image = image_of[correction.path]
        rows = rows_of.setdefault(image, [])
        if image in tested or (not rows and correction.group in tested_clusters):
            outcomes[image] = _TESTED
            continue
        is_added = bool(rows) and rows[0] >= len(listing.entries)
        if is_added and correction.region:  # Another object of an image that a correction has added.
            rows = [row for row in rows if regions[row] == correction.region]
        elif len({regions[row] for row in rows}) > 1:
            rows = [row for row in rows if regions[row] == correction.region]
            if not rows:
                findings.reject(origin, f"{correction.path} has several regions. {give_region}")
                continue
        if not rows and (correction.label or (correction.label is None and correction.concepts)):
            if roi and not (correction.region or origin in inherited):
                findings.reject(origin, f"{correction.path} is new, and has no region. {give_region}")
                continue
            rows = [len(entries)]
            rows_of[image] += rows
            entries.append(Entry(origin, correction.path, "", UNCLASSIFIED, correction.group))
            regions.append(correction.region if len(correction.region) == len(roi) else ("",) * len(roi))
        for row in rows:
            if correction.label is not None and entries[row].split == UNCLASSIFIED:
                split = split_of_cluster.get(correction.group, "train")
                entries[row] = entries[row]._replace(label=correction.label, split=split)
            if correction.label not in (None, entries[row].label):
                entries[row] = entries[row]._replace(label=correction.label or "")
                if by_class:  # They are those of the wrong class.
                    labels.values[row] = np.nan
            _overlay(labels, row, correction.concepts)
        if rows:
            # Stored under the data's own name for the image, which outlives a reviewer's copy of it.
            path = entries[rows[0]].path
            sha256 = correction.sha256 or sha256_if_any(listing.root / path)
            applied[origin] = correction.model_copy(update={"path": path, "sha256": sha256})
        if rows and entries[rows[0]].label:
            outcomes[image] = _UPDATED if rows[0] < len(listing.entries) else _ADDED
        elif correction.label is not None:
            outcomes[image] = _DROPPED
        elif rows and entries[rows[0]].split == UNCLASSIFIED:
            outcomes[image] = _UNLABELLED

    for outcome, images in Counter(outcomes.values()).items():
        examples = some([image for image in outcomes if outcomes[image] == outcome], 3)
        findings.notes.append(f"{outcome.format(count(images, 'image'))}: {examples}")
    columns = {name: padded(cells, len(corrections), "") for name, cells in listing.columns.items()}
    for position, name in enumerate(roi):
        columns[Names(columns).find(name) or name][: len(regions)] = [cells[position] for cells in regions]
    corrected = Listing(listing.root, entries, labels, columns)
    kept = [row for row, entry in enumerate(entries) if entry.label or entry.split == UNCLASSIFIED]
    return corrected.take(kept), applied


def _with_known_classes(
    corrections: Mapping[str, AddedLabel], classes: Sequence[str], findings: Findings
) -> dict[str, AddedLabel]:
    """The sound corrections, with each class spelled as the data spells it."""
    known, sound = Names(classes), {}
    for origin, correction in corrections.items():
        try:
            label = correction.label and known.require(correction.label, "the data has no class")
        except DataError as error:
            findings.reject(
                origin, f"{error} A new class goes in the data, or first into the run with gcbm edit."
            )
        if origin not in findings.bad_rows:
            sound[origin] = correction.model_copy(update={"label": label})
    return sound


def _with_room(labels: ConceptLabels, rows: int) -> ConceptLabels:
    """A copy with `rows` more that are unknown."""
    certainty = None if labels.certainty is None else padded(labels.certainty, rows, 1)
    return ConceptLabels(labels.schema, padded(labels.values, rows, np.nan), certainty)


def _concepts_follow_class(listing: Listing) -> bool:
    """Whether concepts were labelled for each class, and not for each image."""
    classes = [entry.label for entry in listing.entries]
    return len(set(zip(classes, map(bytes, listing.labels.values), strict=True))) == len(set(classes))


def _overlay(labels: ConceptLabels, row: int, checked: Mapping[str, float]) -> None:
    """Set the checked concepts. The others stay, but for values of an exclusive group that now clash."""
    # An earlier run's correction may name a concept that the data no longer has.
    given = np.array([checked.get(name, np.nan) for name in labels.schema.concepts], np.float32)
    values = np.where(np.isnan(given), labels.values[row], given)
    for positions in labels.schema.exclusive_positions:
        total = np.nansum(values[positions])
        clash = total > ROUNDED_ONE or (total < 1 / ROUNDED_ONE and not np.isnan(values[positions]).any())
        if clash and not np.isnan(given[positions]).all():
            values[positions] = given[positions]
    labels.values[row] = values
    if labels.certainty is not None:
        labels.certainty[row, ~np.isnan(given)] = 1
