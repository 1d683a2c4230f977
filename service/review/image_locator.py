"""Where a decision's image is now. Cameras reuse names, so only its hash tells."""

import hashlib
import os
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcbm_serve.batch.store.results import FinishedJob
from gcbm_serve.errors import ImageError
from gcbm_serve.system.storage import file_sha256
from gcbm_serve.tables import clean_path
from gcbm_serve.tables.writing import path_from


class ImageLocator:
    """A *path* is the job's name for an image. Its *location* is a URL, or leads from the table's folder."""

    def __init__(self, job: FinishedJob, table: Path) -> None:
        self._job, self._table = job, table
        self.location = cache(self._location)
        self._file_sha256 = cache(lambda file, _size, _time: file_sha256(file))
        self._read: dict[str, str] = {}
        """By location, the hashes of the job's images that are in a shard or a remote store."""

    def is_file(self, location: str) -> bool:
        return os.path.isfile(self._table.parent / location)  # noqa: PTH113 - a URL may be too long a name

    def read(self, position: int, path: str) -> bytes:
        """The row's image."""
        content, location = self._job.image(position), self.location(path)
        if not self.is_file(location):
            self._read[location] = hashlib.sha256(content).hexdigest()
        return content

    def read_all(self, paths: Collection[str]) -> None:
        """Let `sha256` know the job's images that are not files. Each part and shard is read once."""
        unknown = [
            path for path in paths if (at := self.location(path)) not in self._read and not self.is_file(at)
        ]
        wanted = pa.array(unknown, pa.string())
        start = 0
        for part in self._job.tables(["path"]) if wanted else ():
            for row in np.flatnonzero(pc.is_in(part["path"], wanted).to_numpy()).tolist():
                with suppress(ImageError):
                    self.read(start + row, part["path"][row].as_py())
            start += len(part)

    def _location(self, path: str) -> str:
        place = self._job.root / clean_path(path)
        return path_from(self._table, Path(place.path)) if place.is_local else place.url

    def sha256(self, location: str) -> str | None:
        """Of the image that is there now, if that can be told."""
        file = self._table.parent / location
        try:
            status = file.stat()
            return self._file_sha256(file, status.st_size, status.st_mtime_ns)
        except OSError:
            return self._read.get(location)
