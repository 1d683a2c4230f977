"""The bytes of an item's image: a local file, a file in a store, or a member of a shard."""

import os
import stat
import tarfile
import tempfile
import threading
import zipfile
import zlib
from contextlib import suppress
from functools import lru_cache
from io import FileIO
from typing import IO

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from gcbm_serve.batch.inputs.files import is_zip_name
from gcbm_serve.batch.inputs.items import Item, printable
from gcbm_serve.batch.inputs.paths import FsPath
from gcbm_serve.errors import ImageError, OutputError, first_line
from gcbm_serve.images.regions import Box, Region, is_box

MAX_FILE_BYTES = 1 << 30
"""More than an uncompressed 16-bit image of `MAX_PIXELS` takes."""

_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, ValueError)
_PATIENTLY = Retrying(
    retry=retry_if_exception(lambda error: isinstance(error, Exception) and not isinstance(error, _LASTING)),
    wait=wait_exponential(0.2, exp_base=5),
    stop=stop_after_attempt(3),
    reraise=True,
)
_DAMAGE = (EOFError, zlib.error)  # The images before it are sound, and the listing has reported it.


class ImageReader:
    """Threads can share it."""

    def __init__(self, root: FsPath) -> None:
        self._root = root
        self._unpacking = threading.Lock()
        self._unpacked = lru_cache(maxsize=3)(_unpack)
        self._zipped = lru_cache(maxsize=3)(_open_zip)

    def __call__(self, item: Item) -> bytes:
        if item.fault:
            raise ImageError(item.fault)
        try:
            source = self._root / os.fsdecode(item.location)
            return self._read(source, item) if source.is_local else _PATIENTLY(self._read, source, item)
        except OutputError:
            raise
        except Exception as error:  # Each store has exceptions of its own.
            cause = "there is no such file" if isinstance(error, FileNotFoundError) else first_line(error)
            raise ImageError(f"Can't read the image: {printable(cause)}.") from error

    def region(self, item: Item, otherwise: Box | None = None) -> Region:
        """The image with its box, with the bytes of its mask, or with `otherwise`."""
        image = self(item)
        if item.roi is None or is_box(item.roi):
            return Region(image, item.roi or otherwise)
        try:
            return Region(image, self(Item(item.roi, os.fsencode(item.roi))))
        except ImageError as error:
            raise ImageError(f"The mask {item.roi}: {error}") from error

    def _read(self, source: FsPath, item: Item) -> bytes:
        if item.offset is None or item.size is None:
            return _read_file(source.path) if source.is_local else bytes(source.fs.cat_file(source.path))
        _check_size(item.size)
        if is_zip_name(source.name):
            with self._unpacking:
                archive, member_at = self._zipped(source, item.stamp)
                return archive.read(member_at[item.offset])
        if not item.compressed:
            return bytes(source.fs.cat_file(source.path, start=item.offset, end=item.offset + item.size))
        with self._unpacking:
            file = self._unpacked(source, item.stamp)
            file.seek(item.offset)
            return file.read(item.size)


def _read_file(path: str) -> bytes:
    status = os.stat(path)  # noqa: PTH116 - called for every image
    if not stat.S_ISREG(status.st_mode):  # Reading a pipe would wait for ever.
        raise ValueError("it is not a file")
    _check_size(status.st_size)
    with FileIO(path) as file:
        return file.readall()


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes")


def _open_zip(shard: FsPath, _stamp: str) -> tuple[zipfile.ZipFile, dict[int, zipfile.ZipInfo]]:
    archive = zipfile.ZipFile(shard.open())
    return archive, {member.header_offset: member for member in archive.infolist()}


def _unpack(shard: FsPath, _stamp: str) -> IO[bytes]:
    """A compressed shard can only be read from its start, so it is unpacked once, to a nameless file."""
    scratch = FsPath.of(tempfile.gettempdir())
    with scratch.explained("write in", OutputError):
        unpacked = tempfile.TemporaryFile()  # noqa: SIM115 - closed when it leaves the cache
    with shard.open() as file, tarfile.open(fileobj=file) as tar, suppress(*_DAMAGE):
        assert tar.fileobj is not None
        tar.fileobj.seek(0)
        while block := tar.fileobj.read(tarfile.RECORDSIZE):
            with scratch.explained("write in", OutputError):
                unpacked.write(block)
                unpacked.flush()
    return unpacked
