"""From a job's INPUT to its items, in an order that is the same every time."""

import math
import os
import re
import sqlite3
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fsspec.utils import glob_translate

from gcbm_serve.batch.inputs.files import file_item, files_in, is_shard_name, members, stamp_of
from gcbm_serve.batch.inputs.items import Item, Spool, batched, digest_of, printable
from gcbm_serve.batch.inputs.places import Place, is_url
from gcbm_serve.batch.options import Options
from gcbm_serve.errors import DataError, SettingsError, quoted
from gcbm_serve.images.formats import is_image_name
from gcbm_serve.system.terminal import notice, progress
from gcbm_serve.tables import Table, clean_path, open_table

_STORE_REQUESTS = 32
"""How many requests to a store are under way at once, to hide its latency."""

_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class JobInput:
    root: Place
    digest: str
    """It changes if a file or a table's cell does. Shards need not be opened to know it."""
    items: Callable[[], Iterable[Item]]
    table_columns: tuple[str, ...] = ()
    is_remote: bool = False

    def default_readers(self, cores: int) -> int:
        return cores + (_STORE_REQUESTS if self.is_remote else cores)


def list_input(options: Options, database: sqlite3.Connection) -> JobInput:
    """List a folder, a glob, a shard, an image or a table."""
    place = Place.of(options.input)
    is_file = place.is_file()
    if is_file and not _is_scored(place.name):
        return _list_table(place, options, database)
    if options.images is not None or options.image_column is not None:
        raise SettingsError(f"--images and --image-column are for a table of paths, which {place} is not.")
    if is_file:
        return _list_files(
            place.parent, [file_item(place.name, stamp_of(place.parent, place.name))], database
        )
    root, pattern = _split_glob(place)
    matches = re.compile(glob_translate(pattern)).match
    others = 0

    def wanted(path: str) -> bool:
        nonlocal others
        others += bool(matches(path)) and not _is_scored(path)
        return _is_scored(path) and bool(matches(path))

    depth = math.inf if "**" in pattern else pattern.count("/") + 1
    listing = _list_files(root, files_in(root, wanted, depth), database)
    if others:
        notice(f"Files passed over, as they are not named as images or tar shards: {others:,}.")
    return listing


def _is_scored(name: str) -> bool:
    return is_image_name(name) or is_shard_name(name)


def _split_glob(place: Place) -> tuple[Place, str]:
    """The nearest folder that exists, and the pattern below it. So a folder's name may hold a `[`."""
    root, pattern = place, ""
    while _WILDCARD.search(root.path) and not root.is_folder():
        root, pattern = Place.of(root.parent.url), f"{root.name}/{pattern}"
    if not root.is_folder():
        raise DataError(f"Can't read {root}: there is no such file or folder.")
    return root, pattern.removesuffix("/") or "**"


def _list_files(root: Place, found: Iterable[Item], database: sqlite3.Connection) -> JobInput:
    files = Spool(database, "files", _counted(found), sort=True)

    def items() -> Iterator[Item]:
        if not any(is_shard_name(file.path) for file in files):
            yield from files
            return
        with progress("Indexing shards", len(files)) as advance:
            for file in files:
                yield from members(root, file) if is_shard_name(file.path) else [file]
                advance(1)

    return JobInput(root, digest_of(files), items, is_remote=not root.is_local)


def _list_table(place: Place, options: Options, database: sqlite3.Connection) -> JobInput:
    with place.explained("read"):
        file = place.open()
    with file, open_table(file, str(place)) as table:
        image = table.image_column(options.image_column)
        sample = [clean_path(row.cells[image]) for row in table.sample[:20] if row.cells[image]]
        root = _likeliest_root(place, sample) if options.images is None else Place.of(options.images)
        is_remote = not root.is_local or any(map(is_url, sample))
        rows = Spool(
            database, "files", _counted(_stamped(_table_items(place, table, image), root, is_remote))
        )
    if sample and not is_remote and not any(row.stamp for row in rows):
        raise DataError(
            f"None of the images in {place} was found, such as {quoted(sample[0])} in {root}. "
            "Give their folder with --images."
        )
    columns = tuple(printable(name) for at, name in enumerate(table.columns) if at != image)
    return JobInput(root, digest_of([columns, digest_of(rows)]), lambda: rows, columns, is_remote)


def _table_items(place: Place, table: Table, image: int) -> Iterator[Item]:
    with place.explained("read"):
        for row in table.with_faults():
            cells = list(map(printable, row.cells))
            path = cells.pop(image)
            fault = row.fault or ("" if path else "there is no image path")
            message = f"Row {row.number}: {printable(fault)}." if fault else None
            yield Item(path, os.fsencode(clean_path(path)), fault=message, cells=cells)


def _stamped(items: Iterable[Item], root: Place, is_remote: bool) -> Iterator[Item]:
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


def _likeliest_root(table: Place, sample: list[str]) -> Place:
    """As in training: the table's folder, the one above it, or the working folder."""
    folder = Path(table.parent.path)
    roots = [Place.of(path) for path in (folder, folder.parent, Path.cwd())] if table.is_local else []
    relative = [path for path in sample if not is_url(path)]
    return next((root for root in roots if any(map(partial(stamp_of, root), relative))), table.parent)


def _counted(items: Iterable[Item]) -> Iterator[Item]:
    with progress("Listing", None) as advance:
        for batch in batched(items, 256):
            advance(len(batch))
            yield from batch
