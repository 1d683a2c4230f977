"""Committing rows, so that a job can go on from any moment.

Rows come every few seconds, and each lot is stored as a piece. When there are enough for a part, the part is
stored and its pieces go. So a job has the same parts however slow it was and however often it stopped.
"""

from collections.abc import Iterator
from itertools import count

import pyarrow as pa

from gcbm_serve.batch.folder import JobFolder, read_table, write_table
from gcbm_serve.batch.places import Place
from gcbm_serve.batch.record import JobRecord
from gcbm_serve.errors import ArtifactError

_MOST_CHUNKS = 32  # Each column of each piece costs memory, however few its rows.


class Parts:
    """The rows that a job has committed: its whole parts from the first on, then the pieces that follow."""

    def __init__(self, folder: JobFolder, record: JobRecord) -> None:
        self._folder, self._record = folder, record
        stored = folder.part_numbers()
        self._whole = next(number for number in count() if number not in stored)
        if self._whole and _sound(folder.part(self._whole - 1)) is None:
            self._whole -= 1
        self._open: list[pa.Table] = []
        names = folder.pieces.names()
        while self._piece().name in names and (piece := _sound(self._piece())) is not None:
            self._hold(piece)

    def __len__(self) -> int:
        return min(self._whole * self._record.part_rows + sum(map(len, self._open)), self._record.rows)

    def tables(self) -> Iterator[pa.Table]:
        for number in range(self._whole):
            yield read_table(self._folder.part(number))
        yield from self._open

    def commit(self, rows: pa.Table) -> None:
        while len(rows):
            room = min((self._whole + 1) * self._record.part_rows, self._record.rows) - len(self)
            if len(rows) < room:
                write_table(self._piece(), rows)
                self._hold(rows)
                return
            write_table(self._folder.part(self._whole), pa.concat_tables([*self._open, rows.slice(0, room)]))
            self._whole, self._open, rows = self._whole + 1, [], rows.slice(room)
            self._folder.pieces.empty()

    def _piece(self) -> Place:
        """The one that starts at the next row."""
        return self._folder.pieces / f"{len(self):012}.parquet"

    def _hold(self, rows: pa.Table) -> None:
        self._open.append(rows)
        if len(self._open) > _MOST_CHUNKS:
            self._open = [pa.concat_tables(self._open).combine_chunks()]


def _sound(place: Place) -> pa.Table | None:
    """None if it is torn, as the last thing written may be in a store whose uploads are not atomic."""
    try:
        return read_table(place)
    except ArtifactError:
        return None
