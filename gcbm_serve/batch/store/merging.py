"""A job's parts as one file: Parquet, CSV or JSON Lines."""

import json
import re
from collections.abc import Iterable
from typing import IO

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from gcbm_serve.batch.store.folder import JobFolder, read_table, text_columns
from gcbm_serve.batch.store.record import JobRecord
from gcbm_serve.tables import guard_formula

_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][+-]?\d+)?")  # No formula, and it should stay a number.
_ROWS_AT_ONCE = 256


def merge(folder: JobFolder, record: JobRecord) -> None:
    assert folder.format is not None
    schema = read_table(folder.parts[0]).schema
    with folder.output.writing() as staged, staged.open("wb") as file:
        _WRITERS[folder.format](file, schema, folder.parts.read(record))


def _write_parquet(file: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(file, schema, use_dictionary=text_columns(schema)) as writer:
        for table in tables:
            writer.write_table(table)


def _write_csv(file: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """All text is in quotation marks, so a spreadsheet that splits at `;` finds no formula inside it."""
    guarded = pa.schema([field.with_name(guard_formula(field.name)) for field in schema])
    with pyarrow.csv.CSVWriter(file, guarded) as writer:
        for table in tables:
            writer.write_table(pa.table(list(map(_guarded, table.columns)), schema=guarded))


def _guarded(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    if column.type != pa.string():
        return column
    cells = column.to_pylist()
    safe = [cell if not cell or _NEGATIVE_NUMBER.fullmatch(cell) else guard_formula(cell) for cell in cells]
    return pa.array(safe, pa.string())


def _write_json_lines(file: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    names = schema.names
    for batch in (batch for table in tables for batch in table.to_batches(max_chunksize=_ROWS_AT_ONCE)):
        for cells in zip(*map(_json_values, batch.columns), strict=True):
            file.write(f"{json.dumps(dict(zip(names, cells, strict=True)))}\n".encode())


def _json_values(column: pa.Array) -> list[object]:
    if column.type == pa.float32():  # Through text, for 0.8 and not 0.800000011920929.
        column = column.cast(pa.string()).cast(pa.float64())
    values: list[object] = column.to_pylist()
    return values


_WRITERS = {"parquet": _write_parquet, "csv": _write_csv, "jsonl": _write_json_lines}
