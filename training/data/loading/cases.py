"""From a row for each image to a row for each case, whose images are its views."""

from dataclasses import replace

import numpy as np

from gcbm_serve.bundle.manifest import Cases
from gcbm_serve.errors import quoted
from gcbm_serve.tables.cells import Names, fold
from training.data.records.dataset import CASE_COLUMN, Dataset, Views
from training.data.records.findings import some_quoted
from training.data.records.listing import Listing, Request, rows_by
from training.data.splitting.splits import tied
from training.settings.data import DataSettings


def cases_of(listing: Listing | Dataset, settings: DataSettings) -> list[list[int]]:
    """The rows of each case that is named. Other data for a model need not name any."""
    column = Names(listing.columns).find(settings.case_column or CASE_COLUMN)
    return rows_by(map(fold, listing.columns[column])) if column else []


def reject_mixed_cases(listing: Listing, request: Request) -> None:
    for rows in cases_of(listing, request.settings):
        entries = [listing.entries[row] for row in rows]
        if len(labels := sorted({entry.label for entry in entries} - {""})) > 1:
            for entry in entries:
                cause = f"the case of {quoted(entry.path)} has several classes: {some_quoted(labels)}."
                request.findings.reject(entry.origin, cause)


def by_case(images: Dataset, settings: DataSettings) -> Dataset:
    """A case shows what any of its views does. Where they differ on one of a group's values, each counts."""
    if not (named := cases_of(images, settings)):
        return images
    images, alone = tied(images, named), set(range(len(images))).difference(*named)
    members = sorted([*named, *([row] for row in alone)])
    # A correction of one view is of its case.
    corrected = {one.path for one in images.corrections if one.label}
    leaders = [next((row for row in rows if images.paths[row] in corrected), rows[0]) for rows in members]
    cases, is_exclusive = images.take(np.array(leaders)), np.zeros(len(images.schema.concepts), bool)
    is_exclusive[[at for group in images.schema.exclusive_positions for at in group]] = True
    rows_of = np.empty(len(members), object)
    for case, rows in enumerate(members):
        values, rows_of[case] = images.concepts[rows], np.array(rows)
        with np.errstate(invalid="ignore"):
            mean = np.nansum(values, 0) / np.isfinite(values).sum(0)
        cases.concepts[case] = np.where(is_exclusive, mean, np.fmax.reduce(values))
        if images.facts is not None and cases.facts is not None:
            cases.facts[case] = max(images.facts[rows], key=lambda facts: np.sum(facts >= 0))
    columns = () if settings.case_column else settings.image_column
    return replace(
        cases, views=Views(images, rows_of, Cases(column=settings.case_column, image_columns=columns))
    )
