"""From a store to a training table, with a file for each of its images."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from gcbm_serve.errors import DataError, first_line
from gcbm_serve.images.formats import image_files
from gcbm_serve.system.storage import atomic_file, file_sha256, sha256_if_any
from gcbm_serve.system.terminal import progress
from gcbm_serve.tables.writing import path_from, write_table
from service.feedback.case import Case
from service.feedback.store import FeedbackStore
from service.feedback.table import CorrectionsTable


class Extracted(NamedTuple):
    table: CorrectionsTable
    cases: list[Case]
    conflicts: dict[str, list[str]]
    """The unsettled topics of each image that has any, by its path or else its hash."""
    by_name: int
    """Images whose path is only what the reviewer's client called them."""
    lost: int
    """Corrected images that have no row, because nothing tells where they are."""


def extract_table(
    store: FeedbackStore, out: Path, images: Path | None, each_reviewer: bool = False
) -> Extracted:
    """Write each image's consensus, or each reviewer's decision on it.

    An image is taken from the store, from where it was reviewed, from `images`, or by its name.
    """
    cases = store.cases()
    rows, conflicts, names, reviewed = {}, {}, {}, dict[Path, set[str]]()
    for case in cases:
        sha256 = case.image_sha256
        consensus, conflicts[sha256] = case.outcome()
        rows[sha256] = [
            each for each in (case.latest.values() if each_reviewer else [consensus]) if not each.is_empty
        ]
        for path, location in case.origins:
            if location is not None:
                reviewed.setdefault(store.file.parent / location, set()).add(sha256)
            elif path is not None:
                names[sha256] = path
    wanted = [sha256 for sha256 in rows if rows[sha256]]

    files = {now: file for file, then in reviewed.items() if (now := sha256_if_any(file)) and now in then}
    files |= _unpack(store, wanted, out.with_name(f"{out.stem}-images"))
    if images is not None:
        files |= _search(images, set(wanted) - files.keys())
    paths = _unambiguous(names) if images is None else {}
    paths |= {sha256: path_from(out, file) for sha256, file in files.items()}
    listed = [sha256 for sha256 in wanted if sha256 in paths]
    table = CorrectionsTable(store.schemas(), each_reviewer)
    for sha256 in listed:
        for decision in rows[sha256]:
            table.put(paths[sha256], decision)
    write_table(out, table.lines())
    unsettled = {paths.get(sha256, sha256): topics for sha256, topics in conflicts.items() if topics}
    return Extracted(table, cases, unsettled, len(set(listed) - files.keys()), len(wanted) - len(listed))


def write_answers(store: Path, out: Path) -> None:
    """For `gcbm calibrate --answers`. A `path` is only the image's hash."""
    opened = FeedbackStore(store)
    cases = opened.cases()
    table = CorrectionsTable(opened.schemas(), each_reviewer=True)
    for case in cases:
        for said in case.each_reading():
            table.put(case.image_sha256, said)
    write_table(out, table.lines())


def _unpack(store: FeedbackStore, wanted: Collection[str], folder: Path) -> dict[str, Path]:
    files = {}
    for sha256, image in store.images(wanted):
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
