"""CSV and TSV, whichever separator they use."""

import csv
import re
from collections import Counter
from collections.abc import Generator, Iterator
from itertools import chain, islice
from typing import IO

from gcbm_serve.errors import DataError, first_line
from gcbm_serve.tables.cells import clean_cell
from gcbm_serve.tables.row import Row
from gcbm_serve.tables.text import read_lines

# The comma is last, to lose ties: it also turns up inside text and decimals.
_SEPARATORS = "\t;|,"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_SNIFFED_LINES = 100


def read_delimited(file: IO[bytes], name: str) -> Generator[Row, None, None]:
    lines = read_lines(file, name)
    head = list(islice(lines, _SNIFFED_LINES))
    if head and (hint := _EXCEL_HINT.fullmatch(head[0])):
        separator, head[0] = hint[1], "\n"
    else:
        separator = _sniff([line for line in head if line.strip()])
    spanned: list[str] = []

    def remembered() -> Iterator[str]:
        for line in chain(head, lines):
            spanned.append(line)
            yield "\n" if len(spanned) == 1 and line.startswith("```") else line

    number = 1
    try:
        for cells in csv.reader(remembered(), delimiter=separator, skipinitialspace=True):
            # A stray quote is harmless within a line. Across lines it would swallow rows, so be strict.
            if len(spanned) > 1:
                next(csv.reader(spanned, delimiter=separator, skipinitialspace=True, strict=True))
            yield Row(number, tuple(map(clean_cell, cells)))
            spanned.clear()
            number += 1
    except csv.Error as error:
        cause = 'a quotation mark (") is not closed' if len(spanned) > 1 else first_line(error)
        raise DataError(f"{name}, row {number}: {cause}.") from error


def _sniff(lines: list[str]) -> str:
    """The separator that cuts the most rows into the same number of cells.

    `csv.Sniffer` is misled by title rows and decimal commas.
    """

    def agreement(separator: str) -> int:
        try:
            widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
        except csv.Error:
            return 0
        unsplit = widths.pop(1, 0)
        rows = max(widths.values(), default=0)
        return rows if rows >= unsplit or (rows and separator in lines[0]) or rows > len(lines) / 4 else 0

    return max(_SEPARATORS, key=agreement)
