"""The files in a folder, the images in a tar shard, and the stamps that tell whether one has changed."""

import os
import tarfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from gcbm_serve.batch.inputs.items import Item, printable
from gcbm_serve.batch.inputs.paths import FsPath
from gcbm_serve.errors import first_line
from gcbm_serve.images.formats import is_image_name, is_visible, walk

SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# What fsspec's stores call a file's checksum or time, the surest first.
_VERSIONS = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "updated", "created")


def files_in(root: FsPath, wanted: Callable[[str], bool], depth: float) -> Iterator[Item]:
    """The `wanted` files at most `depth` names below `root`, in no order. Hidden ones are passed over."""
    with root.explained("list"):
        yield from (_files_on_disk if root.is_local else _files_in_store)(root, wanted, depth)


def file_item(path: str, stamp: str, fault: str | None = None) -> Item:
    return Item(printable(path), os.fsencode(path), stamp, fault=fault)


def stamp_of(root: FsPath, path: str) -> str:
    """The file's size and time, or "" if it can't be looked at. Reading it will then say why."""
    try:
        file = root / path
        return _disk_stamp(Path(file.path).stat) if file.is_local else _store_stamp(file.info())
    except Exception:  # Each store has exceptions of its own.
        return ""


def _files_on_disk(root: FsPath, wanted: Callable[[str], bool], depth: float) -> Iterator[Item]:
    for path, entry in walk(root.path, depth):
        if isinstance(entry, OSError):
            yield file_item(path, "", f"Can't list the folder: {first_line(entry)}.")
        elif wanted(path):
            yield file_item(path, _disk_stamp(entry.stat))


def _files_in_store(root: FsPath, wanted: Callable[[str], bool], depth: float) -> Iterator[Item]:
    root.fs.invalidate_cache()
    for folder, folders, files in root.fs.walk(root.path, depth, on_error="raise", detail=True):
        for hidden in [name for name in folders if not is_visible(name)]:
            del folders[hidden]
        for name, info in files.items():
            path = f"{folder.removeprefix(root.path)}/{name}".lstrip("/")
            if name and is_visible(name) and wanted(path):
                yield file_item(path, _store_stamp(info))


def _disk_stamp(stat: Callable[[], os.stat_result]) -> str:
    try:
        status = stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


def _store_stamp(info: Mapping[str, Any]) -> str:
    return f"{info.get('size')} {next((info[key] for key in _VERSIONS if info.get(key)), '')}"


def is_shard_name(name: str) -> bool:
    return name.lower().endswith(SHARD_SUFFIXES)


def members(root: FsPath, shard: Item) -> Iterator[Item]:
    """Its images, as stored. Where the shard is damaged, one last item says so."""
    try:
        with (root / os.fsdecode(shard.location)).open() as file, tarfile.open(fileobj=file) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # It would remember every one.
                name = member.name.removeprefix("./")
                if is_image_name(name) and all(map(is_visible, name.split("/"))) and not member.isdir():
                    is_plain = member.isreg() and not member.issparse()
                    yield shard._replace(
                        path=f"{shard.path}/{printable(name.lstrip('/'))}",
                        offset=member.offset_data,
                        size=member.size,
                        compressed=tar.fileobj is not file,
                        fault=None if is_plain else "Can't read the image: it is a link or a special file.",
                    )
            # tarfile takes a damaged or missing header for the end, which is a block of zeros.
            assert tar.fileobj is not None
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it is damaged or cut short")
    except Exception as error:  # Each store and each decompressor has exceptions of its own.
        yield shard._replace(fault=f"Can't read the shard to its end: {printable(first_line(error))}.")
