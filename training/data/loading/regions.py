"""Holding each box and mask against its upright image, with the code that will read it in training."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from gcbm_serve.errors import ImageError, SettingsError, quoted
from gcbm_serve.images.regions import pixel_box, scaled_to_pixels
from gcbm_serve.records.boxes import BOX_FORMATS, Box, BoxFormat
from gcbm_serve.tables.cells import fold, parse_number
from training.data.loading.pixels import Seen
from training.data.records.findings import count
from training.data.records.listing import Listing, Request
from training.data.records.regions import Regions

_FEW = 0.1
"""If a larger share of a column is bad, the cause is the column's, and the rest is wrong too."""
_SLACK = 0.02  # Of a side, by which a box may pass the border.
_PERCENT = 100
_SIDES = [re.compile(f"((image|img|original|orig|frame) ?)?{side}") for side in ("w(idth)?", "h(eight)?")]
_IN_PIXELS: tuple[BoxFormat, ...] = ("xyxy", "xywh", "cxcywh")

Sizes = list[tuple[int, int]]


def check_regions(listing: Listing, seen: Mapping[str, Seen], request: Request) -> None:
    """Reject the entries whose `--roi` or `--masks` doesn't fit their image."""
    settings, sizes = request.settings, [seen[path].size for path in listing.paths]
    if settings.roi:
        regions = Regions(listing.root, listing.columns, settings.roi, settings.box_format)
        try:
            regions.columns.require_format(regions.cells)
        except SettingsError as question:
            request.doubt(str(question))
            return
        found = _checked(listing, regions, sizes, request, _drawn_on(listing, regions, request))
        if settings.roi[1:] or any(isinstance(one, Box) for one in found):
            request.note(f"Regions: {regions.columns}, read as {BOX_FORMATS[regions.columns.box_format]}.")
            _doubt_format(listing, regions, sizes, request)
        else:
            request.note(f"Regions: {regions.columns}.")
        if whole := found.count(None):
            request.warn(f"Images without a region are seen whole: {whole:,} of {len(sizes):,}.")
    if settings.masks:
        masks = _checked(listing, Regions(listing.root, listing.columns, [settings.masks]), sizes, request)
        if any(isinstance(one, Box) for one in masks):
            request.block(f"--masks takes a column of mask files, and {quoted(settings.masks)} holds boxes.")


def _drawn_on(listing: Listing, regions: Regions, request: Request) -> Sequence[Sequence[float | None]]:
    """Each image's width and height, if the table gives those that the boxes were drawn on."""
    taken = set(map(fold, (*regions.columns.names, *request.settings.ignore_columns)))
    free = {fold(name): cells for name, cells in listing.columns.items() if fold(name) not in taken}
    sides = [next((free[name] for name in free if side.fullmatch(name)), ()) for side in _SIDES]
    stated = [[*map(parse_number, cells)] for cells in zip(*sides, strict=False)]
    holds = []
    for row, (width, height) in enumerate(stated):
        with suppress(ImageError):
            if isinstance(box := regions[row], Box) and width and height:
                holds.append(box.left + box.right < 2 * width and box.right - box.left < width)
    return stated if holds and np.mean(holds) > 1 - _FEW else ()  # Otherwise they are the boxes' own.


def _check_frame(box: Box, stated: Sequence[float | None], size: tuple[int, int]) -> None:
    """A box in fractions suits a resized image too, but not a turned one."""
    width, height = stated
    if (
        width
        and height
        and (width, height) != size
        and (max(box) > 1 or (width < height) != (size[0] < size[1]))
    ):
        raise ImageError(
            f"The roi is for an image of {width:g} x {height:g}, but upright it is {size[0]} x {size[1]}. "
            "If the table's width and height are not the image's, name them in --ignore-columns."
        )


def _checked(
    listing: Listing,
    regions: Regions,
    sizes: Sizes,
    request: Request,
    stated: Sequence[Sequence[float | None]] = (),
) -> list[object]:
    """The regions that fit. One that marks nothing is None."""
    found: list[object] = []
    turned = 0
    for row, (entry, size) in enumerate(zip(listing.entries, sizes, strict=True)):
        try:
            is_whole = pixel_box(region := regions[row], size) == (0, 0, *size)
            if stated and isinstance(region, Box):
                _check_frame(region, stated[row], size)
            found.append(None if is_whole and not isinstance(region, Box) else region)
        except ImageError as error:
            request.findings.reject(entry.origin, str(error))
            with suppress(ImageError):
                turned += bool(pixel_box(regions[row], size[::-1])) and not stated
    bad = len(sizes) - len(found)
    if bad > max(2, _FEW * (len(sizes) - found.count(None))):
        cause = " They would fit the images on their sides, but are for the upright image." * (turned == bad)
        request.block(
            f"{count(bad, 'region')} in {regions.columns} can't be used, which puts the others in doubt."
            f"{cause} Mend the whole column."
        )
    return found


def _doubt_format(listing: Listing, regions: Regions, sizes: Sizes, request: Request) -> None:
    """Columns may be misnamed. That shows where the boxes fit the images better in another format."""
    if request.settings.box_format:
        return
    shares = {name: _share_inside(listing, regions, sizes, name) for name in _IN_PIXELS}
    own = regions.columns.box_format
    rivals = [name for name, share in shares.items() if share > max(1 - _FEW, shares[own] + _FEW)]
    problem = f"{1 - shares[own]:.0%} of the boxes in {regions.columns} pass their image's border"
    if not rivals and _lie_in_a_corner(regions, sizes):
        rivals, problem = ["percent"], f"All boxes in {regions.columns} lie in their image's top left corner"
    if rivals:
        request.doubt(
            f"{problem}. If they are {BOX_FORMATS[rivals[0]]}, give --box-format {rivals[0]}. "
            f"If not, give --box-format {own}."
        )


def _share_inside(listing: Listing, regions: Regions, sizes: Sizes, box_format: BoxFormat) -> float:
    boxes = Regions(listing.root, listing.columns, regions.columns.names, box_format)
    inside = []
    for row, size in enumerate(np.array(sizes)):
        try:
            if isinstance(box := boxes[row], Box):
                shares = scaled_to_pixels(np.array(box), size) / size[[0, 1, 0, 1]]
                inside.append(shares.min() >= -_SLACK and shares.max() <= 1 + _SLACK)
        except ImageError:
            inside.append(False)
    return float(np.mean(inside or [True]))


def _lie_in_a_corner(regions: Regions, sizes: Sizes) -> bool:
    """As percentages do that are taken for pixels."""
    edges = []
    for row in range(len(sizes)):
        with suppress(ImageError):
            if isinstance(box := regions[row], Box):
                edges.append(max(box))
    return (
        1 < max(edges, default=0) <= _PERCENT + 1 and np.median([min(size) for size in sizes]) > 2 * _PERCENT
    )
