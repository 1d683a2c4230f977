"""Which rows belong together, as they show one image or one subject."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from training.data.loading.pixels import Seen
from training.data.records.findings import Findings, count, some
from training.data.records.listing import LEFT_OUT, Listing, rows_by
from training.data.splitting.duplicates import identical_files, original_of
from training.data.splitting.likeness import LEAST_SIDE, near_copies
from training.data.splitting.splits import units

Views = Sequence[Sequence[str]]
"""The paths of each set of images that seem to show one subject."""


def find_copies(listing: Listing, seen: Mapping[str, Seen]) -> list[list[int]]:
    """The rows of each set of equal files, equal pixels, augmented copies or near copies."""
    paths = listing.paths
    ties = [
        *identical_files(listing.root, paths),
        *rows_by(seen[path].digest if path in seen else "" for path in paths),
        *rows_by(map(original_of, paths)),
        *_near_copies(listing, seen),
    ]
    return _joined(listing, ties)


def with_views(listing: Listing, copies: list[list[int]], views: Views) -> list[list[int]]:
    view_of = {path: number for number, paths in enumerate(views, 1) for path in paths}
    return _joined(listing, copies + rows_by(map(view_of.get, listing.paths)))


def clusters_of(listing: Listing) -> list[list[int]]:
    """The rows of each group that the data names."""
    return rows_by(entry.cluster for entry in listing.entries)


def with_copies_of_added(
    listing: Listing, copies: Iterable[list[int]], added: set[str], findings: Findings
) -> Listing:
    """An image that a correction has `added`, by its origin, goes where its copies are, but never to test."""
    entries, lost = list(listing.entries), []
    for rows in copies:
        homes = {entries[row].split for row in rows if entries[row].origin not in added}
        home = next((split for split in ("train", "val", "test") if split in homes), None)
        for row in rows:
            if entries[row].origin in added and home and (home != "train" or entries[row].label):
                entries[row] = entries[row]._replace(
                    split=home if home != "test" and entries[row].label else LEFT_OUT
                )
                lost += [entries[row].path] * (entries[row].split == LEFT_OUT)
    if lost:
        findings.notes.append(
            f"Left out {count(len(lost), 'added image')}, too like a held-out image: {some(lost, 3)}"
        )
    return replace(listing, entries=entries)


def _joined(listing: Listing, ties: list[list[int]]) -> list[list[int]]:
    return [rows for rows in units(len(listing.entries), (rows for rows in ties if rows[1:])) if rows[1:]]


def _near_copies(listing: Listing, seen: Mapping[str, Seen]) -> list[list[int]]:
    """Within a class. Where most of a class is one such set, that is how the class looks."""
    detailed = {path for path, one in seen.items() if min(one.size) >= LEAST_SIDE}
    first_row = {entry.path: row for row, entry in enumerate(listing.entries) if entry.path in detailed}
    rows, labels = [*first_row.values()], [entry.label for entry in listing.entries]
    pairs = ([rows[at] for at in pair] for pair in near_copies([seen[path].thumbnail for path in first_row]))
    sets = units(len(labels), (pair for pair in pairs if labels[pair[0]] == labels[pair[1]]))
    sizes = Counter(labels)
    return [alike for alike in sets if 1 < len(alike) <= sizes[labels[alike[0]]] / 2]
