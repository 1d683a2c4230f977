"""Files and folders that appear whole or not at all."""

import glob
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from gcbm_serve.errors import OutputError, first_line

StrPath = str | os.PathLike[str]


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
def atomic_file(target: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `target` if the block succeeds."""
    with _staged(target) as staged:
        yield staged
        _flush(staged)
        staged.replace(target)


def write_text(target: Path, text: str) -> None:
    """In UTF-8, and whole or not at all."""
    with atomic_file(target) as staged:
        staged.write_text(text, encoding="utf-8")


def check_destination(target: Path, marker: str, force: bool) -> None:
    """Refuse a `target` that holds anything, unless it is of our own kind and `force` is set.

    `marker` is the file that tells the kind, so that a mistyped `--out` can't delete a user's folder.
    """
    existing = next(path for path in (target, *target.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise OutputError(f"Can't write the folder {target}: {existing} is a file.")
    if not os.access(existing, os.W_OK):
        raise OutputError(f"Can't write the folder {target}: {existing} is not writable.")
    if not target.exists() or not any(target.iterdir()):
        return
    if not (target / marker).is_file():
        raise OutputError(f"{target} holds other files (it has no {marker}). Choose a new or empty folder.")
    if not force:
        raise OutputError(f"{target} already exists. Choose another folder, or replace it with --force.")


@contextmanager
def atomic_folder(target: Path, marker: str, force: bool = False) -> Iterator[Path]:
    """Yield an empty folder to fill, which takes the place of `target` if the block succeeds."""
    check_destination(target, marker, force)
    target = target.resolve()
    with _staged(target) as staged:
        staged.mkdir()
        yield staged
        for path in staged.rglob("*"):
            if path.is_file():
                _flush(path)
        check_destination(target, marker, force)
        if not target.exists():
            staged.rename(target)
            return
        replaced = target.rename(staged.with_suffix(".replaced"))
        try:
            staged.rename(target)
        except BaseException:
            replaced.rename(target)
            raise
        shutil.rmtree(replaced, ignore_errors=True)


def remove_staged(folder: Path, name: str | None = None) -> None:
    """Remove the files that a killed process staged in `folder`: all, or those for the target `name`."""
    for path in folder.glob(f".{glob.escape(name[:100]) if name else '*'}.{'[0-9a-f]' * 8}.partial"):
        path.unlink(missing_ok=True)


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    """A hidden name beside `target`, so on the same file system, which is removed afterwards."""
    staged = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield staged
    except OSError as error:
        raise OutputError(f"Can't write {target}: {first_line(error)}.") from error
    finally:
        if staged.is_dir():
            shutil.rmtree(staged, ignore_errors=True)
        elif staged.exists():
            staged.unlink()


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())
