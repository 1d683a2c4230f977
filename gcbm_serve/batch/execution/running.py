"""A planned job, from the row at which it stands to its completion marker."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice

from gcbm_serve.batch.execution.encoding import Encoded, Encoder, joined
from gcbm_serve.batch.execution.rows import RowBuilder
from gcbm_serve.batch.store.carried import Carried, open_carried
from gcbm_serve.batch.store.folder import JobFolder, write_record
from gcbm_serve.batch.store.merging import merge
from gcbm_serve.batch.store.parts import Parts
from gcbm_serve.batch.store.record import Completion, JobRecord
from gcbm_serve.system.terminal import notice, progress

COMMIT_SECONDS = 2.0
"""About what a kill can cost. A commit itself takes some milliseconds."""
COMMIT_ROWS = 2048


def run(folder: JobFolder, record: JobRecord, builder: RowBuilder, encoder: Encoder) -> int:
    """Commit the rows that are missing, and return how many answers that took."""
    parts, scored = Parts(folder, record), 0
    start = len(parts)
    if start:
        notice(f"Resuming {folder.output} after {start:,} of {record.rows:,} rows.")
    if start == record.rows:
        return 0
    with open_carried(folder.carried) as database:
        carried = Carried(database, record, builder.answer_schema)
        # Two passes over the items, so that the encoder can be any distance ahead at no cost in memory.
        asked = (None if item in carried else item for item in folder.items(record, start))
        items = folder.items(record, start)
        with closing(encoder(asked, start)) as answers, progress("Scoring", record.rows, start) as advance:
            for lot in _lots(answers, advance):
                its_items = list(islice(items, len(lot.faults)))
                parts.commit(builder(its_items, lot, *carried.answers(its_items)).select(record.columns))
                scored += len(lot.outputs.state) if lot.outputs else 0
    return scored


def finish(folder: JobFolder, record: JobRecord) -> Completion:
    """Merge the single file, if the output is one, and mark the job as complete."""
    folder.marker.remove()
    folder.pieces.empty()
    folder.carried.remove()
    failed = flagged = 0
    for table in folder.parts.read(record, columns=["error", "needs_review"]):
        failed += len(table) - table["error"].null_count
        flagged += sum(table["needs_review"].to_pylist())
    if folder.format:
        merge(folder, record)
    completion = Completion(
        rows=record.rows,
        failed=failed,
        needs_review=flagged - failed,
        merged_size=folder.output.size() if folder.format else None,
    )
    write_record(folder.marker, completion)
    return completion


def _lots(answers: Iterable[Encoded], advance: Callable[[int], None]) -> Iterator[Encoded]:
    """Join answers until it is time to commit them."""
    lot, rows, began = [], 0, time.monotonic()
    for answer in answers:
        lot.append(answer)
        rows += len(answer.faults)
        advance(len(answer.faults))
        if rows >= COMMIT_ROWS or time.monotonic() - began >= COMMIT_SECONDS:
            yield joined(lot)
            lot, rows, began = [], 0, time.monotonic()
    if lot:
        yield joined(lot)
