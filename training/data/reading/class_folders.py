"""A dataset with one folder for each class, perhaps inside one folder for each split."""

import unicodedata
from pathlib import Path

from gcbm_serve.errors import DataError
from training.data.findings import count, some
from training.data.listing import Entry, Listing, Request
from training.data.reading.locate import image_files
from training.data.reading.split_names import split_named


def read_class_folders(source: Path, request: Request) -> Listing:
    paths = list(image_files(source))
    if not paths:
        raise DataError(f"{source} holds no table, no images and no known dataset.")
    start = 0  # A lone folder around everything, such as `images`, is no class.
    while len({path.split("/")[start] for path in paths}) == 1 and all(
        p.count("/") > start + 1 for p in paths
    ):
        if split_named(paths[0].split("/")[start]):
            break
        start += 1
    by_split = any(split_named(path.split("/")[start]) and path.count("/") > start + 1 for path in paths)
    entries, loose = [], []
    for path in paths:
        folders = path.split("/")[start:-1]
        split = (split_named(folders.pop(0)) if folders else None) if by_split else ""
        if folders and split is not None:
            entries.append(Entry(path, path, unicodedata.normalize("NFC", folders[0]), split))
        else:
            loose.append(path)
    if not entries:
        raise DataError(f"{source} holds images but no classes. Add a table, or one folder for each class.")
    if loose:
        request.findings.warnings.append(
            f"Left out {count(len(loose), 'image')} of no class: {some(loose, 3)}."
        )
    request.findings.notes.append(f"Read {source}: one folder for each class")
    return Listing(source, entries)
