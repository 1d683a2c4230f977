"""CSV and TSV, whichever separator they use."""

import csv
import re
from collections import Counter
from collections.abc import Generator, Iterator
from itertools import chain, islice
from typing import IO

from gcbm_serve.errors import DataError, first_line
from gcbm_serve.tables.cells import Row, clean_cell
from gcbm_serve.tables.parsing.header import LONGEST_PREAMBLE, familiar_names

# The comma is last, to lose ties: it also turns up inside text and decimals.
_SEPARATORS = "\t;|,"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_SNIFFED_LINES = 100


def read_delimited(lines: IO[str], name: str) -> Generator[Row, None, None]:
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
    """The separator that uncovers familiar column names, or else cuts the most rows to one width.

    `csv.Sniffer` is misled by title rows and decimal commas.
    """

    def fit(separator: str) -> tuple[int, int]:
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return 0, 0
        split = [cells for cells in rows if len(cells) > 1]
        names = max(map(familiar_names, split[:LONGEST_PREAMBLE]), default=0)
        alike = max(Counter(map(len, split)).values(), default=0)
        # In a single column, a separator is part of a few cells' text.
        in_use = alike > len(rows) - len(split) or (split and len(rows[0]) > 1)
        return names, alike if in_use else 0

    return max(_SEPARATORS, key=fit)
