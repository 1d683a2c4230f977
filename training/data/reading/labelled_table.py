"""A dataset in one table, or in one for each split."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, filterfalse, repeat
from pathlib import Path
from typing import NamedTuple

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.images.formats import is_image_name
from gcbm_serve.records.concepts import SEPARATOR, ConceptSchema
from gcbm_serve.tables import clean_path, open_table, read_concept_list
from gcbm_serve.tables.cells import Names, fold, parse_probability
from gcbm_serve.tables.concept_columns import ConceptColumns
from gcbm_serve.tables.file_finder import is_file
from training.data.reading.class_column import (
    class_of_rows,
    find_class,
    spelled,
    warn_of_leaks,
    without_the_class,
)
from training.data.reading.class_names import chosen_classes
from training.data.reading.concept_labels import read_concept_labels
from training.data.reading.image_files import locate_images, paths_in_data
from training.data.reading.sheet import Column, Sheet
from training.data.records.dataset import split_named
from training.data.records.findings import some
from training.data.records.listing import ConceptLabels, Entry, Listing, Request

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


def read_tables(files: Sequence[SplitTable], root: Path, request: Request) -> Listing:
    """Read tables that lie in `root`, or in its folders with the images of each."""
    settings = request.settings
    sheet, image, told, folders = _stacked(files, root, request)
    label, split, group, free = _assign_jobs(sheet, image, request)
    if settings.classes:
        names = chosen_classes(label.distinct, request)
        kept = [cell in names for cell in label]
        for place in compress(sheet.places, [not one for one in kept]):
            request.findings.bad_rows.pop(place, None)
        for column in {*sheet.columns.values(), label, told, folders}:
            column.keep(kept)
        sheet.places, label = list(compress(sheet.places, kept)), label.mapped(names.__getitem__)
    sheet.reject(image, {"": f"{quoted(image.name)} is blank."})
    splits = [own or given for own, given in zip(_splits(sheet, split), told, strict=True)] if split else told
    groups = map(fold, group) if group else repeat("")
    paths = map(partial(_path_from, root), folders, image)
    listing = Listing(root, list(map(Entry, sheet.places, paths, label, splits, groups)))
    if settings.concepts:
        listing = replace(listing, concepts=_labels_of_words(sheet, free, request))
    elif not settings.class_concepts:
        free = (
            sheet.chosen(free, settings)
            if settings.concept_columns
            else without_the_class(free, label, request)
        )
        listing = replace(listing, concepts=read_concept_labels(sheet, free, request))
        if request.schema is None:
            is_concept = ConceptColumns(listing.schema).find
            warn_of_leaks([column for column in free if is_concept(column.name)], label, request)
    return _with_columns(locate_images(listing, request), sheet, root, request)


def _labels_of_words(sheet: Sheet, columns: list[Column], request: Request) -> ConceptLabels:
    """Of concepts in words, the columns that are named for one. Most of their cells may be blank."""
    schema = schema_in_words(request)
    is_concept = ConceptColumns(schema).find
    own = [column for column in columns if is_concept(column.name)]
    return read_concept_labels(sheet, own, replace(request, schema=schema))


def schema_in_words(request: Request) -> ConceptSchema:
    assert request.settings.concepts is not None
    return request.schema or ConceptSchema.from_names(read_concept_list(request.settings.concepts))


def _with_columns(listing: Listing, sheet: Sheet, folder: Path, request: Request) -> Listing:
    """Keep the cells, for `--by`, `--roi` and `--masks`. Masks are named as the images are."""
    columns = {name: column.cells() for name, column in sheet.columns.items() if SEPARATOR not in name}
    for column in map(sheet.column, request.settings.picture_columns):
        if column.share(is_image_name) > 0.5:
            masks = [
                e._replace(path=clean_path(cell)) for e, cell in zip(listing.entries, column, strict=True)
            ]
            paths = paths_in_data(masks, folder, listing, request)
            columns[column.name] = Column(
                "", (m.path and p for m, p in zip(masks, paths, strict=True))
            ).cells()
    return replace(listing, columns=columns)


def _stacked(
    files: Sequence[SplitTable], root: Path, request: Request
) -> tuple[Sheet, Column, Column, Column]:
    """The tables as one, its image column, and for each row the split and the folder of its table."""
    names = [
        file.path.relative_to(root).as_posix() + f", sheet {file.sheet!r}" * bool(file.sheet)
        for file in files
    ]
    sheet = Sheet(some(names), request.findings)
    splits: list[str] = []
    folders: list[str] = []
    images: set[Column] = set()
    settings = request.settings
    for file, name in zip(files, names, strict=True):
        with open_table(file.path, name if file.path.exists() else None, sheet=file.sheet) as table:
            position = table.image_column(
                settings.image_column, but=settings.picture_columns + settings.ignore_columns
            )
            images.add(sheet.add(table)[position])
        splits += [file.split] * (len(sheet.places) - len(splits))
        folders += ["/".join(file.path.relative_to(root).parts[:-1])] * (len(sheet.places) - len(folders))
    if len(images) > 1:
        columns = some(sorted(quoted(column.name) for column in images))
        raise DataError(f"{sheet.name} name their image columns differently: {columns}. Give them one name.")
    if not sheet.places:
        raise DataError(
            "\n".join(request.findings.listed_bad_rows()[:5]) or f"{sheet.name} has a header but no rows."
        )
    return sheet, images.pop(), Column("split", splits), Column("folder", folders)


def _path_from(root: Path, folder: str, cell: str) -> str:
    """A table in a subfolder lists the images beside it, unless its paths already start from `root`."""
    path = clean_path(cell)
    return posixpath.join(folder, path) if folder and path and not is_file(root, path) else path


def _assign_jobs(
    sheet: Sheet, image: Column, request: Request
) -> tuple[Column, Column | None, Column | None, list[Column]]:
    """The classes, the splits, the groups, and the columns that are left."""
    settings = request.settings
    if request.schema is None and settings.class_concepts is None:
        # Otherwise these may be columns of the matrix, or of the data that a model was trained on.
        groups = Names(name.partition(SEPARATOR)[0] for name in sheet.columns)
        for name in (
            *settings.ignore_columns,
            *settings.category_columns,
            *filterfalse(groups.find, settings.concept_columns),
        ):
            sheet.column(name)
    if settings.label_column and settings.class_columns:
        raise DataError("Give --label-column or --class-columns, not both.")
    named = (settings.label_column,) if settings.label_column else settings.class_columns
    choice = tuple(map(sheet.column, named))
    # Other data for a model need not have the groups of its own.
    group_by = Names(sheet.columns).find(settings.group_by or "") if request.schema else settings.group_by
    split, group = (
        None if name is None else sheet.column(name) for name in (settings.split_column, group_by)
    )
    taken = (image, group, *choice, *map(sheet.column, settings.picture_columns))
    free = [column for column in sheet.without(settings.ignore_columns) if column not in taken]
    concepts = sheet.chosen(free, settings) if settings.concept_columns else []
    split = split or _find_split([column for column in free if column not in concepts])
    choice = choice or find_class([c for c in free if c not in (split, *concepts)], image, sheet, request)
    found = {
        "images": (image,),
        "classes": choice,
        "splits": (split,) if split else (),
        "groups": (group,) if group else (),
    }
    jobs = [f"{job} in {spelled(columns)}" for job, columns in found.items() if columns]
    request.findings.notes.append(f"Read {sheet.name}: {', '.join(jobs)}")
    request.findings.settled |= {
        "image_column": image.name,
        **(
            {"label_column": choice[0].name}
            if len(choice) == 1
            else {"class_columns": [c.name for c in choice]}
        ),
        **({"split_column": split.name} if split else {}),
    }
    label = class_of_rows(choice, sheet, request)
    label = label.mapped(label.spellings(request.findings).__getitem__)
    return label, split, group, [column for column in free if column not in (split, *choice)]


def _find_split(columns: Sequence[Column]) -> Column | None:
    for column in columns:
        name = fold(column.name)
        if (
            name == "split"
            or name in _SPLIT_FLAGS
            or (len(column.distinct) <= 20 and column.share(split_named) > 0.5)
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
