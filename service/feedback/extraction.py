"""From a store to a training table, with a file for each of its images."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from gcbm_serve.errors import DataError, first_line
from gcbm_serve.images.formats import image_files
from gcbm_serve.system.storage import atomic_file, file_sha256, sha256_if_any
from gcbm_serve.system.terminal import progress
from service.feedback.correction import Decision
from service.feedback.store import FeedbackStore
from service.feedback.table import has_row, path_from, write_table


class Extracted(NamedTuple):
    rows: dict[str, Decision]
    by_name: int
    """Rows whose path is only what the reviewer's client called the image."""
    lost: int
    """Corrected images that have no row, because nothing tells where they are."""


def extract_table(store: FeedbackStore, table: Path, images: Path | None) -> Extracted:
    """Write each image's latest decision.

    An image is taken from the store, from where it was reviewed, from `images`, or by its name.
    """
    latest: dict[str, Decision] = {}
    names: dict[str, str] = {}
    reviewed: dict[Path, set[str]] = {}
    for decision in store.decisions():
        latest[decision.image_sha256] = decision
        if decision.location is not None:
            reviewed.setdefault(store.file.parent / decision.location, set()).add(decision.image_sha256)
        elif decision.path is not None:
            names[decision.image_sha256] = decision.path
    wanted = [sha256 for sha256, decision in latest.items() if has_row(decision)]

    files = {now: file for file, then in reviewed.items() if (now := sha256_if_any(file)) and now in then}
    files |= _unpack(store, wanted, table.with_name(f"{table.stem}-images"))
    if images is not None:
        files |= _search(images, set(wanted) - files.keys())
    paths = {sha256: path_from(table, files[sha256]) for sha256 in wanted if sha256 in files}
    named = _unambiguous(names) if images is None else {}
    rows = {path: latest[sha256] for sha256 in wanted if (path := paths.get(sha256) or named.get(sha256))}
    write_table(table, rows, store.schemas())
    return Extracted(rows, by_name=len(rows) - len(paths), lost=len(wanted) - len(rows))


def _unpack(store: FeedbackStore, wanted: Collection[str], folder: Path) -> dict[str, Path]:
    files = {}
    for sha256 in wanted:
        if image := store.image(sha256):
            files[sha256] = folder / f"{sha256}{image.suffix}"
            with atomic_file(files[sha256]) as staged:
                staged.write_bytes(image.content)
    return files


def _search(folder: Path, wanted: set[str]) -> dict[str, Path]:
    """The files below `folder` that have the `wanted` hashes."""
    candidates = [folder / name for name in image_files(folder)]
    files: dict[str, Path] = {}
    with progress("Searching", len(candidates)) as advance:
        for file in candidates:
            if len(files) == len(wanted):
                break
            try:
                sha256 = file_sha256(file)
            except OSError as error:
                raise DataError(f"Can't read {file}: {first_line(error)}.") from error
            if sha256 in wanted:
                files.setdefault(sha256, file)
            advance(1)
    return files


def _unambiguous(names: dict[str, str]) -> dict[str, str]:
    """Cameras reuse names. One that two images share would put a decision on the wrong one."""
    uses = Counter(names.values())
    return {sha256: name for sha256, name in names.items() if uses[name] == 1}
