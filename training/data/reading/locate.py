"""Finding the files that a table means, when its paths don't lead straight to them."""

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gcbm_serve.images.formats import image_files
from gcbm_serve.tables.cells import fold
from training.data.dataset import split_named
from training.data.findings import count, some
from training.data.listing import Entry, Listing, Request

_ABSOLUTE = re.compile("/|[a-z]:/", re.IGNORECASE)
_SEARCH_DEPTH = 4
"""A table may lie in a home folder, all of which is too much to search."""


def locate_images(listing: Listing, request: Request) -> Listing:
    """Settle the root, and mend the paths that have one clear match below it."""
    entries = list(listing.entries)
    root = request.settings.images or _likeliest_root(listing.root, entries)
    lost = [row for row, entry in enumerate(entries) if entry.path and not is_file(root, entry.path)]
    index = _index(root) if lost else {}
    none_in_place = len(lost) == sum(bool(entry.path) for entry in entries)
    found: dict[int, str] = {}
    for row in lost:
        matches = _matches(entries[row], index, anywhere=none_in_place)
        if len(matches) == 1:
            found[row] = matches[0]
        elif matches and request.needs_images:
            cause = f"{entries[row].path} could be {some(matches, 3)}. Give the folder with --images."
            request.findings.reject(entries[row].place, cause)
    prefixes = {path.removesuffix(entries[row].path) for row, path in found.items()}
    if none_in_place and len(prefixes) == 1 and (prefix := prefixes.pop()).endswith("/"):
        return replace(listing, root=root / prefix)  # The paths stay as written: embeddings use them.
    if found:
        row, path = next(iter(found.items()))
        request.findings.notes.append(
            f"Found {count(len(found), 'image')} by name: {entries[row].path} is {path}"
        )
    for row, path in found.items():
        entries[row] = entries[row]._replace(path=path)
    return replace(listing, root=root, entries=entries)


def is_file(root: Path, path: str) -> bool:
    """Unlike `Path.is_file`, this also takes a name that is too long or may not be looked at."""
    return os.path.isfile(root / path)  # noqa: PTH113


def _likeliest_root(folder: Path, entries: Sequence[Entry]) -> Path:
    sample = entries[:: max(1, len(entries) // 20)]
    roots = (folder, folder.absolute().parent, Path.cwd())
    return next((root for root in roots if any(is_file(root, entry.path) for entry in sample)), folder)


def _key(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _index(root: Path) -> dict[str, list[str]]:
    """Each image under every tail of its path, with and without the extension."""
    index: dict[str, list[str]] = {}
    for path in image_files(root, _SEARCH_DEPTH):
        parts = _key(path).split("/")
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            for key in (tail, tail.rpartition(".")[0]):
                index.setdefault(key, []).append(path)
    return index


def _matches(entry: Entry, index: dict[str, list[str]], anywhere: bool) -> list[str]:
    """The files that `entry` may mean. Where other paths are right, a namesake elsewhere is not one."""
    key = _key(entry.path)
    if _ABSOLUTE.match(key):
        # A path of another machine: the whole of a file's path here must be the end of it.
        tails = (key.split("/", cuts)[-1] for cuts in range(1, key.count("/") + 1))
        return [path for tail in tails for path in index.get(tail, ()) if _key(path) == tail][:1]
    matches = [path for path in index.get(key, ()) if anywhere or path.count("/") == key.count("/")]
    if len(matches) > 1 and entry.split:
        matches = [
            path for path in matches if entry.split in set(map(split_named, path.split("/")))
        ] or matches
    if len(matches) > 1:
        matches = [path for path in matches if fold(entry.label) in map(fold, path.split("/"))] or matches
    return matches
