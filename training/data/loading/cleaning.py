"""What is taken out of a listing: bad rows, the concepts that go with them, and repeated images."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from gcbm_serve.records.concepts import ConceptSchema
from training.data.records.dataset import SPLITS
from training.data.records.findings import Findings, count, some, some_quoted
from training.data.records.listing import LEFT_OUT, Entry, Listing, rows_by


def without_bad_rows(listing: Listing, findings: Findings) -> Listing:
    return listing.where(lambda entry: entry.origin not in findings.bad_rows)


def without_lost_concepts(usable: Listing, listed: Listing, findings: Findings) -> Listing:
    """A concept that only the bad rows told apart, such as a value that only they have, goes with them."""
    schema, lost = usable.labels.schema, listed.labels.varying() & ~usable.labels.varying()
    lost &= ~np.array(
        [schema.questions[at].ordered for at in schema.question_of], bool
    )  # A scale stays whole.
    lost &= ~np.array(schema.is_fact, bool)
    if not lost.any() or not usable.entries:
        return usable
    names = some_quoted(compress(schema.concepts, lost), 50)
    findings.warnings.append(f"Left out, as they are constant without the bad rows: {names}.")
    exclusive = [group.name for group in schema.groups if group.exclusive]
    kept = ConceptSchema.from_names(compress(schema.concepts, ~lost), exclusive).with_kinds(schema.groups)
    return replace(usable, concepts=usable.labels.aligned(kept))


def without_leaks(listing: Listing, copies: list[list[int]], findings: Findings) -> Listing:
    """Where the data's own splits divide the copies of an image, only those nearest to training stay."""
    entries = list(listing.entries)
    for rows in copies:
        origins = some([f"{entries[row].origin} ({entries[row].split})" for row in rows])
        if home := _gather(entries, rows):
            findings.warnings.append(f"Duplicate across splits: {origins}. It stays only in {home}.")
    if lost := sum(new != old for new, old in zip(entries, listing.entries, strict=True)):
        findings.notes.append(f"Left out {count(lost, 'val or test image')}, too like one of another split.")
    return replace(listing, entries=entries)


def without_divided_groups(listing: Listing, groups: list[list[int]], findings: Findings) -> Listing:
    """The same for the groups that the user named."""
    entries = list(listing.entries)
    if divided := [entries[rows[0]].cluster for rows in groups if _gather(entries, rows)]:
        lost = sum(new != old for new, old in zip(entries, listing.entries, strict=True))
        findings.warnings.append(
            f"The given splits divide {count(len(divided), 'group')}: {some_quoted(divided)}. "
            f"That leaves out {count(lost, 'val or test image')}, which would flatter the model."
        )
    return replace(listing, entries=entries)


def _gather(entries: list[Entry], rows: list[int]) -> str | None:
    """Leave out the rows that are not in the split nearest to training. Returns that, if any were not."""
    given = sorted({entries[row].split for row in rows} & set(SPLITS), key=SPLITS.index)
    for row in rows:
        if entries[row].split in given[1:]:
            entries[row] = entries[row]._replace(split=LEFT_OUT)
    return given[0] if given[1:] else None


def without_repeats(listing: Listing, findings: Findings, roi: Sequence[str]) -> Listing:
    """Rows of one image, region, class and split, as from several annotators, become one.

    A concept on which they disagree is unknown.
    """
    keys = ((entry.path, entry.label, entry.split) for entry in listing.entries)
    same = rows_by(zip(keys, listing.region_cells(roi), strict=True))
    if len(same) == len(listing.entries):
        return listing
    merged, given = listing.take([rows[0] for rows in same]), listing.labels.values
    repeated, disputed = [], 0
    for entry, values, rows in zip(merged.entries, merged.labels.values, same, strict=True):
        if len(rows) > 1:
            low, high = np.fmin.reduce(given[rows]), np.fmax.reduce(given[rows])
            values[:] = np.where(low == high, low, np.nan)
            repeated.append(entry.path)
            disputed += bool((low < high).any())
    unknown = f" The rows of {disputed:,} disagree on a concept, which is left unknown." if disputed else ""
    images, examples = count(len(repeated), "image"), some(repeated, 3)
    findings.warnings.append(f"{images} listed twice or more, and counted once: {examples}.{unknown}")
    return merged
