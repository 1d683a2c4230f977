"""The files in a folder, the images in a shard, and the stamps that tell whether one has changed."""

import os
import tarfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

from gcbm_serve.batch.inputs.items import Item, printable
from gcbm_serve.batch.inputs.paths import FsPath
from gcbm_serve.errors import first_line
from gcbm_serve.images.formats import is_image, is_image_file, is_image_name, is_visible, walk
from gcbm_serve.tables import clean_path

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


def is_image_at(root: FsPath, path: str) -> bool:
    if is_image_name(path):
        return True
    file = root / path
    if file.is_local:
        return is_image_file(Path(file.path))
    return is_image(path, partial(file.fs.open, file.path, cache_type="none"))


def is_zip_name(name: str) -> bool:
    return name.lower().endswith(".zip")


def members(root: FsPath, shard: Item) -> Iterator[Item]:
    """The images of a tar or zip archive, as stored. Where it is damaged, one last item says so."""
    names: Counter[str] = Counter()
    try:
        with (root / os.fsdecode(shard.location)).open() as file:
            for name, item in (_in_zip if is_zip_name(shard.path) else _in_tar)(file, shard):
                if all(map(is_visible, name.split("/"))):
                    names[path := f"{shard.path}/{printable(name.lstrip('/'))}"] += 1
                    # An archive may hold two files of one name, and an answer must tell which it is about.
                    yield item._replace(path=path if names[path] == 1 else f"{path} ({names[path]})")
    except Exception as error:  # Each store and each decompressor has exceptions of its own.
        yield shard._replace(fault=f"Can't read the shard to its end: {printable(first_line(error))}.")


def _in_zip(file: IO[bytes], shard: Item) -> Iterator[tuple[str, Item]]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if not member.is_dir() and is_image(member.filename, partial(archive.open, member)):
                item = shard._replace(offset=member.header_offset, size=member.file_size)
                yield clean_path(member.filename), item


def _in_tar(file: IO[bytes], shard: Item) -> Iterator[tuple[str, Item]]:
    with tarfile.open(fileobj=file) as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # It would remember every one.
            is_plain = member.isreg() and not member.issparse()
            opened = partial(tar.extractfile, member) if is_plain else lambda: None
            if not member.isdir() and is_image(member.name, opened):
                item = shard._replace(
                    offset=member.offset_data,
                    size=member.size,
                    compressed=tar.fileobj is not file,
                    fault=None if is_plain else "Can't read the image: it is a link or a special file.",
                )
                yield member.name.removeprefix("./"), item
        # tarfile takes a damaged or missing header for the end, which is a block of zeros.
        assert tar.fileobj is not None
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it is damaged or cut short")
