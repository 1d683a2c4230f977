"""The one way to write or replace a folder. However it ends, the old one or the new one is whole.

Each folder has one hidden work area, whose lock lets one command write at a time. The new folder is filled
there, and then swapped with the old one in a single step. Where that can't be done, as on NFS or at a mount
point, its entries are moved in one by one, and whoever comes next finishes a move that was cut short.
"""

import ctypes
import errno
import hashlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from gcbm_serve.errors import OutputError
from gcbm_serve.system.storage import STAGED, flush, writing
from gcbm_serve.system.terminal import notice

# In a work area. `new` is renamed as the move goes on, so its name says which step is due.
_LOCK, _NEW, _CLEARING, _FILLING, _OLD = "lock", "new", "clearing", "filling", "old"
_INSIDE = ".work.00000000.partial"  # A mounted folder has other names elsewhere.
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2

Foreign = Callable[[Path], Iterable[str]]
"""Names what a folder holds that would be lost if it were replaced, though it is no part of its kind."""


def check_destination(target: Path, marker: str, force: bool, foreign: Foreign = lambda _: ()) -> None:
    """Refuse a `target` that holds anything, unless it is of our own kind and `force` is set.

    `marker` is the file that tells the kind, so that a mistyped `--out` can't delete a user's folder.
    """
    existing = next(path for path in (target, *target.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise OutputError(f"Can't write the folder {target}: {existing} is a file.")
    if not os.access(existing, os.W_OK):
        raise OutputError(f"Can't write the folder {target}: {existing} is not writable.")
    recover(target)
    if not target.exists() or not _entries(target):
        return
    if not (target / marker).is_file():
        raise OutputError(f"{target} holds other files (it has no {marker}). Choose a new or empty folder.")
    if others := [name for name in foreign(target) if not _is_litter(Path(name))]:
        raise OutputError(f"{target} holds {min(others)}, which would be lost. Choose another folder.")
    if not force:
        raise OutputError(f"{target} already exists. Choose another folder, or replace it with --force.")


@contextmanager
def atomic_folder(
    target: Path, marker: str, force: bool = False, foreign: Foreign = lambda _: ()
) -> Iterator[Path]:
    """Yield an empty folder to fill, which takes the place of `target` if the block succeeds.

    If `target` is no longer ours to replace by then, the work is kept beside it.
    """
    check_destination(target, marker, force, foreign)
    with replacing(target) as staged:
        check_destination(target, marker, force, foreign)  # Another command may have been first.
        yield staged
        try:
            check_destination(target, marker, force, foreign)
        except OutputError as error:
            beside = (Path(f"{target.resolve()}-{number}") for number in count(2))
            kept = staged.rename(next(path for path in beside if not path.exists()))
            raise OutputError(f"{error} The finished work is kept in {kept}.") from error


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """The same, whatever `target` holds. No other command changes it during the block."""
    target = target.resolve()
    beside, inside = _work_areas(target)
    is_apart = target.is_dir() and (_is_mounted(target) or not os.access(target.parent, os.W_OK))
    work_area = inside if is_apart else beside
    with writing(target), _held(work_area, target):
        _sweep(work_area.parent)
        staged = work_area / _NEW
        staged.mkdir()
        yield staged
        for path in staged.rglob("*"):
            if path.is_file() and not path.is_symlink():
                flush(path)
        if not target.exists():
            staged.rename(target)
        elif is_apart or not _swapped(staged, target):
            staged.rename(work_area / _CLEARING)
            _move_in(work_area, target)


def copy_into(staged: Path, folder: Path) -> None:
    """Start the replacement of `folder` from all that it holds."""
    shutil.copytree(folder, staged, symlinks=True, ignore=shutil.ignore_patterns(STAGED), dirs_exist_ok=True)


def recover(target: Path) -> None:
    """Finish, or wait for, a move into `target` that has begun."""
    with suppress(OSError, ValueError):  # A user's text may be no path at all.
        for work_area in filter(_is_moving, _work_areas(target.resolve())):
            with writing(target), _held(work_area, target):
                notice(f"Finished replacing {target}.")


def _work_areas(target: Path) -> tuple[Path, Path]:
    """Beside `target`, and inside it, for when nothing can be moved in from beside it."""
    name = f".{target.name[:50]}.{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]}.partial"
    return target.parent / name, target / _INSIDE


def _is_mounted(folder: Path) -> bool:
    """`os.path.ismount` misses a folder that is bound within one file system. A rename across it says so."""
    try:
        (folder / "..absent").rename(folder.parent / "..absent")
    except OSError as error:
        return error.errno == errno.EXDEV
    return False


@contextmanager
def _held(work_area: Path, target: Path) -> Iterator[None]:
    """Wait for the work area, and finish or clear away what a killed command left in it."""
    if not (lock := _locked(work_area)):
        notice(f"Waiting for another command that is writing {target}.")
    while not lock:
        time.sleep(0.1)
        lock = _locked(work_area)
    try:
        _move_in(work_area, target)
        _clear(work_area)
        yield
    finally:
        _leave(work_area, lock)


def _locked(work_area: Path) -> FileLock | None:
    lock = FileLock(work_area / _LOCK, timeout=0)
    with suppress(Timeout, FileNotFoundError):  # Its holder may be removing it just now.
        lock.acquire()
    return lock if lock.is_locked else None


def _leave(work_area: Path, lock: FileLock) -> None:
    """The lock goes last, since another command may move in as soon as it has."""
    if not _is_moving(work_area):
        with suppress(OSError):
            _clear(work_area)
            (work_area / _LOCK).unlink()
            work_area.rmdir()
    lock.release()


def _clear(work_area: Path) -> None:
    for path in work_area.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != _LOCK:
            path.unlink()


def _sweep(parent: Path) -> None:
    """Remove the work areas of killed commands."""
    for work_area in parent.glob(STAGED):
        with suppress(OSError):
            if work_area.is_dir() and not work_area.is_symlink() and (lock := _locked(work_area)):
                _leave(work_area, lock)


def _swapped(staged: Path, target: Path) -> bool:
    """Whether Linux could exchange the two. A shell inside `target` would be left in the old one."""
    if sys.platform != "linux" or Path.cwd().is_relative_to(target):
        return False
    shutil.copymode(target, staged)
    paths = _AT_FDCWD, os.fsencode(staged), _AT_FDCWD, os.fsencode(target)
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    return exchange is not None and exchange(*paths, _RENAME_EXCHANGE) == 0


def _is_moving(work_area: Path) -> bool:
    return (work_area / _CLEARING).is_dir() or (work_area / _FILLING).is_dir()


def _move_in(work_area: Path, target: Path) -> None:
    """It can be stopped at any step, and called again."""
    if (work_area / _CLEARING).exists():
        (work_area / _OLD).mkdir(exist_ok=True)
        for path in _entries(target):
            path.rename(work_area / _OLD / path.name)
        (work_area / _CLEARING).rename(work_area / _FILLING)
    if (work_area / _FILLING).exists():
        for path in sorted((work_area / _FILLING).iterdir()):
            path.rename(target / path.name)
        (work_area / _FILLING).rmdir()


def _entries(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if not path.match(STAGED)]


def _is_litter(path: Path) -> bool:
    return path.name == ".DS_Store" or any(Path(part).match(STAGED) for part in path.parts)
