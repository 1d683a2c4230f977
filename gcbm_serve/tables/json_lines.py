"""JSON Lines: one object a line."""

import json
from collections.abc import Generator, Iterable, Iterator
from typing import IO, Any

from gcbm_serve.errors import DataError, first_line
from gcbm_serve.tables.cells import cell_text
from gcbm_serve.tables.row import Row
from gcbm_serve.tables.text import read_lines


def read_json_lines(file: IO[bytes], name: str) -> Generator[Row, None, None]:
    """The column names as row 0, then the rows. It takes two passes, as any line may bring a new key."""
    keys: dict[str, None] = {}
    first_fault = ""
    for number, record, fault in _records(read_lines(file, name, quiet=True)):
        keys.update(dict.fromkeys(record))
        first_fault = first_fault or (fault and f"line {number} is {fault}")
    if first_fault and not keys:
        raise DataError(f"{name} is not JSON Lines, which has one whole object on each line: {first_fault}.")
    yield Row(0, tuple(keys))
    for number, record, fault in _records(read_lines(file, name)):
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
