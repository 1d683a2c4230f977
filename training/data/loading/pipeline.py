"""From a path to a dataset: read, check, split, report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_serve.errors import DataError, did_you_mean, quoted
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.tables.cells import Names, fold
from gcbm_serve.tables.file_finder import is_file
from training.data.corrections.applying import apply_corrections
from training.data.corrections.tables import read_corrections
from training.data.loading.checks import (
    check_classes,
    check_concepts,
    check_images,
    check_lost_classes,
    check_regions,
    check_ties,
    describe,
)
from training.data.loading.repeats import without_repeats
from training.data.loading.sources import read_source
from training.data.records.dataset import AddedLabel, Dataset
from training.data.records.findings import Findings, conclude, report, some
from training.data.records.listing import LEFT_OUT, Listing, Request
from training.data.splitting.duplicates import identical_files
from training.data.splitting.previous_run import PreviousRun
from training.data.splitting.splits import assign_splits, related_rows
from training.settings.data import DataSettings


def load_dataset(
    source: Path,
    settings: DataSettings,
    seed: int,
    *,
    need_images: bool = True,
    previous_run: PreviousRun | None = None,
    in_full: bool = False,
    findings: Findings | None = None,
) -> Dataset:
    """The data to train on, with every row in a split. Without `need_images`, the files may be absent.

    `previous_run` is what the run `settings.splits_from` holds. `in_full` reports every problem. `findings`
    gathers what is reported, for a caller that goes on to `conclude`.
    """
    request = Request(settings, findings or Findings(), needs_images=need_images)
    # To skip every bad image, each must be decoded. Otherwise a rare damaged one may wait for the encoder.
    dataset = _examine(source, request, seed, previous_run, decode=in_full or settings.skip_bad)
    report(request.findings, skip_bad=settings.skip_bad, in_full=in_full)
    return dataset


def check_dataset(
    source: Path,
    settings: DataSettings,
    seed: int,
    findings: Findings | None = None,
    survey: Callable[[Dataset], object] = len,
    **options: Any,
) -> None:
    """`load_dataset`, only to report every problem. Raises `DataError` if training would stop.

    `survey` may add to the report, before its verdict.
    """
    findings = findings or Findings()
    survey(load_dataset(source, settings, seed, in_full=True, findings=findings, **options))
    conclude(findings)


def read_for_model(
    source: Path,
    settings: DataSettings,
    classes: Sequence[str],
    schema: ConceptSchema,
    *,
    repeats: bool = False,
) -> Dataset:
    """The data in terms of a model's `classes` and `schema`. No image is opened and no split is drawn.

    With `repeats`, an image that is listed several times keeps all its rows.
    """
    findings = Findings()
    listing = read_source(source, Request(settings, findings, schema, needs_images=False, classes=classes))
    known = Names(classes)
    spelling = {label: known.find(label) for label in {entry.label for entry in listing.entries}}
    causes = {
        label: f"the model has no class {quoted(label)}.{did_you_mean(label, classes)}"
        for label, found in spelling.items()
        if label and found is None
    }
    for entry in listing.entries:
        if entry.label in causes:
            findings.reject(entry.place, causes[entry.label])
    entries = [entry._replace(label=spelling[entry.label] or "") for entry in listing.entries]
    listing = _without_bad_rows(
        replace(listing, entries=entries, concepts=listing.labels.aligned(schema)), findings
    )
    listing = listing if repeats else without_repeats(listing, findings, settings.roi)
    if not listing.entries:
        findings.blockers.append(f"{source} has no usable rows.")
    report(findings, skip_bad=settings.skip_bad, in_full=False)
    return _as_dataset(listing, classes, settings)


def _examine(
    source: Path, request: Request, seed: int, previous_run: PreviousRun | None, decode: bool
) -> Dataset:
    settings, findings = request.settings, request.findings
    if settings.val_fraction + settings.test_fraction >= 1:
        raise DataError("--val-fraction and --test-fraction leave nothing to train on. Lower them.")
    listed = read_source(source, request)
    # Splits are drawn before bad images go, so that they are the same whether or not images are checked.
    listing = without_repeats(_without_bad_rows(listed, findings), findings, settings.roi)
    listing = _with_splits(listing, request, seed, previous_run)
    listing, corrections = _with_corrections(listing, request, previous_run)
    listing = listing.take([row for row, entry in enumerate(listing.entries) if entry.split != LEFT_OUT])
    if request.needs_images:
        added = [entry for entry in listing.entries if entry.place in corrections]
        check_images(Listing(listed.root, [*listed.entries, *added]), findings, decode=decode)
        if settings.roi:
            check_regions(_without_bad_rows(listing, findings), settings.roi, findings)
    usable = _without_bad_rows(listing, findings)
    if settings.skip_bad and findings.bad_rows:
        usable = _without_lost_concepts(usable, listed, findings)
    classes = sorted({entry.label for entry in usable.entries}, key=lambda c: (fold(c), c))
    kept = tuple(one for place, one in corrections.items() if place not in findings.bad_rows)
    dataset = replace(_as_dataset(usable, classes, settings), corrections=kept)
    if not dataset.schema.concepts:
        findings.blockers.append(
            f"{source} gives no concepts. Add concept columns, a class-by-concept matrix "
            "(--class-concepts) or a list of concepts in words (--concepts)."
        )
    if listing.entries and not usable.entries:
        found = any(is_file(listing.root, entry.path) for entry in listing.entries)
        advice = "" if found else " Give their folder with --images."
        findings.blockers.append(f"No image could be read in {listing.root}.{advice}")
        return dataset
    stated = {entry.split for entry in (listing if previous_run else listed).entries} | {"train"}
    if usable.entries:
        findings.notes += describe(dataset, stated)
    check_lost_classes(listed, classes, findings)
    check_classes(dataset, stated, settings, findings)
    if settings.concepts is None:
        check_concepts(dataset, findings)
    return replace(dataset, drawn_validation=all(entry.split != "val" for entry in listed.entries))


def _with_splits(listing: Listing, request: Request, seed: int, previous_run: PreviousRun | None) -> Listing:
    entries = listing.entries
    identical = identical_files(listing.root, [entry.path for entry in entries])
    groups = related_rows(entries)
    check_ties(entries, identical, groups, request.findings)
    if previous_run:
        splits = previous_run.assign_splits(listing, identical + groups, request.findings)
    else:
        splits = assign_splits(entries, identical + groups, request.settings, seed)
    return replace(
        listing, entries=[e._replace(split=split) for e, split in zip(entries, splits, strict=True)]
    )


def _with_corrections(
    listing: Listing, request: Request, previous_run: PreviousRun | None
) -> tuple[Listing, dict[str, AddedLabel]]:
    corrections = previous_run.corrections_for(listing, request.findings) if previous_run else {}
    for file in request.settings.add:
        corrections |= read_corrections(file, listing, request)
    if not corrections:
        return listing, {}
    reserved = previous_run.missing_tests(listing) if previous_run else []
    return apply_corrections(listing, corrections, reserved, request.findings)


def _without_bad_rows(listing: Listing, findings: Findings) -> Listing:
    good = [row for row, entry in enumerate(listing.entries) if entry.place not in findings.bad_rows]
    return listing if len(good) == len(listing.entries) else listing.take(good)


def _without_lost_concepts(usable: Listing, listed: Listing, findings: Findings) -> Listing:
    """A concept that only the bad rows told apart, such as a value that only they have, goes with them."""
    schema, lost = usable.schema, listed.labels.varying() & ~usable.labels.varying()
    if not lost.any() or not usable.entries:
        return usable
    names = some(list(map(quoted, compress(schema.concepts, lost))), 50)
    findings.warnings.append(f"Left out, as they are constant without the bad rows: {names}.")
    exclusive = [group.name for group in schema.groups if group.exclusive]
    kept = ConceptSchema.from_names(compress(schema.concepts, ~lost), exclusive)
    return replace(usable, concepts=usable.labels.aligned(kept))


def _as_dataset(listing: Listing, classes: Sequence[str], settings: DataSettings) -> Dataset:
    entries, concepts = listing.entries, listing.labels
    position = {name: at for at, name in enumerate(classes)}
    return Dataset(
        root=listing.root.absolute(),
        paths=tuple(entry.path for entry in entries),
        classes=tuple(classes),
        labels=np.array([position[entry.label] for entry in entries], np.int64),
        schema=concepts.schema,
        concepts=concepts.values,
        splits=np.array([entry.split for entry in entries], "U5"),
        certainty=concepts.certainty,
        groups=np.array([entry.group for entry in entries]) if any(e.group for e in entries) else None,
        columns=listing.columns,
        roi=settings.roi,
    )
