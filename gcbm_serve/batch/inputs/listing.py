"""From a job's INPUT to its items, in an order that is the same every time."""

import json
import math
import os
import re
import sqlite3
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from fsspec.utils import glob_translate

from gcbm_serve.batch.inputs.files import file_item, files_in, is_image_at, members, stamp_of
from gcbm_serve.batch.inputs.items import Item, Spool, batched, digest_of, printable
from gcbm_serve.batch.inputs.paths import FsPath, is_url
from gcbm_serve.errors import DataError, ImageError, SettingsError, quoted
from gcbm_serve.images.formats import is_archive_name
from gcbm_serve.images.regions import NO_ROI, WHOLE, Box, is_box, parse_box
from gcbm_serve.options.runtime import ScoreOptions
from gcbm_serve.system.terminal import notice, progress
from gcbm_serve.tables import Table, clean_path, open_table
from gcbm_serve.tables.file_finder import find_images, likeliest_root
from gcbm_serve.tables.roi_columns import RoiColumns
from gcbm_serve.tables.unpacking import as_folder, holds_images, with_image_files

_STORE_REQUESTS = 32
"""How many requests to a store are under way at once, to hide its latency."""

_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class JobInput:
    root: FsPath
    digest: str
    """It changes if a file or a table's cell does. Shards need not be opened to know it."""
    items: Callable[[], Iterable[Item]]
    table_columns: tuple[str, ...] = ()
    is_remote: bool = False

    def default_readers(self, cores: int) -> int:
        return cores + (_STORE_REQUESTS if self.is_remote else cores)

    def mapped(self, change: Callable[[Item], Item]) -> "JobInput":
        return replace(self, items=lambda: map(change, self.items()))


def list_input(
    options: ScoreOptions, database: sqlite3.Connection, needs_roi: bool = False, views: tuple[str, ...] = ()
) -> JobInput:
    """List a folder, a glob, a shard, an image or a table, for a model that perhaps `needs_roi`.

    A table may have further `views` of each row in the columns of these names.
    """
    if len(options.roi) == 1 and "," in options.roi[0] and is_box(options.roi[0]):
        box = parse_box(options.roi[0], options.box_format or "xyxy")
        listing = _list(replace(options, roi=()), database, views)
        if box == WHOLE:
            return listing
        boxed = listing.mapped(lambda item: item._replace(roi=_spelled(box)))
        return replace(boxed, digest=digest_of([listing.digest, box]))
    if needs_roi and not options.roi:
        raise SettingsError(
            "This model was trained on regions. Give a table of images, and name its column of masks or "
            f"boxes with --roi. Or give it one box for all: {WHOLE} is the whole image."
        )
    listing = _list(options, database, views)
    return listing.mapped(_with_region) if needs_roi else listing


def _with_region(item: Item) -> Item:
    return item if item.roi or item.fault else item._replace(fault=f"Its roi is blank. {NO_ROI}")


def _list(options: ScoreOptions, database: sqlite3.Connection, views: tuple[str, ...]) -> JobInput:
    source = FsPath.of(options.input)
    is_file = source.is_file()
    if is_file and not _is_scored(source.parent, source.name):
        if source.is_local and holds_images(Path(source.path)):
            source = FsPath.of(with_image_files([Path(source.path)]) / source.name)
        return _list_table(source, options, database, views)
    if options.images is not None or options.image_column is not None or options.roi:
        raise SettingsError(
            f"--images, --image-column and a column as --roi are for a table of paths, which {source} is not."
        )
    if is_file:
        return _list_files(
            source.parent, [file_item(source.name, stamp_of(source.parent, source.name))], database
        )
    root, pattern = _split_glob(source)
    matches = re.compile(glob_translate(pattern)).match
    others = 0

    def wanted(path: str) -> bool:
        nonlocal others
        if not matches(path):
            return False
        others += not (is_scored := _is_scored(root, path))
        return is_scored

    depth = math.inf if "**" in pattern else pattern.count("/") + 1
    listing = _list_files(root, files_in(root, wanted, depth), database)
    if others:
        notice(f"Files passed over, as they are neither images nor archives: {others:,}.")
    return listing


def _is_scored(root: FsPath, path: str) -> bool:
    return is_archive_name(path) or is_image_at(root, path)


def _split_glob(source: FsPath) -> tuple[FsPath, str]:
    """The nearest folder that exists, and the pattern below it. So a folder's name may hold a `[`."""
    root, pattern = source, ""
    while _WILDCARD.search(root.path) and not root.is_folder():
        root, pattern = FsPath.of(root.parent.url), f"{root.name}/{pattern}"
    if not root.is_folder():
        raise DataError(f"Can't read {root}: there is no such file or folder.")
    return root, pattern.removesuffix("/") or "**"


def _list_files(root: FsPath, found: Iterable[Item], database: sqlite3.Connection) -> JobInput:
    files = Spool(database, "files", _counted(found), sort=True)

    def items() -> Iterator[Item]:
        if not any(is_archive_name(file.path) for file in files):
            yield from files
            return
        with progress("Indexing shards", len(files)) as advance:
            for file in files:
                yield from members(root, file) if is_archive_name(file.path) else [file]
                advance(1)

    return JobInput(root, digest_of(map(Item.identity, files)), items, is_remote=not root.is_local)


def _list_table(
    source: FsPath, options: ScoreOptions, database: sqlite3.Connection, views: tuple[str, ...]
) -> JobInput:
    with source.explained("read"):
        file = source.open()
    with file, open_table(file, str(source)) as table:
        image = table.image_column(options.image_column, but=options.roi + views, has_flag=True)
        sample = [clean_path(row.cells[image]) for row in table.sample[:20] if row.cells[image]]
        root = source.parent if options.images is None else FsPath.of(options.images)
        if root.is_local and options.images is not None:
            root = FsPath.of(as_folder(Path(root.path)))
        elif source.is_local and options.images is None:
            root = FsPath.of(likeliest_root(Path(root.path), sample))
        is_remote = not root.is_local or any(map(is_url, sample))
        listed = _table_items(source, table, image, options)
        rows = Spool(database, "listed", _counted(_stamped(listed, root, is_remote)))
    if options.roi or not all(row.stamp or row.fault for row in rows):
        rows = Spool(database, "files", _found_by_name(rows, root))
    if sample and not is_remote and not any(row.stamp for row in rows):
        raise DataError(
            f"None of the images in {source} was found, such as {quoted(sample[0])} in {root}. "
            "Give their folder with --images."
        )
    columns = tuple(printable(name) for at, name in enumerate(table.columns) if at != image)
    digest = digest_of([columns, digest_of(map(Item.identity, rows))])
    return JobInput(root, digest, lambda: rows, columns, is_remote)


def _table_items(source: FsPath, table: Table, image: int, options: ScoreOptions) -> Iterator[Item]:
    regions = RoiColumns(options.roi, options.box_format) if options.roi else None
    positions = [table.column(name) for name in options.roi]
    if regions:
        regions.require_format([row.cells[at] for at in positions] for row in table.sample)
    with source.explained("read"):
        for row in table.with_faults():
            cells = list(map(printable, row.cells))
            fault, region = row.fault or ("" if cells[image] else "there is no image path"), None
            try:
                region = regions.read([cells[at] for at in positions]) if regions else None
            except ImageError as error:
                fault = fault or str(error).removesuffix(".")
            path = cells.pop(image)
            message = f"Row {row.number}: {printable(fault)}." if fault else None
            yield Item(path, os.fsencode(clean_path(path)), fault=message, cells=cells, roi=_spelled(region))


def _spelled(region: Box | str | None) -> str | None:
    return json.dumps(region) if isinstance(region, Box) else region and clean_path(region)


def _found_by_name(items: Spool, root: FsPath) -> Iterator[Item]:
    """With each lost image or mask that has one match below a local `root`, as in training."""
    lost = {os.fsdecode(item.location) for item in items if not (item.stamp or item.fault)}
    masks = {item.roi for item in items if item.roi and not is_box(item.roi)}
    lost_masks = {mask for mask in masks if not stamp_of(root, mask)}
    found: dict[str, list[str]] = {}
    if root.is_local:
        found |= find_images(Path(root.path), lost_masks, anywhere=lost_masks == masks)
        found |= find_images(Path(root.path), lost, anywhere=not any(item.stamp for item in items))
    if mended := sorted(path for path, matches in found.items() if len(matches) == 1):
        notice(f"Files found by name: {len(mended):,}. For one, {mended[0]} is {found[mended[0]][0]}.")
    for item in items:
        matches = [] if item.stamp or item.fault else found.get(os.fsdecode(item.location), [])
        if len(matches) > 1:
            either = printable(" or ".join(matches[:2]))
            item = item._replace(fault=f"It could be {either}. Give the folder with --images.")
        elif matches:
            item = item._replace(location=os.fsencode(matches[0]), stamp=stamp_of(root, matches[0]))
        if item.roi is not None and item.roi in masks:
            mask = found[item.roi][0] if len(found.get(item.roi, ())) == 1 else item.roi
            item = item._replace(roi=mask, roi_stamp=stamp_of(root, mask))
        yield item


def _stamped(items: Iterable[Item], root: FsPath, is_remote: bool) -> Iterator[Item]:
    def stamp(item: Item) -> Item:
        if item.fault:
            return item
        # macOS and a spreadsheet may spell one name's accents in two ways.
        written = os.fsdecode(item.location)
        for name in dict.fromkeys([written, *(unicodedata.normalize(f, written) for f in ("NFC", "NFD"))]):
            if found := stamp_of(root, name):
                return item._replace(location=os.fsencode(name), stamp=found)
        return item

    with ThreadPoolExecutor(_STORE_REQUESTS) as pool:
        for batch in batched(items, 512):
            yield from pool.map(stamp, batch) if is_remote else map(stamp, batch)


def _counted(items: Iterable[Item]) -> Iterator[Item]:
    with progress("Listing", None) as advance:
        for batch in batched(items, 256):
            advance(len(batch))
            yield from batch
