"""A dataset in one table, or in one for each split."""

from collections.abc import Mapping, Sequence
from itertools import islice, repeat
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.tables import clean_path, open_table, roles
from gcbm_serve.tables.cells import fold, parse_probability
from training.data.dataset import split_named
from training.data.findings import some
from training.data.listing import Entry, Listing, Request
from training.data.reading.concept_labels import read_concept_labels, why_no_category
from training.data.reading.locate import locate_images
from training.data.reading.sheet import Column, Sheet

# Yes/no columns that tell the split, with what no and yes mean.
_SPLIT_FLAGS = {
    **dict.fromkeys(("is train", "is training", "is training image"), ("test", "train")),
    **dict.fromkeys(("is val", "is valid"), ("train", "val")),
    "is test": ("train", "test"),
}


class _Jobs(NamedTuple):
    """What each column is for."""

    label: Column
    split: Column | None
    group: Column | None
    concepts: list[Column]


def read_tables(files: Mapping[Path, str], request: Request) -> Listing:
    """Read tables of one folder, each given with the split that its name tells, or ""."""
    settings, findings = request.settings, request.findings
    sheet = Sheet(some([file.name for file in files]), findings)
    images: set[Column] = set()
    splits: list[str] = []
    for file, split in files.items():
        with open_table(file, file.name if file.exists() else None) as table:
            position = table.image_column(settings.image_column)
            images.add(sheet.add(table)[position])
        splits += [split] * (len(sheet.places) - len(splits))
    if len(images) > 1:
        names = some(sorted(quoted(column.name) for column in images))
        raise DataError(f"{sheet.name} name their image columns differently: {names}. Give them one name.")
    if not sheet.places:
        raise DataError(
            "\n".join(findings.listed_bad_rows()[:5]) or f"{sheet.name} has a header but no rows."
        )

    image = images.pop()
    jobs = _assign_jobs(sheet, image, request)
    sheet.reject(image, {"": f"{quoted(image.name)} is blank."})
    sheet.reject(jobs.label, {"": f"{quoted(jobs.label.name)} is blank."})
    if jobs.split:
        splits = [own or given for own, given in zip(_splits(sheet, jobs.split), splits, strict=True)]
    labels = map(jobs.label.spellings(findings).__getitem__, jobs.label)
    groups = map(fold, jobs.group) if jobs.group else repeat("")
    entries = list(map(Entry, sheet.places, map(clean_path, image), labels, splits, groups))
    given_apart = settings.concepts or settings.class_concepts
    concepts = None if given_apart else read_concept_labels(sheet, jobs.concepts, request)
    return locate_images(Listing(next(iter(files)).parent, entries, concepts), request)


def _assign_jobs(sheet: Sheet, image: Column, request: Request) -> _Jobs:
    settings, notes = request.settings, request.findings.notes
    if request.schema is None and settings.class_concepts is None:
        # Otherwise these may be columns of the matrix, or of the data that a model was trained on.
        for name in settings.ignore_columns + settings.category_columns:
            sheet.column(name)
    label, split, group = (
        None if name is None else sheet.column(name)
        for name in (
            settings.label_column,
            settings.split_column,
            None if request.schema else settings.group_by,
        )
    )
    free = [
        column for column in sheet.without(settings.ignore_columns) if column not in (image, label, group)
    ]
    split = split or _find_split(free)
    free = [column for column in free if column is not split]
    label = label or _find_label(free, image, sheet.name)
    found = {"images": image, "classes": label, "splits": split, "groups": group}
    notes.append(
        f"Read {sheet.name}: " + ", ".join(f"{job} in {quoted(c.name)}" for job, c in found.items() if c)
    )
    copies = [column for column in free if column is not label and _restates(column, label)]
    if copies:
        notes.append(f"Left out as the class again: {some([quoted(column.name) for column in copies])}")
    return _Jobs(label, split, group, [column for column in free if column not in (label, *copies)])


def _find_split(columns: Sequence[Column]) -> Column | None:
    for column in columns:
        counts, name = column.counts(), fold(column.name)
        if name == "split" or name in _SPLIT_FLAGS:
            return column
        if (
            len(counts) < 20
            and 2 * sum(n for cell, n in counts.items() if split_named(cell)) > counts.total()
        ):
            return column
    return None


def _splits(sheet: Sheet, column: Column) -> list[str]:
    split_of: dict[str, str | None] = {cell: split_named(cell) for cell in column.distinct}
    if flag := _SPLIT_FLAGS.get(fold(column.name)):
        meaning: dict[float | None, str] = dict(enumerate(flag))
        split_of = {cell: meaning.get(parse_probability(cell)) for cell in column.distinct}
    expected = "yes or no" if flag else "train, val or test"
    unclear = (cell for cell in column.distinct[1:] if split_of[cell] is None)
    sheet.reject(
        column, {cell: f"{quoted(column.name)} is {quoted(cell)}, not {expected}." for cell in unclear}
    )
    return [split_of[cell] or "" for cell in column]


def _find_label(columns: Sequence[Column], image: Column, title: str) -> Column:
    """The class column: by its name, by agreeing with the images' folders, or as the only candidate."""
    by_name = {fold(column.name): column for column in columns}
    for name in roles.LABEL:
        if name in by_name:
            return by_name[name]
    folders = [fold(PurePosixPath(clean_path(cell)).parent.name) for cell in islice(image, 1000)]
    worded = [c for c in columns if any(parse_probability(cell) is None for cell in c.distinct)]
    choices = [column for column in worded if why_no_category(column) is None]
    likely = [column for name, column in by_name.items() if name in roles.LIKELY_LABEL]
    as_folders = [
        c for c in columns if all(f and f == fold(cell) for f, cell in zip(folders, c, strict=False))
    ]
    for candidates in (likely, as_folders, choices, columns):
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            break
    names = some([quoted(column.name) for column in candidates])
    raise DataError(
        f"Can't tell which column of {title} holds the class{f': it could be {names}' if names else ''}. "
        "Name one 'label', or choose it with --label-column."
    )


def _restates(column: Column, label: Column) -> bool:
    """Whether `column` is the class under another name, such as its number. As a concept it would leak."""
    if fold(column.name) not in roles.LABEL + roles.LIKELY_LABEL:
        return False
    pairs = {(fold(a), fold(b)) for a, b in set(zip(column, label, strict=True)) if a and b}
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})
