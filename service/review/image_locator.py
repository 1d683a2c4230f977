"""Where a decision's image is now. Cameras reuse names, so only its hash tells."""

import hashlib
import os
import posixpath
from contextlib import suppress
from functools import cache
from pathlib import Path
from stat import S_ISREG

from gcbm_serve.batch.store.results import FinishedJob
from gcbm_serve.errors import GcbmError
from gcbm_serve.system.storage import sha256_if_any
from gcbm_serve.tables import clean_path
from gcbm_serve.tables.writing import path_from
from service.feedback.store import FeedbackStore


class ImageLocator:
    """A *path* is the job's name for an image. Its *location* is a URL, or leads from the table's folder."""

    def __init__(self, job: FinishedJob, table: Path, store: FeedbackStore) -> None:
        self._job, self._table, self._folder, self._store = job, table, os.fspath(table.parent), store
        self._folder_location, self._shard_of = cache(self._location), cache(self._shard)
        self._hashes, self._new = store.hashes(), dict[str, tuple[str, str]]()

    def location(self, path: str) -> str:
        folder, name = posixpath.split(clean_path(path))
        return self._folder_location(folder) + name

    def is_file(self, location: str) -> bool:
        return bool(_stamp(os.fspath(Path(self._folder, location))))

    def read(self, position: int, path: str) -> tuple[bytes, str]:
        """The row's image, and its hash."""
        location = self.location(path)
        key, stamp = self._identity(location, position)
        content = self._job.image(position)
        sha256 = hashlib.sha256(content).hexdigest()
        if self._hashes.get(key) != (stamp, sha256):
            self._hashes[key] = self._new[key] = stamp, sha256
        return content, sha256

    def sha256(self, location: str, position: int | None = None) -> str | None:
        """Of the image that is there now, if any. One that is no file needs its row's `position`.

        A file is read only if it has changed since it was last read, and a remote one only once.
        """
        key, stamp = self._identity(location, position)
        known_stamp, sha256 = self._hashes.get(key, (None, None))
        if known_stamp == stamp:
            return sha256
        sha256 = sha256_if_any(Path(self._folder, location)) if key == location else None
        if key != location and position is not None:
            with suppress(GcbmError):
                sha256 = hashlib.sha256(self._job.image(position)).hexdigest()
        if sha256:
            self._hashes[key] = self._new[key] = stamp, sha256
        return sha256

    def remember(self) -> None:
        """Keep the new hashes for the next review. Without them it only opens more slowly."""
        new, self._new = self._new, {}
        with suppress(GcbmError):
            if new:
                self._store.keep_hashes(new)

    def _identity(self, location: str, position: int | None) -> tuple[str, str]:
        """The key of its hash, and a stamp that changes with its file or its shard."""
        if (stamp := _stamp(os.path.join(self._folder, location))) or position is None:  # noqa: PTH118
            return location, stamp
        shard = self._shard_of(posixpath.dirname(location))
        return f"{location} {self._job.record.input_digest[:16]} {position}", _stamp(shard)

    def _location(self, folder: str) -> str:
        """With the slash that a name follows."""
        place = self._job.root / posixpath.join(folder, "_")
        return (path_from(self._table, Path(place.path)) if place.is_local else place.url)[:-1]

    def _shard(self, folder: str) -> str:
        path = Path(self._folder, folder)
        return next((os.fspath(one) for one in (path, *path.parents) if _stamp(os.fspath(one))), "")


def _stamp(file: str) -> str:
    """Blank unless it is a file. A copy may keep the size and the time of writing, but not that of change."""
    try:
        status = os.stat(file)  # noqa: PTH116 - called for every decided image
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if S_ISREG(status.st_mode) else ""
