"""From a store to a training table, with a file for each of its images."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from gcbm_serve.errors import DataError, first_line
from gcbm_serve.images.formats import image_files
from gcbm_serve.system.storage import atomic_file, file_sha256, sha256_if_any
from gcbm_serve.system.terminal import notice, progress
from gcbm_serve.tables.writing import path_from, write_table
from service.feedback.annotation import as_said
from service.feedback.case import Case
from service.feedback.correction import Said
from service.feedback.store import FeedbackStore
from service.feedback.table import CorrectionsTable, Row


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
    """Write each image's consensus, or each reviewer's own reading of it.

    An image is taken from the store, from where it was reviewed, from `images`, or by its name.
    """
    cases = store.cases()
    rows, names, reviewed = {}, {}, dict[Path, set[str]]()
    for case in cases:
        each = [as_said(case.readings_of(who), who) for who in case.reviewers] if each_reviewer else []
        if said := [one for one in each or [case.outcome()[0]] if not one.is_empty]:
            rows[case] = said
        for save in case.saves:
            if save.location is not None:
                reviewed.setdefault(store.file.parent / save.location, set()).add(case.image_sha256)
            elif save.path is not None:
                names[case.image_sha256] = save.path
    wanted = dict.fromkeys(case.image_sha256 for case in rows)

    files = {now: file for file, then in reviewed.items() if (now := sha256_if_any(file)) and now in then}
    files |= _unpack(store, wanted, out.with_name(f"{out.stem}-images"))
    if images is not None:
        files |= _search(images, wanted.keys() - files.keys())
    paths = _unambiguous(names) if images is None else {}
    paths |= {sha256: path_from(out, file) for sha256, file in files.items()}
    table, listed = CorrectionsTable(store.schemas(), each_reviewer), wanted.keys() & paths.keys()
    for case, said in rows.items():
        for one in said if case.image_sha256 in listed else ():
            table.add(_row(paths[case.image_sha256], one, case))
    write_table(out, table.lines())
    conflicts: dict[str, list[str]] = {}
    for case in cases:
        for topic in case.outcome()[1]:
            conflicts.setdefault(paths.get(case.image_sha256, case.image_sha256), []).append(topic)
    return Extracted(table, cases, conflicts, len(listed - files.keys()), len(wanted) - len(listed))


def write_answers(store: Path, readings: Path | None = None) -> Path:
    """A table for a command that was given the `store` itself: its consensus, which goes beside it.

    Or else each one's checks, as the file `readings`, in which a `path` only tells the subjects apart.
    """
    if not store.is_file():
        raise DataError(f"There is no feedback store at {store}.")
    opened = FeedbackStore(store)
    if readings is None:
        if lost := extract_table(opened, out := store.with_name(f"{store.name}.csv"), None).lost:
            notice(f"{store}: images left out, as they can't be found: {lost:,}. See gcbm feedback.")
        return out
    table = CorrectionsTable(opened.schemas(), each_reviewer=True)
    for case in opened.cases():
        for said in case.each_reading():
            table.add(Row(f"{case.image_sha256}-{case.subject}", said))
    write_table(readings, table.lines())
    return readings


def _row(path: str, said: Said, case: Case) -> Row:
    return Row(path, said, case.image_sha256, str(case.region or ""), case.group or "")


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
