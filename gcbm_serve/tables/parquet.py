"""Parquet files."""

from collections.abc import Generator
from typing import IO

from gcbm_serve.errors import DataError, MissingExtraError, first_line
from gcbm_serve.tables.cells import cell_text
from gcbm_serve.tables.row import Row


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
