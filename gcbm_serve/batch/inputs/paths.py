"""A file or folder, on a local disk or in any fsspec store.

A job makes one for each image. universal-pathlib's `UPath` takes 87 microseconds to join a name to an S3
folder, which is nearly half of all that an image may cost.
"""

import os
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from typing_extensions import Self

from gcbm_serve.errors import DataError, GcbmError, OutputError, first_line
from gcbm_serve.system.storage import StrPath, atomic_file

_LOCAL = LocalFileSystem()


def is_url(text: str) -> bool:
    return "://" in text


@dataclass(frozen=True)
class FsPath:
    fs: Any
    path: str
    """As `fs` spells it."""
    url: str
    """What `FsPath.of` takes to find it again, from any folder."""
    guard: Callable[[], None] | None = field(default=None, compare=False)
    """It may forbid an upload or a removal, by raising. The paths that are made from this one keep it."""

    @classmethod
    def of(cls, source: StrPath) -> Self:
        text = os.fspath(source)
        if is_url(text):
            try:
                fs, path = url_to_fs(text)
            except Exception as error:  # Such as an unknown protocol, or one whose package is missing.
                raise DataError(f"Can't open {text}: {first_line(error)}.") from error
            if not isinstance(fs, LocalFileSystem):
                return cls(fs, path.rstrip("/"), text.removesuffix("/") if path.strip("/") else text)
            text = path
        path = Path(os.path.abspath(Path(text).expanduser())).as_posix()  # noqa: PTH100 - links stay
        return cls(_LOCAL, path, path)

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "FsPath":
        """`name` below this folder, unless it is a URL or an absolute path."""
        if is_url(name) or os.path.isabs(name):  # noqa: PTH117 - called for every image
            return FsPath.of(name)
        return FsPath(self.fs, posixpath.join(self.path, name), posixpath.join(self.url, name), self.guard)

    @property
    def is_local(self) -> bool:
        return self.fs is _LOCAL

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "FsPath":
        return FsPath(self.fs, posixpath.dirname(self.path), self.url.removesuffix(self.name), self.guard)

    def is_file(self) -> bool:
        return self.size() is not None

    def is_folder(self) -> bool:
        self.fs.invalidate_cache(self.path)
        return bool(self.fs.isdir(self.path))

    def info(self) -> dict[str, Any]:
        """As it is now. A store would answer from an earlier listing for as long as the process lives."""
        self.fs.invalidate_cache(self.path)
        return dict(self.fs.info(self.path))

    def size(self) -> int | None:
        """None if there is no such file."""
        with self.explained("read"), suppress(FileNotFoundError, NotADirectoryError):
            info = self.info()
            return (info["size"] or 0) if info["type"] == "file" else None
        return None

    def names(self) -> set[str]:
        """What this folder holds, which is nothing if it doesn't exist."""
        self.fs.invalidate_cache(self.path)
        with self.explained("list"), suppress(FileNotFoundError, NotADirectoryError):
            paths = {path.rstrip("/") for path in self.fs.ls(self.path, detail=False)}
            return {posixpath.basename(path) for path in paths - {self.path}}
        return set()

    def open(self) -> IO[bytes]:
        file: IO[bytes] = Path(self.path).open("rb") if self.is_local else self.fs.open(self.path)  # noqa: SIM115
        return file

    def read(self) -> bytes:
        with self.explained("read"):
            return bytes(self.fs.cat_file(self.path))

    def remove(self) -> None:
        if self.guard:
            self.guard()
        with self.explained("remove", OutputError), suppress(FileNotFoundError):
            self.fs.rm_file(self.path)

    def empty(self) -> None:
        for name in self.names():
            (self / name).remove()

    def write(self, data: bytes) -> None:
        with self.writing() as staged:
            staged.write_bytes(data)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a local path to write, whose content appears here, whole, if the block succeeds.

        A store gets one upload and no rename, which object stores lack.
        """
        if self.is_local:
            with atomic_file(Path(self.path)) as staged:
                yield staged
            return
        with self.explained("write", OutputError), tempfile.TemporaryDirectory(prefix="gcbm-") as folder:
            yield Path(folder, "staged")
            before = self.size()
            if self.guard:
                self.guard()
            try:
                self._upload(Path(folder, "staged"))
            except BaseException:
                with suppress(GcbmError):
                    if self.size() != before:  # Some stores keep what they got of a broken upload.
                        self.remove()
                raise

    def _upload(self, file: Path) -> None:
        """Folders are made only in a store that asks for them, and never the top one: it may be a bucket."""
        try:
            self.fs.put_file(str(file), self.path)
        except FileNotFoundError:
            if not self.fs.isdir(re.sub(r"(?<=[^/])/.*", "", self.path)):
                raise
            self.fs.makedirs(self.parent.path, exist_ok=True)
            self.fs.put_file(str(file), self.path)

    @contextmanager
    def explained(self, verb: str, kind: type[GcbmError] = DataError) -> Iterator[None]:
        try:
            yield
        except GcbmError:
            raise
        except Exception as error:  # Each store has exceptions of its own.
            raise kind(f"Can't {verb} {self}: {first_line(error)}.") from error
