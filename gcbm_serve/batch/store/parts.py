"""Committing rows, so that a job can go on from any moment.

Rows come every few seconds, and each lot is stored as a piece. When there are enough for a part, the part is
stored and its pieces go. So a job has the same parts however slow it was and however often it stopped.
"""

from collections.abc import Iterator

import pyarrow as pa

from gcbm_serve.batch.inputs.paths import FsPath
from gcbm_serve.batch.store.folder import JobFolder, read_if_sound, read_table, write_table
from gcbm_serve.batch.store.record import JobRecord

_MOST_CHUNKS = 32  # Each column of each piece costs memory, however few its rows.


class Parts:
    """The rows that a job has committed: its whole parts from the first on, then the pieces that follow."""

    def __init__(self, folder: JobFolder, record: JobRecord) -> None:
        self._folder, self._record = folder, record
        self._whole = folder.parts.count()
        self._open: list[pa.Table] = []
        names = folder.pieces.names()
        while self._piece().name in names and (piece := read_if_sound(self._piece())) is not None:
            self._hold(piece)

    def __len__(self) -> int:
        return min(self._whole * self._record.part_rows + sum(map(len, self._open)), self._record.rows)

    def tables(self) -> Iterator[pa.Table]:
        for number in range(self._whole):
            yield read_table(self._folder.parts[number])
        yield from self._open

    def commit(self, rows: pa.Table) -> None:
        while len(rows):
            room = min((self._whole + 1) * self._record.part_rows, self._record.rows) - len(self)
            if len(rows) < room:
                write_table(self._piece(), rows)
                self._hold(rows)
                return
            write_table(self._folder.parts[self._whole], pa.concat_tables([*self._open, rows.slice(0, room)]))
            self._whole, self._open, rows = self._whole + 1, [], rows.slice(room)
            self._folder.pieces.empty()

    def _piece(self) -> FsPath:
        """The one that starts at the next row."""
        return self._folder.pieces / f"{len(self):012}.parquet"

    def _hold(self, rows: pa.Table) -> None:
        self._open.append(rows)
        if len(self._open) > _MOST_CHUNKS:
            self._open = [pa.concat_tables(self._open).combine_chunks()]
