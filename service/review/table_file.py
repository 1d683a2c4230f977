"""A review's table on disk, which follows the store: at once if it is short, and otherwise soon."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gcbm_serve.errors import GcbmError, OutputError
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.tables.writing import write_table
from service.feedback.correction import Said
from service.feedback.queries import Outcome
from service.feedback.table import CorrectionsTable, Row

_WRITTEN_AT_ONCE = 1000
"""The rows up to which a save waits for the table."""
_SECONDS_BETWEEN_WRITES = 2

Key = tuple[str, str, int]
"""A location, an image's hash and a subject of it."""


class TableFile:
    """Threads can share it."""

    def __init__(self, file: Path, schema: ConceptSchema, catch_up: Callable[[], object]) -> None:
        """`catch_up` puts whatever the store has gained."""
        self.file, self.table, self._catch_up = file, CorrectionsTable([schema]), catch_up
        self.problem: str | None = None
        self._lock, self._writing = threading.Lock(), threading.Lock()
        self._waiting: dict[Key, Outcome | None] = {}
        self._changes, self._written = 1, 0
        self._timer: threading.Timer | None = None

    @property
    def is_behind(self) -> bool:
        return self._written < self._changes

    def put(self, key: Key, outcome: Outcome | None) -> None:
        with self._lock:
            self._waiting[key] = outcome
            self._changes += 1

    def refresh(self) -> None:
        """If it is behind, write it now or soon."""
        if not self.is_behind:
            return
        with self._lock:
            is_short = len(self.table) + len(self._waiting) <= _WRITTEN_AT_ONCE
            if not is_short and self._timer is None:
                self._timer = threading.Timer(_SECONDS_BETWEEN_WRITES, self._write_when_due)
                self._timer.daemon = True
                self._timer.start()
        if is_short:
            self._try_writing()

    def write(self) -> None:
        with self._writing:
            with self._lock:
                changes, waiting, self._waiting = self._changes, self._waiting, {}
            for key, one in waiting.items():
                said = Said.model_validate_json(one.consensus) if one else Said()
                self.table.put(key, one and Row(key[0], said, one.image_sha256, one.region, one.group))
            try:
                write_table(self.file, self.table.lines())
            except OutputError as error:
                self.problem = str(error)
                raise
            self._written, self.problem = changes, None
        self._catch_up()  # Another process may have written a newer table meanwhile.
        self.refresh()

    def _write_when_due(self) -> None:
        self._timer = None  # A change during this write needs another.
        self._try_writing()

    def _try_writing(self) -> None:
        with suppress(GcbmError):  # On Windows, a spreadsheet holds the file. `problem` tells of it.
            self.write()
