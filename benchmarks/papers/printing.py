"""Rows as the cells of a Markdown table. A list of rows is one model's, under each seed."""

from collections.abc import Iterable, Sequence

import numpy as np

from benchmarks.papers.rows import Row
from gcbm_serve.monitoring.gate import Bootstrap

NOT_RUN = "not run"


def print_table(title: str, header: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for cells in lines:
        print(f"| {' | '.join(cells)} |")


def figure(rows: Sequence[Row] | None, measure: str = "class_accuracy") -> str:
    """In percent: the mean over the seeds, and its standard deviation."""
    if not rows:
        return NOT_RUN
    values = 100 * np.array([row.get(measure, np.nan) for row in rows])
    return f"{values.mean():.2f}" + (f" ± {values.std(ddof=1):.2f}" if rows[1:] else "")


def gain(old: Sequence[Row] | None, new: Sequence[Row] | None) -> str:
    """Of class accuracy, in points, with a 95% interval over the test images, each a mean over the seeds."""
    if not (old and new):
        return NOT_RUN
    shared = np.intersect1d(old[0]["paths"], new[0]["paths"])
    right = (np.mean([row["right"][np.isin(row["paths"], shared)] for row in side], 0) for side in (old, new))
    return str(Bootstrap(np.arange(len(shared))).paired(*right))
