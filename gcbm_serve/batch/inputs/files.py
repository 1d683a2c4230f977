"""The images and shards in a folder, and the stamps that tell whether one has changed."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from gcbm_serve.batch.inputs.items import Item, printable
from gcbm_serve.batch.inputs.places import Place
from gcbm_serve.errors import first_line
from gcbm_serve.tables import is_visible

# What fsspec's stores call a file's checksum or time, the surest first.
_VERSIONS = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "updated", "created")


def walk(root: Place, wanted: Callable[[str], bool], depth: float) -> Iterator[Item]:
    """The `wanted` files at most `depth` names below `root`, in no order. Hidden ones are passed over."""
    with root.explained("list"):
        if root.is_local:
            yield from _walk_disk(root.path, "", wanted, depth, frozenset())
        else:
            yield from _walk_store(root, "", wanted, depth)


def file_item(path: str, stamp: str, fault: str | None = None) -> Item:
    return Item(printable(path), os.fsencode(path), stamp, fault=fault)


def stamp_of(root: Place, path: str) -> str:
    """The file's size and time, or "" if it can't be looked at. Reading it will then say why."""
    try:
        place = root / path
        return _disk_stamp(Path(place.path).stat) if place.is_local else _store_stamp(place.info())
    except Exception:  # Each store has exceptions of its own.
        return ""


def _walk_disk(
    folder: str, prefix: str, wanted: Callable[[str], bool], depth: float, above: frozenset[str]
) -> Iterator[Item]:
    """Unlike `os.walk` and fsspec, this never holds all of a folder's names."""
    real = os.path.realpath(folder)
    if real in above:
        return  # A link back up the tree.
    with os.scandir(folder) as entries:
        for entry in entries:
            path = prefix + entry.name
            if not is_visible(entry.name):
                continue
            if not _is_folder(entry):
                if wanted(path):
                    yield file_item(path, _disk_stamp(entry.stat))
            elif depth > 1:
                try:
                    yield from _walk_disk(entry.path, f"{path}/", wanted, depth - 1, above | {real})
                except OSError as error:
                    yield file_item(f"{path}/", "", f"Can't list the folder: {first_line(error)}.")


def _walk_store(root: Place, prefix: str, wanted: Callable[[str], bool], depth: float) -> Iterator[Item]:
    folder = (root / prefix).path.rstrip("/")
    root.fs.invalidate_cache(folder)
    for info in root.fs.ls(folder, detail=True):
        full = info["name"].rstrip("/")
        name = full.rpartition("/")[2]
        if full == folder or not is_visible(name):
            continue
        if info["type"] != "directory":
            if wanted(prefix + name):
                yield file_item(prefix + name, _store_stamp(info))
        elif depth > 1:
            yield from _walk_store(root, f"{prefix}{name}/", wanted, depth - 1)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # Such as a link to itself.
        return False


def _disk_stamp(stat: Callable[[], os.stat_result]) -> str:
    try:
        status = stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


def _store_stamp(info: Mapping[str, Any]) -> str:
    return f"{info.get('size')} {next((info[key] for key in _VERSIONS if info.get(key)), '')}"
