"""A dataset in one table, or in one for each split."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress, filterfalse, islice, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.images.formats import is_image_name
from gcbm_serve.records.concepts import SEPARATOR, ConceptSchema
from gcbm_serve.tables import clean_path, open_table, read_concept_list
from gcbm_serve.tables.cells import Names, fold, parse_probability
from gcbm_serve.tables.concept_columns import ConceptColumns
from gcbm_serve.tables.file_finder import is_file, likeliest_root
from training.data.reading.class_column import (
    class_of_rows,
    find_class,
    spelled,
    warn_of_leaks,
    without_the_class,
)
from training.data.reading.class_names import chosen_classes
from training.data.reading.concept_labels import read_concept_labels
from training.data.reading.image_files import paths_in_data, with_found_files
from training.data.reading.record_columns import ask_about_records, ask_about_units, ask_about_views
from training.data.reading.sheet import Column, Sheet
from training.data.records.dataset import CASE_COLUMN, split_named
from training.data.records.findings import some
from training.data.records.listing import ConceptLabels, Entry, Listing, Request
from training.settings.data import declared

# Yes/no columns that tell the split, with what no and yes mean.
_SPLIT_FLAGS = {
    **dict.fromkeys(("is train", "is training", "is training image"), ("test", "train")),
    **dict.fromkeys(("is val", "is valid"), ("train", "val")),
    "is test": ("train", "test"),
}


class SplitTable(NamedTuple):
    path: Path
    split: str = ""
    """What its name, its sheet's or its folder's tells."""
    sheet: str | None = None

    def name_from(self, root: Path) -> str:
        path = self.path.relative_to(root).as_posix()
        return f"{path}, sheet {self.sheet!r}" if self.sheet else path


def read_tables(files: Sequence[SplitTable], root: Path, request: Request) -> Listing:
    """Read tables that lie in `root`, or in its folders with the images of each."""
    settings = request.settings
    sheet, image, entries = _stacked(files, root, request)
    label, split, cluster, free = _assign_jobs(sheet, image, request)
    if settings.classes:
        names = chosen_classes(label.distinct, request)
        kept = [cell in names for cell in label]
        label = Column(label.name, (names[cell] for cell in label if cell in names))
        entries = list(compress(entries, kept))
        sheet.keep(kept)
    sheet.reject(image, {"": f"{image} is blank."})
    splits = _splits(sheet, split) if split else _splits_of_folders(entries)
    entries = [
        Entry(entry.origin, entry.path, name, own_split or entry.split, fold(tie))
        for entry, name, own_split, tie in zip(entries, label, splits, cluster or repeat(""), strict=False)
    ]
    concepts = None if settings.class_concepts else _concepts_in(sheet, free, label, request)
    used = _named_in(concepts.schema, free) if concepts else []
    unused = [column for column in free if column not in used]
    ask_about_units(unused, image, label, request)
    ask_about_views(unused, image, request)
    sample = [entry.path for entry in entries[:: max(1, len(entries) // 20)]]
    listing = Listing(settings.images or likeliest_root(root, sample), entries, concepts)
    listing = _with_columns(with_found_files(listing, request), sheet, root, request)
    return _with_views(listing, _further_images(sheet, request), root, request)


def _further_images(sheet: Sheet, request: Request) -> list[Column]:
    """Other data for a model need not have them all."""
    found = map(sheet.find if request.schema else sheet.column, request.settings.image_column[1:])
    return [column for column in found if column]


def _with_views(listing: Listing, columns: list[Column], folder: Path, request: Request) -> Listing:
    """An entry for each image in these `columns` too, which is of its row's case."""
    if not columns:
        return listing
    own = [entry._replace(cluster=entry.cluster or entry.origin) for entry in listing.entries]
    entries, rows = list(own), list(range(len(own)))
    for column in columns:
        cells = enumerate(zip(own, column, strict=True))
        views = {row: entry._replace(path=clean_path(cell)) for row, (entry, cell) in cells if cell}
        paths = paths_in_data([*views.values()], folder, listing, request)
        for view, path in zip(views.values(), paths, strict=True):
            entries.append(view._replace(path=path, origin=f"{view.origin}, {column}"))
            if cause := request.findings.bad_rows.get(view.origin):
                request.findings.bad_rows[entries[-1].origin] = cause
        rows += views
    whole = listing.take(rows)
    return replace(
        whole, entries=entries, columns={**whole.columns, CASE_COLUMN: np.array(rows, str).astype(object)}
    )


def _concepts_in(sheet: Sheet, columns: list[Column], label: Column, request: Request) -> ConceptLabels:
    if request.settings.concepts:
        # Of concepts in words, a table may have a few labels, in the columns that are named for them.
        schema = schema_in_words(request)
        return read_concept_labels(sheet, _named_in(schema, columns), replace(request, schema=schema))
    is_declared = Names(request.settings.declared_columns).find
    guessed = [column for column in columns if not is_declared(column.name)]
    if request.settings.concept_columns:
        columns = sheet.chosen(columns, request.settings)
    else:
        kept = without_the_class(guessed, label, request)
        columns = [column for column in columns if column in kept or column not in guessed]
    labels = read_concept_labels(sheet, columns, request)
    if request.schema is None:
        concepts = [column for column in _named_in(labels.schema, columns) if column in guessed]
        warn_of_leaks(concepts, label, request)
        ask_about_records(concepts, request)
    return labels


def _named_in(schema: ConceptSchema, columns: list[Column]) -> list[Column]:
    known = ConceptColumns(schema)
    return [column for column in columns if known.find(column.name)]


def schema_in_words(request: Request) -> ConceptSchema:
    assert request.settings.concepts is not None
    return request.schema or ConceptSchema.from_names(read_concept_list(request.settings.concepts))


def _with_columns(listing: Listing, sheet: Sheet, folder: Path, request: Request) -> Listing:
    """Keep the cells, for `--by`, `--roi` and `--masks`. Masks are named as the images are."""
    columns = {name: column.parsed() for name, column in sheet.columns.items() if SEPARATOR not in name}
    for column in map(sheet.column, request.settings.picture_columns):
        if column.share(is_image_name) > 0.5:
            cells = zip(listing.entries, column, strict=True)
            masks = [entry._replace(path=clean_path(cell)) for entry, cell in cells]
            paths = np.array(list(paths_in_data(masks, folder, listing, request)), object)
            columns[column.name] = np.where(column.parsed(clean_path) != "", paths, "")
    return replace(listing, columns=columns)


def _stacked(files: Sequence[SplitTable], root: Path, request: Request) -> tuple[Sheet, Column, list[Entry]]:
    """The tables as one, its image column, and each row with its path and the split of its table."""
    settings = request.settings
    no_images = settings.picture_columns + settings.ignore_columns
    sheet = Sheet(some(file.name_from(root) for file in files), request.findings)
    images: set[Column] = set()
    entries: list[Entry] = []
    for file in files:
        name = file.name_from(root) if file.path.exists() else None
        with open_table(file.path, name, sheet=file.sheet) as table:
            position = table.image_column(
                next(iter(settings.image_column), None), but=no_images, has_flag=True
            )
            image = sheet.add(table)[position]
        images.add(image)
        added = islice(zip(sheet.origins, image, strict=True), len(entries), None)
        folder = "/".join(file.path.relative_to(root).parts[:-1])
        entries += [Entry(origin, _path_from(root, folder, cell), "", file.split) for origin, cell in added]
    if len(images) > 1:
        columns = some(sorted(map(str, images)))
        raise DataError(f"{sheet.name} name their image columns differently: {columns}. Give them one name.")
    if not entries:
        faults = "\n".join(request.findings.listed_bad_rows()[:5])
        raise DataError(faults or f"{sheet.name} has a header but no rows.")
    return sheet, images.pop(), entries


def _path_from(root: Path, folder: str, cell: str) -> str:
    """A table in a subfolder lists the images beside it, unless its paths already start from `root`."""
    path = clean_path(cell)
    return posixpath.join(folder, path) if folder and path and not is_file(root, path) else path


def _assign_jobs(
    sheet: Sheet, image: Column, request: Request
) -> tuple[Column, Column | None, Column | None, list[Column]]:
    """The classes, the splits, the clusters, and the columns that are left."""
    settings = request.settings
    if request.schema is None and settings.class_concepts is None:
        # Otherwise these may be columns of the matrix, or of the data that a model was trained on.
        groups = Names(name.partition(SEPARATOR)[0] for name in sheet.columns)
        lone = filterfalse(groups.find, settings.concept_columns)
        for name in (*settings.ignore_columns, *settings.category_columns, *settings.declared_columns, *lone):
            sheet.column(name)
    if settings.label_column and settings.class_columns:
        raise DataError("Give --label-column or --class-columns, not both.")
    named = (settings.label_column,) if settings.label_column else settings.class_columns
    choice = tuple(map(sheet.column, named))
    split = None if settings.split_column is None else sheet.column(settings.split_column)
    # Other data for a model need not have the clusters of its own.
    find = sheet.find if request.schema else sheet.column
    cluster, case = (
        None if name is None else find(name) for name in (settings.group_by, settings.case_column)
    )
    taken = (image, cluster, case, *choice, *map(sheet.column, settings.picture_columns))
    taken += tuple(_further_images(sheet, request))
    free = [column for column in sheet.without(settings.ignore_columns) if column not in taken]
    as_named = settings.model_copy(update={"ordered_columns": ()})  # The class may be among those.
    concepts = sheet.chosen(free, as_named) if settings.concept_columns else []
    concepts += [column for column in free if Names(declared(settings.fact_columns)).find(column.name)]
    split = split or next((c for c in free if c not in concepts and _holds_splits(c)), None)
    choice = choice or find_class([c for c in free if c not in (split, *concepts)], image, sheet, request)
    jobs = {
        "images": " and ".join(map(str, (image, *_further_images(sheet, request)))),
        "classes": spelled(choice),
        "splits": split,
        "groups": cluster,
        "cases": case,
    }
    request.note(f"Read {sheet.name}: {some(f'{job} in {found}' for job, found in jobs.items() if found)}")
    names = [column.name for column in choice]
    request.findings.settled |= {
        "image_column": image.name,
        **({"class_columns": names} if len(names) > 1 else {}),
        **({"label_column": names[0]} if len(names) == 1 and names[0] in sheet.columns else {}),
        **({"split_column": split.name} if split else {}),
    }
    label = class_of_rows(choice, sheet, request)
    label = label.mapped(label.spellings(request.findings).__getitem__)
    return label, split, cluster or case, [column for column in free if column not in (split, *choice)]


def _splits_of_folders(entries: Sequence[Entry]) -> Iterable[str]:
    """One table may list the images of `train` and `test` folders."""
    splits = [split_named(entry.path.partition("/")[0]) or "" for entry in entries]
    is_told = all(splits) and len(set(splits)) > 1 and not any(entry.split for entry in entries)
    return splits if is_told else repeat("")


def _holds_splits(column: Column) -> bool:
    is_named_so = column.folded == "split" or column.folded in _SPLIT_FLAGS
    return is_named_so or (len(column.distinct) <= 20 and column.share(split_named) > 0.5)


def _splits(sheet: Sheet, column: Column) -> list[str]:
    split_of: dict[str, str | None] = {cell: split_named(cell) for cell in column.distinct}
    if flag := _SPLIT_FLAGS.get(column.folded):
        meaning: dict[float | None, str] = dict(enumerate(flag))
        split_of = {cell: meaning.get(parse_probability(cell)) for cell in column.distinct}
    expected = "yes or no" if flag else "train, val or test"
    unclear = (cell for cell in column.distinct[1:] if split_of[cell] is None)
    sheet.reject(column, {cell: f"{column} is {quoted(cell)}, not {expected}." for cell in unclear})
    return [split_of[cell] or "" for cell in column]
