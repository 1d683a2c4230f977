"""Telling what kind of dataset a path is, and reading it into a listing."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gcbm_serve.errors import DataError, first_line, quoted
from gcbm_serve.images.formats import is_image_name, is_visible
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables import TABLE_SUFFIXES, open_table, roles
from gcbm_serve.tables.table import sheets_of
from gcbm_serve.tables.unpacking import as_folder, holds_images, with_image_files
from training.data.layouts import find_layout, read_layout
from training.data.reading.class_folders import Tree, read_class_folders
from training.data.reading.class_matrix import with_class_concepts
from training.data.reading.class_names import chosen_classes
from training.data.reading.labelled_table import SplitTable, read_tables, schema_in_words
from training.data.records.dataset import SPLITS, split_mentioned
from training.data.records.findings import some, some_quoted
from training.data.records.listing import Listing, Request
from training.data.splitting.duplicates import original_of

_COLUMN_SETTINGS = (
    "image_column",
    "label_column",
    "class_columns",
    "split_column",
    "group_by",
    "case_column",
    "fact_columns",
    "roi",
    "masks",
)


def read_source(source: Path, request: Request) -> Listing:
    """The images of a table, a folder or a known dataset, with the concepts that the settings ask for."""
    settings = request.settings
    if settings.concepts and settings.class_concepts:
        raise DataError("Give --concepts or --class-concepts, not both.")
    if settings.images:
        settings = settings.model_copy(update={"images": as_folder(settings.images)})
        request = replace(request, settings=settings)
    if settings.images and request.needs_images and not settings.images.is_dir():
        raise DataError(f"--images names {settings.images}, which is not a folder.")
    try:
        source = _unpacked(source)
        if source.is_dir():
            listing = _read_folder(source, request)
        else:
            listing = read_tables(_sheets(source, "", request), source.parent, request)
    except OSError as error:
        raise DataError(f"Can't read {error.filename or source}: {first_line(error)}.") from error
    entries = [entry._replace(cluster=entry.cluster or original_of(entry.path)) for entry in listing.entries]
    listing = replace(listing, entries=entries)
    if settings.class_concepts:
        return with_class_concepts(listing, settings.class_concepts, request)
    if settings.concepts:
        return replace(listing, concepts=listing.labels.aligned(schema_in_words(request)))
    return listing


def _unpacked(source: Path) -> Path:
    """The Hub keeps a dataset's Parquet files in its folder, or in one below, such as `data`."""
    if (folder := as_folder(source)) != source:
        inside = [one for one in folder.iterdir() if is_visible(one.name)]
        source = inside[0] if len(inside) == 1 and inside[0].is_dir() else folder
    if holds_images(source):
        return with_image_files([source]) / source.name
    for pattern in ("*.parquet", "*/*.parquet"):
        if tables := list(filter(holds_images, sorted(source.glob(pattern)))):
            if len(folders := {table.parent.name for table in tables}) > 1:
                raise DataError(
                    f"{source} holds tables of images in {some_quoted(sorted(folders))}. Give one."
                )
            return with_image_files(tables)
    return source


def _read_folder(folder: Path, request: Request) -> Listing:
    settings = request.settings
    # A user who names a column wants the table as it is, and not a paper's reading of it.
    named = [name for name in ("sheet", *_COLUMN_SETTINGS) if getattr(settings, name)]
    known = None if named else find_layout(folder)
    if known and (known[1] == folder or not _is_outranked(known[0].name, folder, request)):
        listing = read_layout(*known, request)
    elif tables := _tables_in(folder, request):
        return read_tables(tables, folder, request)
    else:
        tree = Tree(folder)
        # Beside class folders, only a table of the Hub's name is surely the data's.
        if tables := _tables_in_splits(tree, request, only_metadata=tree.has_classes and not named):
            return read_tables(tables, folder, request)
        if named and request.schema is None:
            raise DataError(
                f"--{named[0].replace('_', '-')} is for a table, but {folder} holds no table of images."
            )
        listing = read_class_folders(tree, request)
    listing = replace(listing, root=settings.images or listing.root)
    return listing.with_classes(chosen_classes(listing.classes, request)) if settings.classes else listing


def _is_outranked(layout: str, folder: Path, request: Request) -> bool:
    """A user's own table of image files and classes comes before a dataset that lies beside it."""
    files = _table_files(folder, request)
    if own := [file.name for file in files if _names_classes(file)]:
        request.doubt(
            f"Read {some(own)}, and not the {layout} beside it. To choose, give one of them as DATA."
        )
    elif files:
        request.note(f"Left out beside {layout}: {_names(files)}")
    return bool(own)


def _names_classes(file: Path) -> bool:
    """Whether a table has images and a class, going by its first rows. `y` may be a coordinate."""
    try:
        with open_table(file, sheet=next(iter(sheets_of(file)), None)) as table:
            image = table.image_column()
            if table.find_column(roles.LABEL) is not None:
                return True
            likely = table.find_column([name for name in roles.LIKELY_LABEL if name != "y"])
            return likely is not None and any(is_image_name(row.cells[image]) for row in table.sample)
    except DataError:
        return False


def _table_files(folder: Path, request: Request) -> list[Path]:
    settings = request.settings
    others = settings.concepts, settings.class_concepts, settings.points, *settings.add
    given = {path.resolve() for path in others if path}
    files = sorted(file for file in folder.iterdir() if is_visible(file.name) and file.resolve() not in given)
    # Most JSON files are no tables, so one counts only if it is clearly of images and classes.
    tables = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]
    return tables or [file for file in files if file.suffix.lower() == ".json" and _names_classes(file)]


def _tables_in(folder: Path, request: Request) -> list[SplitTable]:
    """The folder's tables of images: one for each split, or else the only one."""
    files = _table_files(folder, request)
    by_split = [file for file in files if split_mentioned(file.stem)]
    # Beside the table that has the classes, one such as train_boxes.csv says something else.
    with_classes = list(filter(_names_classes, files)) if by_split and by_split != files else []
    if with_classes and not set(with_classes) & set(by_split):
        request.note(f"Left out, as it has no class: {_names(by_split)}")
        files, by_split = with_classes, []
    if not by_split:
        return _only_table(folder, files, "", request)
    if len({file.stem for file in by_split}) < len(by_split):
        raise DataError(f"{folder} holds a split in two formats: {_names(by_split)}. Keep one of each.")
    if others := [file for file in files if file not in by_split]:
        request.note(f"Left out, as no split is in the name: {_names(others)}")
    return _in_order(t for file in by_split for t in _sheets(file, split_mentioned(file.stem) or "", request))


def _tables_in_splits(tree: Tree, request: Request, only_metadata: bool) -> list[SplitTable]:
    """The table in each split's folder, as Roboflow and Hugging Face write them."""
    tables = []
    for name, split in tree.splits.items():
        folder = tree.source.joinpath(*tree.top, name)
        files = [
            file for file in _table_files(folder, request) if file.stem == "metadata" or not only_metadata
        ]
        tables += _only_table(folder, files, split, request)
    if tables and (bare := set(tree.splits) - {table.path.parent.name for table in tables}):
        request.warn(f"Left out, as they have no table: {some_quoted(sorted(bare))}.")
    return _in_order(tables)


def _only_table(folder: Path, files: list[Path], split: str, request: Request) -> list[SplitTable]:
    """The one of `files` that lists images, if any does."""
    listed = [file for file in files if _lists_images(file, request.settings.sheet, request)]
    if len(listed) > 1:
        advice = "Keep one." if split else "Give one of them, or put train, val and test in their names."
        raise DataError(f"{folder} holds several tables of images: {_names(listed)}. {advice}")
    return _sheets(listed[0], split, request) if listed else []


def _names(files: list[Path]) -> str:
    return some(file.name for file in files)


def _sheets(file: Path, split: str, request: Request) -> list[SplitTable]:
    """A file's table. Of a workbook: the sheet asked for, those named for splits, or the likeliest."""
    titles = [] if request.settings.sheet else sheets_of(file)
    if len(titles) < 2:
        return [SplitTable(file, split, request.settings.sheet)]
    sheets = [SplitTable(file, split or split_mentioned(title) or "", title) for title in titles]
    listed = [sheet for sheet in sheets if _lists_images(file, sheet.sheet, request)] or sheets[:1]
    read = _in_order(sheet for sheet in listed if sheet.split)
    if len({sheet.split for sheet in read}) < 2:
        read = [listed[0]._replace(split=split)]
    if others := [quoted(one.sheet) for one in listed if one.sheet not in {sheet.sheet for sheet in read}]:
        left_out = f"Left out other sheets of {file.name} that list images: {some(others)}."
        if len(read) == 1 and not split:
            request.findings.settled["sheet"] = read[0].sheet
            request.doubt(f"{left_out} Choose with --sheet.")
        else:
            request.warn(left_out)
    return read


def _in_order(tables: Iterable[SplitTable]) -> list[SplitTable]:
    return sorted(tables, key=lambda table: (*SPLITS, "").index(table.split))


def _lists_images(file: Path, sheet: str | None, request: Request) -> bool:
    """A sheet, such as a legend, need not even be a table. A file that is none is reported."""
    opened = False
    try:
        with open_table(file, sheet=sheet or next(iter(sheets_of(file)), None)) as table:
            opened = True
            table.image_column(
                next(iter(request.settings.image_column), None),
                but=request.settings.picture_columns,
                has_flag=True,
            )
    except DataError as error:
        if sheet is None and not opened:
            raise
        if sheet is None or request.settings.sheet:
            notice(f"Not read as the dataset: {error}")
        return False
    return True
