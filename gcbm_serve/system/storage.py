"""Files that appear whole or not at all."""

import glob
import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from gcbm_serve.errors import OutputError, first_line

StrPath = str | os.PathLike[str]

_ENDING = f".{'[0-9a-f]' * 8}.partial"
STAGED = f".*{_ENDING}"
"""The pattern of the names under which files and folders are written until they are whole."""


def cache_folder(name: str) -> Path:
    """A folder of the user's cache, which `GCBM_CACHE` moves. Everything in it can be made again."""
    folder = Path(os.environ.get("GCBM_CACHE") or user_cache_path("gcbm-serve")).expanduser() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(
            f"Can't create the cache {folder}: {first_line(error)}. Set GCBM_CACHE to a writable folder."
        ) from error
    return folder


def sha256_if_any(path: Path) -> str | None:
    """None for a file that is gone or can't be read."""
    try:
        return file_sha256(path)
    except (OSError, ValueError):
        return None


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Make the folder that `target` goes into, and name `target` if anything can't be written."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise OutputError(f"Can't write {target}: {first_line(error)}.") from error


@contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """Yield a hidden path beside `target` to write, which takes its place if the block succeeds."""
    staged = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.partial")
    with writing(target):
        try:
            yield staged
            flush(staged)
            staged.replace(target)
        finally:
            staged.unlink(missing_ok=True)


def write_text(target: Path, text: str) -> None:
    """In UTF-8, and whole or not at all."""
    with atomic_file(target) as staged:
        staged.write_text(text, encoding="utf-8")


def remove_staged(folder: Path, name: str | None = None) -> None:
    """Remove the files that a killed process staged in `folder`: all, or those for the target `name`."""
    for path in folder.glob(f".{glob.escape(name[:100]) if name else '*'}{_ENDING}"):
        if not path.is_dir():
            path.unlink(missing_ok=True)


def flush(path: Path) -> None:
    with path.open("r+b" if os.name == "nt" else "rb") as file:
        os.fsync(file.fileno())
