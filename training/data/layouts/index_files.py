"""The space-separated text files in which research datasets list things."""

from pathlib import Path

from gcbm_serve.errors import DataError
from gcbm_serve.tables.text import read_lines


def read_numbered(path: Path) -> dict[int, str]:
    """A file with a number and a value on each line."""
    values = {}
    with path.open("rb") as file:
        for row, line in enumerate(read_lines(file, str(path)), start=1):
            match line.split(maxsplit=1):
                case []:
                    continue
                case [number, value] if number.isdecimal():
                    values[int(number)] = value.strip()
                case _:
                    raise DataError(f"{path}, row {row}: expected a number and a value.")
    return values
