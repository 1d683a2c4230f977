"""From a path to a dataset: read, check, split, report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables.cells import Names
from gcbm_serve.tables.file_finder import is_file
from training.data.corrections.applying import apply_corrections
from training.data.corrections.tables import read_corrections
from training.data.loading.checks import check_learnable, check_regions, check_ties, describe
from training.data.loading.cleaning import without_bad_rows, without_lost_concepts, without_repeats
from training.data.loading.pixels import read_images
from training.data.loading.sources import read_source
from training.data.records.dataset import AddedLabel, Dataset
from training.data.records.findings import Findings, count, report
from training.data.records.listing import LEFT_OUT, Listing, Request, rows_by
from training.data.splitting.duplicates import identical_files
from training.data.splitting.previous_run import PreviousRun
from training.data.splitting.splits import assign_splits
from training.settings.data import DataSettings


def load_dataset(
    source: Path,
    settings: DataSettings,
    seed: int,
    *,
    need_images: bool = True,
    previous_run: PreviousRun | None = None,
    findings: Findings | None = None,
) -> Dataset:
    """The data to train on, with every row in a split. Without `need_images`, the files may be absent.

    `previous_run` is what the run `settings.splits_from` holds. A caller that gathers the `findings` gets
    every problem looked for and reported.
    """
    request, in_full = Request(settings, findings or Findings(), needs_images=need_images), bool(findings)
    dataset = _examine(source, request, seed, previous_run)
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
    survey(load_dataset(source, settings, seed, findings=findings, **options))
    if findings.doubts:
        notice(f"Training would run, but first check the {count(len(findings.doubts), 'guess')} above.")
    else:
        notice("The data is ready for training.")


def read_for_model(
    source: Path, settings: DataSettings, classes: Sequence[str], schema: ConceptSchema
) -> Dataset:
    """The data in terms of a model's `classes` and `schema`. No image is opened and no split is drawn."""
    findings, known = Findings(), Names(classes)
    listing = read_source(source, Request(settings, findings, schema, needs_images=False, classes=classes))
    spelling = {label: found for label in listing.classes if (found := known.find(label))}
    unknown = (label for label in listing.classes if label not in spelling)
    causes = {label: f"the model has no class {quoted(label)}.{known.suggest(label)}" for label in unknown}
    for entry in listing.entries:
        if entry.label in causes:
            findings.reject(entry.origin, causes[entry.label])
    listing = replace(listing, concepts=listing.labels.aligned(schema)).with_classes(spelling)
    listing = without_repeats(without_bad_rows(listing, findings), findings, settings.roi)
    if not listing.entries:
        findings.blockers.append(f"{source} has no usable rows.")
    report(findings, skip_bad=settings.skip_bad, in_full=False)
    return _as_dataset(listing, classes, settings)


def _examine(source: Path, request: Request, seed: int, previous_run: PreviousRun | None) -> Dataset:
    settings, findings = request.settings, request.findings
    if settings.val_fraction + settings.test_fraction >= 1:
        raise DataError("data.val_fraction and data.test_fraction leave nothing to train on. Lower them.")
    listed = read_source(source, request)
    # Splits are drawn before bad images go, so that they are the same whether or not images are checked.
    listing = without_repeats(without_bad_rows(listed, findings), findings, settings.roi)
    listing = _with_splits(listing, request, seed, previous_run)
    listing, corrections = _with_corrections(listing, request, previous_run)
    listing = listing.where(lambda entry: entry.split != LEFT_OUT)
    if request.needs_images:
        added = [entry for entry in listing.entries if entry.origin in corrections]
        read_images(Listing(listed.root, [*listed.entries, *added]), request)
        if settings.roi:
            check_regions(without_bad_rows(listing, findings), settings.roi, findings)
    usable = without_bad_rows(listing, findings)
    if settings.skip_bad and findings.bad_rows:
        usable = without_lost_concepts(usable, listed, findings)
    kept = tuple(one for origin, one in corrections.items() if origin not in findings.bad_rows)
    dataset = replace(_as_dataset(usable, usable.classes, settings), corrections=kept)
    if not dataset.schema.concepts:
        findings.blockers.append(
            f"{source} gives no concepts. Add concept columns, a class-by-concept matrix "
            "(--class-concepts) or a list of concepts in words (--concepts)."
        )
    if listing.entries and not usable.entries:
        found = any(is_file(listing.root, path) for path in listing.paths)
        advice = "" if found else " Give their folder with --images."
        findings.blockers.append(f"No image could be read in {listing.root}.{advice}")
        return dataset
    stated = {entry.split for entry in (listing if previous_run else listed).entries} | {"train"}
    if usable.entries:
        findings.notes += describe(dataset, stated)
    check_learnable(dataset, listed, stated, request)
    return replace(dataset, drawn_validation=all(entry.split != "val" for entry in listed.entries))


def _with_splits(listing: Listing, request: Request, seed: int, previous_run: PreviousRun | None) -> Listing:
    entries = listing.entries
    identical, clusters = identical_files(listing.root, listing.paths), rows_by(e.cluster for e in entries)
    check_ties(entries, identical, clusters, request.findings)
    if previous_run:
        splits = previous_run.assign_splits(listing, identical + clusters, request.findings)
    else:
        splits = assign_splits(entries, identical + clusters, request.settings, seed)
    return replace(listing, entries=[e._replace(split=s) for e, s in zip(entries, splits, strict=True)])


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


def _as_dataset(listing: Listing, classes: Sequence[str], settings: DataSettings) -> Dataset:
    entries, concepts = listing.entries, listing.labels
    position = {name: at for at, name in enumerate(classes)}
    return Dataset(
        root=listing.root.absolute(),
        paths=tuple(listing.paths),
        classes=tuple(classes),
        labels=np.array([position[entry.label] for entry in entries], np.int64),
        schema=concepts.schema,
        concepts=concepts.values,
        splits=np.array([entry.split for entry in entries], "U5"),
        certainty=concepts.certainty,
        groups=np.array([entry.cluster for entry in entries]) if any(e.cluster for e in entries) else None,
        columns=listing.columns,
        roi=settings.roi,
    )
