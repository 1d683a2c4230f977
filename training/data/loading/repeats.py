"""Images that a table lists more than once, as it does with a row for each annotator."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gcbm_serve.tables.cells import Names
from training.data.records.findings import Findings, count, some
from training.data.records.listing import Listing


def without_repeats(listing: Listing, findings: Findings, roi: Sequence[str]) -> Listing:
    """Rows of one image, region, class and split become one. A concept on which they disagree is unknown."""
    rows_of: dict[tuple[str, ...], list[int]] = defaultdict(list)
    regions = [listing.columns[name] for name in map(Names(listing.columns).find, roi) if name]
    for row, entry in enumerate(listing.entries):
        key = entry.path, entry.label, entry.split, *(cells[row] for cells in regions)
        rows_of[key].append(row)
    if len(rows_of) == len(listing.entries):
        return listing
    merged = listing.take([rows[0] for rows in rows_of.values()])
    labels, given = merged.labels, listing.labels.values
    repeated, disputed = [], 0
    for at, ((path, *_), rows) in enumerate(rows_of.items()):
        if len(rows) > 1:
            low, high = np.fmin.reduce(given[rows]), np.fmax.reduce(given[rows])
            labels.values[at] = np.where(low == high, low, np.nan)
            repeated.append(path)
            disputed += bool((low < high).any())
    unknown = f" The rows of {disputed:,} disagree on a concept, which is left unknown." if disputed else ""
    images = count(len(repeated), "image")
    findings.warnings.append(
        f"{images} listed twice or more, and counted once: {some(repeated, 3)}.{unknown}"
    )
    return replace(merged, concepts=labels)
