"""The formats that name their columns apart from the rows: JSON Lines and Parquet."""

import json
from collections.abc import Generator, Iterable, Iterator
from typing import IO, Any

from gcbm_serve.errors import DataError, MissingExtraError, first_line
from gcbm_serve.tables.cells import Row, cell_text


def read_json_lines(text: IO[str], name: str) -> Generator[Row, None, None]:
    """The column names as row 0, then the rows. It takes two passes, as any line may bring a new key."""
    keys: dict[str, None] = {}
    first_fault = ""
    for number, record, fault in _records(text):
        keys.update(dict.fromkeys(record))
        first_fault = first_fault or (fault and f"line {number} is {fault}")
    if first_fault and not keys:
        raise DataError(f"{name} is not JSON Lines, which has one whole object on each line: {first_fault}.")
    yield Row(0, tuple(keys))
    text.seek(0)
    for number, record, fault in _records(text):
        yield Row(number, tuple(cell_text(record.get(key)) for key in keys), fault)


def _records(lines: Iterable[str]) -> Iterator[tuple[int, dict[str, Any], str]]:
    for number, line in enumerate(lines, start=1):
        if not line.strip() or line.startswith("```"):
            continue
        try:
            record = json.loads(line.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else first_line(error)
            yield number, {}, f"not valid JSON ({cause})"
            continue
        if isinstance(record, dict):
            yield number, {key.strip(): value for key, value in record.items()}, ""
        else:
            yield number, {}, "not a JSON object"


def read_parquet(file: IO[bytes], name: str) -> Generator[Row, None, None]:
    """The column names as row 0, then the rows."""
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise MissingExtraError.of("Reading Parquet", "batch", error.name) from error

    try:
        # With a buffer, a row group is read a page at a time, however large it is.
        parquet = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
        yield Row(0, tuple(map(cell_text, parquet.schema_arrow.names)))
        number = 0
        for batch in parquet.iter_batches(batch_size=2048, use_threads=False):
            for cells in zip(*(map(cell_text, column.to_pylist()) for column in batch.columns), strict=True):
                number += 1
                yield Row(number, cells)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DataError(f"Can't read {name} as Parquet: {first_line(error)}.") from error
