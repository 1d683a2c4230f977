"""The formats that name their columns apart from the rows: JSON, JSON Lines and Parquet."""

import json
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from gcbm_serve.errors import DataError, MissingExtraError, first_line, quoted
from gcbm_serve.images.formats import is_image_name
from gcbm_serve.tables.cells import Row, cell_text
from gcbm_serve.tables.parsing.label_studio import rows_of_task

_SHAPE = (
    'JSON must hold a flat object for each image, such as {"path": "a.jpg", "label": "cat"}: '
    "one whole object on each line, or all in one array."
)

_Record = tuple[int, dict[str, Any], str]
"""A row's number, its values and its fault."""


def read_json(text: IO[str], name: str) -> Generator[Row, None, None]:
    """The column names as row 0, then the rows. It takes two passes, as any row may bring a new key."""
    array = _array(text, name)

    def records() -> Iterator[_Record]:
        text.seek(0)
        objects = 0  # An image's second box is a row too, and moves the later rows' numbers.
        for number, value, fault in _lines(text) if array is None else array:
            if fault or not isinstance(value, dict):
                yield number + objects, {}, fault or "not a JSON object"
                continue
            for nth, row in enumerate(rows_of_task(value)):
                objects += nth > 0
                yield number + objects, {key.strip(): cell for key, cell in row.items()}, ""

    keys: dict[str, None] = {}
    first_fault = ""
    for number, record, fault in records():
        keys.update(dict.fromkeys(record))
        first_fault = first_fault or (fault and f"row {number} is {fault}")
    if first_fault and not keys:
        raise DataError(f"Can't read {name}: {first_fault}. {_SHAPE}")
    yield Row(0, tuple(keys))
    for number, record, fault in records():
        yield Row(number, tuple(cell_text(record.get(key)) for key in keys), fault)


def _array(text: IO[str], name: str) -> list[tuple[int, Any, str]] | None:
    """The values of a file that is one JSON array. None for JSON Lines, which is never held in memory."""
    start = list(islice(_lines(text), 2))
    if len(start) > 1 and isinstance(start[0][1], dict):
        return None
    text.seek(0)
    try:
        whole = json.load(text)
    except UnicodeError:
        raise
    except (ValueError, RecursionError) as error:
        text.seek(0)
        if text.read(1024).lstrip().startswith("["):
            raise DataError(f"{name} is not valid JSON: {first_line(error)}.") from error
        return None
    if isinstance(whole, list):
        return [(number, value, "") for number, value in enumerate(whole, start=1)]
    values = rows_of_task(whole)[0].values() if isinstance(whole, dict) else ()
    if any(isinstance(v, list | dict) for v in values) and not any(is_image_name(str(v)) for v in values):
        raise DataError(f"{name} is one JSON object, with {quoted(list(whole))[1:-1]}. {_SHAPE}")
    return [(1, whole, "")]


def _lines(lines: Iterable[str]) -> Iterator[tuple[int, Any, str]]:
    for number, line in enumerate(lines, start=1):
        if line.strip() and not line.startswith("```"):
            try:
                yield number, json.loads(line.removeprefix("\ufeff")), ""
            except (ValueError, RecursionError) as error:
                cause = error.msg if isinstance(error, json.JSONDecodeError) else first_line(error)
                yield number, None, f"not valid JSON ({cause})"


@contextmanager
def open_parquet(file: IO[bytes] | Path, name: str) -> Iterator[Any]:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise MissingExtraError.of("Reading Parquet", "batch", error.name) from error

    try:
        # With a buffer, a row group is read a page at a time, however large it is.
        with pyarrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False) as parquet:
            yield parquet
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DataError(f"Can't read {name} as Parquet: {first_line(error)}.") from error


def read_parquet(file: IO[bytes], name: str) -> Generator[Row, None, None]:
    """The column names as row 0, then the rows."""
    with open_parquet(file, name) as parquet:
        yield Row(0, tuple(map(cell_text, parquet.schema_arrow.names)))
        number, spellings = 0, _spellings(parquet.schema_arrow)
        for batch in parquet.iter_batches(batch_size=2048, use_threads=False):
            columns = (
                map(spell, cells.to_pylist()) for spell, cells in zip(spellings, batch.columns, strict=True)
            )
            for cells in zip(*columns, strict=True):
                number += 1
                yield Row(number, cells)


def _spellings(schema: Any) -> list[Callable[[Any], str]]:
    """For each column. Hugging Face stores a class as its number, or -1, and the names in the schema."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})

    def spelling(column: str) -> Callable[[Any], str]:
        match features.get(column):
            case {"_type": "ClassLabel", "names": list(names)}:
                return defaultdict(str, enumerate(map(cell_text, names))).__getitem__
        return cell_text

    return list(map(spelling, schema.names))
