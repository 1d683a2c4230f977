"""Settling which file each row of a table means."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gcbm_serve.tables.cells import fold
from gcbm_serve.tables.file_finder import find_images, is_file
from training.data.records.dataset import split_mentioned
from training.data.records.findings import count, some
from training.data.records.listing import Entry, Listing, Request


def with_found_files(listing: Listing, request: Request) -> Listing:
    """Mend the paths that lead nowhere, but have one clear match below the root."""
    root, entries = listing.root, list(listing.entries)
    lost = [row for row, entry in enumerate(entries) if entry.path and not is_file(root, entry.path)]
    all_lost = len(lost) == sum(bool(entry.path) for entry in entries)
    candidates = find_images(root, (entries[row].path for row in lost), anywhere=all_lost)
    found: dict[int, str] = {}
    for row in lost:
        matches = candidates[entries[row].path]
        matches = _narrowed(entries[row], matches) if len(matches) > 1 else matches
        if len(matches) == 1:
            found[row] = matches[0]
        elif matches and request.needs_images:
            cause = f"{entries[row].path} could be {some(matches, 3)}. Give the folder with --images."
            request.findings.reject(entries[row].origin, cause)
    prefixes = {path.removesuffix(entries[row].path) for row, path in found.items()}
    if all_lost and len(prefixes) == 1 and (prefix := prefixes.pop()).endswith("/"):
        return replace(listing, root=root / prefix)  # The paths stay as written: embeddings use them.
    if found:
        row, path = next(iter(found.items()))
        request.note(f"Found {count(len(found), 'image')} by name: {entries[row].path} is {path}")
    for row, path in found.items():
        entries[row] = entries[row]._replace(path=path)
    return replace(listing, entries=entries)


def _narrowed(entry: Entry, matches: list[str]) -> list[str]:
    """Of several files, those in a folder of the entry's split or class."""
    of_split = [path for path in matches if entry.split in set(map(split_mentioned, path.split("/")[:-1]))]
    matches = of_split or matches
    return [path for path in matches if fold(entry.label) in map(fold, path.split("/"))] or matches


def paths_in_data(entries: Sequence[Entry], folder: Path, data: Listing, request: Request) -> Iterator[str]:
    """Each file as `data` would name it, found from `folder`, its root, the working folder, or by name."""
    listed, files = set(data.paths), {}
    for row, entry in enumerate(entries):
        bases = [base for base in (folder, data.root, Path.cwd()) if is_file(base, entry.path)]
        if bases or entry.path in listed:
            files[row] = (*bases, data.root)[0] / entry.path
    for base in dict.fromkeys((folder, data.root)):
        if lost := [row for row, entry in enumerate(entries) if entry.path and row not in files]:
            found = with_found_files(Listing(base, [entries[row] for row in lost]), request)
            paths = zip(lost, found.paths, strict=True)
            files |= {row: found.root / path for row, path in paths if is_file(found.root, path)}
    return (data.name_of(files.get(row, data.root / entry.path)) for row, entry in enumerate(entries))
