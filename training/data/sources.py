"""Telling what kind of dataset a path is, and reading it into a listing."""

from dataclasses import replace
from pathlib import Path

from gcbm_serve.errors import DataError, first_line
from gcbm_serve.images.formats import is_visible
from gcbm_serve.model.concepts import ConceptSchema
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables import TABLE_SUFFIXES, open_table, read_concept_list
from training.data.dataset import split_mentioned
from training.data.findings import some
from training.data.layouts import read_known_layout
from training.data.listing import ConceptLabels, Listing, Request
from training.data.reading.classes import read_class_folders, with_class_concepts
from training.data.reading.labelled_table import read_tables

_COLUMN_SETTINGS = ("image_column", "label_column", "split_column", "group_by")


def read_source(source: Path, request: Request) -> Listing:
    """The images of a table, a folder or a known dataset, with the concepts that the settings ask for."""
    settings = request.settings
    if settings.concepts and settings.class_concepts:
        raise DataError("Give --concepts or --class-concepts, not both.")
    if settings.images and request.needs_images and not settings.images.is_dir():
        raise DataError(f"--images names {settings.images}, which is not a folder.")
    try:
        listing = _read_folder(source, request) if source.is_dir() else read_tables({source: ""}, request)
    except OSError as error:
        raise DataError(f"Can't read {error.filename or source}: {first_line(error)}.") from error
    if settings.class_concepts:
        return with_class_concepts(listing, settings.class_concepts, request)
    if settings.concepts:
        schema = request.schema or ConceptSchema.from_names(read_concept_list(settings.concepts))
        return replace(listing, concepts=ConceptLabels.unknown(schema, len(listing.entries)))
    return listing


def _read_folder(folder: Path, request: Request) -> Listing:
    settings = request.settings
    # A user who names a column wants the table as it is, and not a paper's reading of it.
    named = [f"--{name.replace('_', '-')}" for name in _COLUMN_SETTINGS if getattr(settings, name)]
    listing = None if named else read_known_layout(folder, request)
    if listing is None:
        if tables := _tables_in(folder, request):
            return read_tables(tables, request)
        if named and request.schema is None:
            raise DataError(f"{named[0]} names a column, but {folder} holds no table of images.")
        listing = read_class_folders(folder, request)
    return replace(listing, root=settings.images or listing.root)


def _tables_in(folder: Path, request: Request) -> dict[Path, str]:
    """The folder's tables of images, each with the split that its name tells."""
    settings = request.settings
    given = {path.resolve() for path in (settings.concepts, settings.class_concepts) if path}
    files = [
        file
        for file in sorted(folder.iterdir())
        if file.suffix.lower() in TABLE_SUFFIXES and is_visible(file.name) and file.resolve() not in given
    ]
    tables = {file: split for file in files if (split := split_mentioned(file.stem))}
    if not tables:
        listed = [file for file in files if _lists_images(file, request)]
        if len(listed) > 1:
            raise DataError(
                f"{folder} holds several tables of images: {some([file.name for file in listed])}. "
                "Give one of them, or put train, val and test in their names."
            )
        return dict.fromkeys(listed, "")
    if len({file.stem for file in tables}) < len(tables):
        names = some([file.name for file in tables])
        raise DataError(f"{folder} holds a split in two formats: {names}. Keep one of each.")
    if others := [file.name for file in files if file not in tables]:
        request.findings.notes.append(f"Left out, as no split is in the name: {some(others)}")
    return dict(sorted(tables.items(), key=lambda item: ("train", "val", "test").index(item[1])))


def _lists_images(file: Path, request: Request) -> bool:
    with open_table(file) as table:
        try:
            table.image_column(request.settings.image_column)
        except DataError as error:
            notice(f"Not read as the dataset: {error}")
            return False
    return True
