"""Images that a table lists more than once, as it does with a row for each annotator."""

from collections.abc import Sequence

import numpy as np

from gcbm_serve.tables.cells import Names
from training.data.records.findings import Findings, count, some
from training.data.records.listing import Listing, rows_by


def without_repeats(listing: Listing, findings: Findings, roi: Sequence[str]) -> Listing:
    """Rows of one image, region, class and split become one. A concept on which they disagree is unknown."""
    regions = [listing.columns[name] for name in map(Names(listing.columns).find, roi) if name]
    same = rows_by(zip(((e.path, e.label, e.split) for e in listing.entries), *regions, strict=True))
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
