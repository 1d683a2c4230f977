"""From a path to a dataset: read, check, split, report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gcbm_serve.errors import DataError, GcbmError, quoted
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables.cells import Names
from gcbm_serve.tables.file_finder import is_file
from training.data.corrections.applying import apply_corrections
from training.data.corrections.tables import read_corrections
from training.data.loading.belonging import Views, clusters_of, find_copies, with_copies_of_added, with_views
from training.data.loading.cases import by_case, cases_of, reject_mixed_cases
from training.data.loading.checks import check_learnable, check_ties, describe
from training.data.loading.cleaning import (
    without_bad_rows,
    without_divided_groups,
    without_leaks,
    without_lost_concepts,
    without_repeats,
)
from training.data.loading.pixels import Seen, read_images
from training.data.loading.regions import check_regions
from training.data.loading.sources import read_source
from training.data.reading.declared_columns import in_order
from training.data.records.dataset import SPLITS, AddedLabel, Dataset
from training.data.records.findings import Findings, show, stop_at_problems
from training.data.records.listing import LEFT_OUT, UNCLASSIFIED, Listing, Request, rows_by
from training.data.splitting.previous_run import PreviousRun
from training.data.splitting.splits import assign_splits, tied
from training.settings.data import DataSettings, declared


def load_dataset(
    source: Path,
    settings: DataSettings,
    seed: int,
    *,
    need_images: bool = True,
    previous_run: PreviousRun | None = None,
    is_settled: bool = False,
    views: Views = (),
    shown: set[str] | None = None,
) -> Dataset:
    """The data to train on, with every row in a split. Without `need_images`, the files may be absent.

    `previous_run` is what the run `settings.splits_from` holds. No guess stops data that `is_settled`.
    `shown` gathers what the user is told, so that loading the data again doesn't repeat it.
    """
    findings = Findings() if shown is None else Findings(shown=shown)
    request = Request(settings, findings, needs_images=need_images, is_settled=is_settled)
    dataset = _examine(source, request, seed, previous_run, views)
    _report(request, in_full=False)
    return dataset


def check_dataset(
    source: Path,
    settings: DataSettings,
    seed: int,
    findings: Findings | None = None,
    go_on: Callable[[Dataset], object] = len,
    *,
    need_images: bool = True,
    previous_run: PreviousRun | None = None,
) -> None:
    """`load_dataset`, with every problem listed. Raises `DataError` if training would stop.

    `go_on` gets whatever can be trained on, before the verdict.
    """
    request = Request(settings, findings or Findings(), needs_images=need_images)
    dataset = _examine(source, request, seed, previous_run)
    is_usable = "train" in dataset.splits and dataset.schema.concepts
    _report(request, in_full=True, then=lambda: is_usable and go_on(dataset))
    notice("The data is ready for training.")


def _report(request: Request, in_full: bool, then: Callable[[], object] = bool) -> None:
    show(request.findings, skip_bad=request.settings.skip_bad, in_full=in_full)
    try:
        then()
    except GcbmError as error:
        request.block(str(error))
    stop_at_problems(request.findings, skip_bad=request.settings.skip_bad, in_full=in_full)


def read_for_model(
    source: Path, settings: DataSettings, classes: Sequence[str], schema: ConceptSchema, decode: bool = False
) -> Dataset:
    """The data in terms of a model's `classes` and `schema`. No split is drawn.

    With `decode`, copies are found by their pixels too. An image that can't be read is left for later.
    """
    findings, known = Findings(), Names(classes)
    request = Request(settings, findings, schema, needs_images=False, classes=classes, is_settled=True)
    listing = read_source(source, request)
    spelling = {label: found for label in listing.classes if (found := known.find(label))}
    unknown = (label for label in listing.classes if label not in spelling)
    causes = {label: f"the model has no class {quoted(label)}.{known.suggest(label)}" for label in unknown}
    for entry in listing.entries:
        if entry.label in causes:
            findings.reject(entry.origin, causes[entry.label])
    listing = replace(listing, concepts=listing.labels.aligned(schema)).with_classes(spelling)
    reject_mixed_cases(listing, request)
    listing = without_repeats(without_bad_rows(listing, findings), findings, settings.roi)
    if not listing.entries:
        findings.blockers.append(f"{source} has no usable rows.")
    _report(request, in_full=False)
    seen = read_images(listing, Request(settings, Findings())) if decode else {}
    copies = _paths_of(listing, find_copies(listing, seen))
    return by_case(_as_dataset(listing, classes, settings, seen, copies), settings)


def _examine(
    source: Path, request: Request, seed: int, previous_run: PreviousRun | None, views: Views = ()
) -> Dataset:
    settings, findings = request.settings, request.findings
    if settings.val_fraction + settings.test_fraction >= 1:
        raise DataError("data.val_fraction and data.test_fraction leave nothing to train on. Lower them.")
    listed = read_source(source, request)
    reject_mixed_cases(listed, request)
    # Splits are drawn before bad images go, so that they are the same whether or not images are checked.
    listing = without_repeats(without_bad_rows(listed, findings), findings, settings.roi)
    seen = read_images(listed, request) if request.needs_images else {}
    same = find_copies(listing, seen)
    alike = with_views(listing, same, views)
    copies = _paths_of(listing, alike)
    listing = _with_splits(listing, same, alike, request, seed, previous_run)
    listing, corrections = _with_corrections(listing, request, previous_run)
    if (added := listing.where(lambda entry: entry.origin in corrections)).entries:
        seen |= read_images(added, request) if request.needs_images else {}
        alike = with_views(listing, find_copies(listing, seen), views)
        copies = _paths_of(listing, alike)
        listing = with_copies_of_added(listing, alike, set(corrections), findings)
    left_out = listing.where(lambda entry: entry.split == LEFT_OUT)
    listing = listing.where(lambda entry: entry.split != LEFT_OUT)
    if request.needs_images:
        check_regions(without_bad_rows(listing, findings), seen, request)
    elif settings.roi and len(set(listing.paths)) < len(listing.entries):
        request.block("Embeddings go by the path, so they can't tell the regions of one image apart.")
    usable = without_bad_rows(listing, findings)
    if settings.skip_bad and findings.bad_rows:
        usable = without_lost_concepts(usable, listed, findings)
    unclassified = usable.where(lambda entry: entry.split == UNCLASSIFIED)
    usable = usable.where(lambda entry: entry.split != UNCLASSIFIED)
    lost = {*findings.bad_rows, *(entry.origin for entry in left_out.entries)}
    grades = _ordered_classes(usable, request)
    classes = grades or usable.classes
    dataset = replace(
        _as_dataset(usable, classes, settings, seen, copies),
        ordered_classes=bool(grades),
        corrections=tuple(one for origin, one in corrections.items() if origin not in lost),
        unclassified=_as_dataset(unclassified, classes, settings, seen, ()) if unclassified.entries else None,
        left_out=tuple(dict.fromkeys(left_out.paths)),
    )
    dataset = by_case(dataset, settings)
    if all(dataset.schema.is_fact):
        findings.blockers.append(
            f"{source} gives no concepts. Add concept columns, a class-by-concept matrix "
            "(--class-concepts) or a list of concepts in words (--concepts)."
        )
    if listing.entries and not usable.entries:
        found = any(is_file(listing.root, path) for path in listing.paths)
        advice = "" if found else " Give their folder with --images."
        request.block(f"No {'row can be used' if seen else 'image could be read'} in {listing.root}.{advice}")
        return dataset
    remaining = {entry.origin for entry in listing.entries}
    given = {entry.split for entry in listed.entries if entry.origin in remaining}
    stated = {"train", *(entry.split for entry in listing.entries)} if previous_run else {"train", *given}
    if usable.entries:
        findings.notes += describe(dataset, stated)
    check_learnable(dataset, listed, stated, request)
    return replace(dataset, drawn=tuple(split for split in SPLITS[1:] if split not in given))


def _ordered_classes(listing: Listing, request: Request) -> list[str]:
    """Empty unless `--ordered-columns` names their column. That of class folders is `label`."""
    orders = declared(request.settings.ordered_columns)
    column = Names(orders).find(str(request.findings.settled.get("label_column", "label")))
    return in_order(listing.classes, column, orders[column]) if column else []


def _with_splits(
    listing: Listing,
    copies: list[list[int]],
    alike: list[list[int]],
    request: Request,
    seed: int,
    previous_run: PreviousRun | None,
) -> Listing:
    """Images that are `alike`, as copies or views, share a split. So do those of a cluster."""
    listing, clusters = without_leaks(listing, alike, request.findings), clusters_of(listing)
    clusters += cases_of(listing, request.settings) if request.settings.group_by else []
    if request.settings.group_by or request.settings.has_cases:
        listing = without_divided_groups(listing, clusters, request.findings)
    check_ties(listing, copies, clusters, request)
    if previous_run:
        splits = previous_run.assign_splits(listing, alike + clusters, request.findings)
    else:
        splits = assign_splits(listing.entries, alike + clusters, request.settings, seed)
    entries = [entry._replace(split=split) for entry, split in zip(listing.entries, splits, strict=True)]
    return replace(listing, entries=entries)


def _paths_of(listing: Listing, copies: list[list[int]]) -> tuple[tuple[str, ...], ...]:
    sets = (tuple(dict.fromkeys(listing.entries[row].path for row in rows)) for rows in copies)
    return tuple(paths for paths in sets if paths[1:])


def _with_corrections(
    listing: Listing, request: Request, previous_run: PreviousRun | None
) -> tuple[Listing, dict[str, AddedLabel]]:
    corrections = previous_run.corrections_for(listing, request.findings) if previous_run else {}
    inherited = set(corrections)
    for file in request.settings.add:
        corrections |= read_corrections(file, listing, request)
    if not corrections:
        return listing, {}
    reserved = previous_run.missing_tests(listing) if previous_run else []
    return apply_corrections(
        listing, corrections, reserved, inherited, request, previous_run.classes if previous_run else ()
    )


def _as_dataset(
    listing: Listing,
    classes: Sequence[str],
    settings: DataSettings,
    seen: Mapping[str, Seen],
    copies: tuple[tuple[str, ...], ...],
) -> Dataset:
    entries, concepts, group_by = listing.entries, listing.labels, settings.group_by or settings.case_column
    position, is_fact = {name: at for at, name in enumerate(classes)}, np.array(concepts.schema.is_fact, bool)
    dataset = Dataset(
        root=listing.root.absolute(),
        paths=tuple(listing.paths),
        classes=tuple(classes),
        labels=np.array([position[entry.label] if entry.label else 0 for entry in entries], np.int64),
        schema=concepts.schema,
        concepts=np.where(is_fact, np.float32("nan"), concepts.values),
        facts=np.where(is_fact & np.isfinite(concepts.values), concepts.values, np.float32(LEAVE_ALONE))
        if is_fact.any()
        else None,
        splits=np.array([entry.split for entry in entries], "U5"),
        certainty=concepts.certainty,
        groups=np.array([entry.cluster for entry in entries]) if any(e.cluster for e in entries) else None,
        columns=listing.columns,
        roi=settings.roi,
        box_format=settings.box_format,
        group_by=group_by if Names(listing.columns).find(group_by or "") else None,
        copies=copies,
        pixels={path: one.digest for path, one in seen.items()},
    )
    original = {path: paths[0] for paths in copies for path in paths}
    return tied(dataset, clusters_of(listing) + rows_by(original.get(path, path) for path in dataset.paths))
