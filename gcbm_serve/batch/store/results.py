"""Reading a finished job.

job = open_job("scores.csv")
doubtful = [at for at, row in enumerate(job.rows(["needs_review"])) if row["needs_review"]]
Predictor.load(job.bundle).intervene(job.state(doubtful[0]), {"shape": "round"})
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gcbm_serve.batch.inputs.files import file_item, members, stamp_of
from gcbm_serve.batch.inputs.items import SCHEMA, Item
from gcbm_serve.batch.inputs.paths import FsPath
from gcbm_serve.batch.inputs.reading import ImageReader
from gcbm_serve.batch.inputs.views import ViewsOf, views_in
from gcbm_serve.batch.store.folder import JobFolder, NumberedTables, items_in, read_table
from gcbm_serve.batch.store.record import Completion, JobRecord
from gcbm_serve.batch.store.upgrades import upgrade_inputs
from gcbm_serve.errors import ArtifactError, ImageError
from gcbm_serve.images.regions import Region, Roi
from gcbm_serve.system.storage import StrPath


class FinishedJob:
    """A job's rows, by position from 0. Threads can share it.

    A row is a dict of `record.columns`. One with an `error` needs review, but has no answer and no state.
    """

    def __init__(
        self, folder: JobFolder, record: JobRecord, completion: Completion, images: StrPath | None
    ) -> None:
        self.folder = folder
        self.record = record
        self.completion = completion
        self.bundle = folder.resolve(record.bundle)
        """What `Predictor.load` takes, unless the bundle has moved since."""
        self.root = FsPath.of(folder.resolve(record.root) if images is None else images)
        """The folder that the rows' paths start from."""
        self._reader = ImageReader(self.root)
        self._table = lru_cache(maxsize=4)(read_table)
        self._members = lru_cache(maxsize=4)(self._list_members)

    def __len__(self) -> int:
        return self.record.rows

    def tables(self, columns: Sequence[str] | None = None, start: int = 0) -> Iterator[pa.Table]:
        """The rows from `start` on, in order, a part at a time."""
        return self.folder.parts.read(self.record, start, columns)

    def rows(self, columns: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
        """The rows in order. Asking for few `columns` is much faster."""
        for table in self.tables(columns):
            for batch in table.to_batches(max_chunksize=256):
                yield from batch.to_pylist()

    def row(self, position: int) -> dict[str, Any]:
        row: dict[str, Any] = self._one(self.folder.parts, position).to_pylist()[0]
        return row

    def state(self, position: int) -> str | None:
        """The token for `Predictor.intervene`. None if the row failed, or the job kept no states."""
        return self.row(position).get("state")

    def image(self, position: int) -> bytes:
        """The bytes of the row's file or tar member, or an `ImageError`."""
        item = self._item(position)
        if item.offset is not None and (stamp := self._stamp(item)) not in ("", item.stamp):
            # The shard was packed anew, so another member may lie where this one did.
            if (found := self._members(item.location, stamp).get(item.path)) is None:
                raise ImageError("Can't read the image: its archive no longer holds it.")
            item = found
        return self._reader(item)

    def other_views(self, position: int) -> list[Item]:
        """The further images of the row's case, for `read`."""
        item = self._item(position)
        return [view for view in self._views_of(item) if view.path != item.path]

    def read(self, view: Item) -> bytes:
        return self._reader(view)

    def region(self, view: Item) -> Region:
        return self._reader.region(view)

    @cached_property
    def _views_of(self) -> ViewsOf:
        if self.record.cases is None:
            return lambda item: []
        database = sqlite3.connect("", check_same_thread=False)
        return views_in(
            self.folder.items(self.record), self.record.cases, self.record.table_columns, database
        )

    def _stamp(self, item: Item) -> str:
        """Of its file or its shard, as that is now."""
        return stamp_of(self.root, os.fsdecode(item.location))

    def cells(self, position: int) -> Sequence[str]:
        """Under `record.table_columns`."""
        return self._item(position).cells

    def roi(self, position: int) -> Roi | None:
        """The part of that image that was scored."""
        item = self._item(position)
        return item.roi and self._reader.region(item).roi

    def with_several_regions(self) -> pa.Array:
        """The paths that several rows have, each with a region of its own."""
        parts = map(upgrade_inputs, self.folder.inputs.read(self.record))
        regions = (part.select(["path", "roi"]).drop_null() for part in chain([SCHEMA.empty_table()], parts))
        rows = pa.concat_tables(regions)
        counts = rows.group_by("path").aggregate([("roi", "count_distinct")])
        return counts.filter(pc.field("roi_count_distinct") > 1)["path"].combine_chunks()

    def is_unchanged(self, position: int) -> bool:
        """Whether the row's file, or its shard, has the size and time that it had when it was scored."""
        item = self._item(position)
        return item.stamp != "" and item.stamp == self._stamp(item)

    def _list_members(self, location: bytes, stamp: str) -> dict[str, Item]:
        shard = file_item(os.fsdecode(location), stamp)
        return {item.path: item for item in members(self.root, shard)}

    def _item(self, position: int) -> Item:
        return next(items_in(self._one(self.folder.inputs, position)))

    def _one(self, tables: NumberedTables, position: int) -> pa.Table:
        if not 0 <= position < len(self):
            raise IndexError(f"The job has no row {position}.")
        number, offset = divmod(position, self.record.part_rows)
        return self._table(tables[number]).slice(offset, 1)


def open_job(out: StrPath, images: StrPath | None = None) -> FinishedJob:
    """Open a job by its `--out`. `images` says where its images are, if they have moved."""
    folder = JobFolder(out)
    record = folder.record()
    if record is None:
        raise ArtifactError(f"{folder.output} is not the output of gcbm score: there is no {folder.index}.")
    completion = folder.completion(record)
    if completion is None:
        raise ArtifactError(f"The job {folder.output} is not finished. Run its command again to resume it.")
    return FinishedJob(folder, record, completion, images)
