"""CSV that opens in a spreadsheet as it was meant, and in which no text runs as a formula."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from gcbm_serve.system.storage import atomic_file
from gcbm_serve.tables.cells import guard_formula


def csv_line(cells: Iterable[str]) -> str:
    texts, line = [*map(guard_formula, cells)], io.StringIO()
    # A spreadsheet may split at ; or a tab too, and run what follows.
    may_split = any(mark in "".join(texts) for mark in ";\t")
    csv.writer(line, quoting=csv.QUOTE_ALL if may_split else csv.QUOTE_MINIMAL).writerow(texts)
    return line.getvalue().removesuffix("\r\n")


def as_csv(lines: Sequence[str]) -> bytes:
    """Without the byte order mark, Excel doesn't read the file as UTF-8."""
    return "\r\n".join([*lines, ""]).encode("utf-8-sig")


def write_table(file: Path, lines: Sequence[str]) -> None:
    with atomic_file(file) as staged:
        staged.write_bytes(as_csv(lines))


def path_from(table: Path, file: Path) -> str:
    """Relative, so that the table and its images can move together."""
    try:
        return Path(os.path.relpath(file.parent.resolve() / file.name, table.parent.resolve())).as_posix()
    except ValueError:  # On another drive.
        return file.absolute().as_posix()
