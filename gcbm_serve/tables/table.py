"""The one table reader. It streams, and every cell is text, so `007` and `NA` stay what they are."""

import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, islice
from typing import IO

from gcbm_serve.errors import DataError, OverrideError, quoted
from gcbm_serve.images.formats import is_image_name
from gcbm_serve.tables import roles
from gcbm_serve.tables.cells import Names, Row, fold
from gcbm_serve.tables.parsing import workbook
from gcbm_serve.tables.parsing.delimited import read_delimited
from gcbm_serve.tables.parsing.header import find_header, joined_header
from gcbm_serve.tables.parsing.named_columns import read_json, read_parquet
from gcbm_serve.tables.text import TableSource, open_binary, open_text

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet", ".pq", ".jsonl", ".ndjson")

_SAMPLED_ROWS = 200
_JSON = re.compile(r"\{|\[\s*\{|\[[\n\r]")
DERIVED = re.compile(r"mask|\bseg(mentation)?s?\b|thumb|overlay|\bgt\b")  # Pictures made from the image.
_MARKUP = re.compile(r"<[?!]|<[\w:]+[^<>]*>\s*<")


class Table:
    """A table's column names, and one pass over its non-empty rows, which have a cell for each column."""

    def __init__(self, name: str, rows: Iterator[Row], header_only_with: Sequence[str] = ()) -> None:
        self.name = name
        filled = (row for row in rows if row.fault or any(row.cells))
        head = list(islice(filled, _SAMPLED_ROWS))
        if not head:
            raise DataError(f"{name} is empty.")
        position = find_header(head, header_only_with)
        if position is None:
            self._header = ("",) * max(len(row.cells) for row in head)
        else:
            position, self._header = joined_header(head, position)
            head = head[position + 1 :]
        self.has_header = any(self._header)
        used = {at for row in head for at, cell in enumerate(row.cells) if cell}
        self._kept = [at for at, cell in enumerate(self._header) if cell or at in used]
        self.columns = tuple(" ".join(self._header[at].split()) or f"column {at + 1}" for at in self._kept)
        if repeated := [column for column, count in Counter(self.columns).items() if count > 1]:
            raise DataError(f"{name} has two columns named {quoted(repeated[0])}. Rename or remove one.")
        self.sample = tuple(row for row in self._fitted(head) if not row.fault)
        """The first rows, to judge the columns by. Iteration gives them too."""
        self._rows = self._fitted(chain(head, filled))

    def __iter__(self) -> Iterator[Row]:
        """The rows. A malformed one is a `DataError`."""
        for row in self._rows:
            if row.fault:
                raise DataError(f"{self.origin(row)}: {row.fault}.")
            yield row

    def with_faults(self) -> Iterator[Row]:
        """The rows, malformed ones too: the caller looks at each one's `fault`."""
        return self._rows

    def origin(self, row: Row) -> str:
        return f"{self.name}, row {row.number}"

    @contextmanager
    def errors_at(self, row: Row) -> Iterator[None]:
        """Make an error about the cells of `row` say which row that is."""
        try:
            yield
        except (DataError, OverrideError) as error:
            raise DataError(f"{self.origin(row)}: {error}") from error

    def column(self, name: str) -> int:
        """The position of the column that a user named."""
        return self.columns.index(Names(self.columns).require(name, f"{self.name} has no column"))

    def find_column(self, names: Sequence[str]) -> int | None:
        """The position of the column that has the earliest of the folded `names`."""
        folded = [fold(column) for column in self.columns]
        return next((folded.index(name) for name in names if name in folded), None)

    def image_column(self, name: str | None = None, but: Iterable[str] = (), has_flag: bool = False) -> int:
        """The position of the image paths: the column `name`, or else the likeliest by content and name.

        `has_flag` says whether the user could have given a `name` for this table.
        """
        if name is not None:
            return self.column(name)
        taken = set(map(Names(self.columns).find, but))
        ranks = {
            column: self._image_rank(at) for at, column in enumerate(self.columns) if column not in taken
        }
        best = [column for column, rank in ranks.items() if rank == max(ranks.values())]
        advice = "Name one 'path', or choose it with --image-column." if has_flag else "Name one 'path'."
        if not best or not any(ranks[best[0]][:2]):
            own = quoted(list(self.columns), 200)
            raise DataError(f"{self.name} has no column of image paths among {own}. {advice}")
        if len(best) > 1:
            raise DataError(f"{self.name} has image paths in {' and '.join(map(quoted, best))}. {advice}")
        return self.columns.index(best[0])

    def _image_rank(self, position: int) -> tuple[bool, bool, bool, bool, int]:
        cells = [row.cells[position] for row in self.sample if row.cells[position]]
        name = fold(self.columns[position])
        return (
            2 * sum(map(is_image_name, cells)) > len(cells),
            name in roles.IMAGE,
            not DERIVED.search(name),
            any("/" in cell or "\\" in cell for cell in cells),
            -roles.IMAGE.index(name) if name in roles.IMAGE else 0,
        )

    def _fitted(self, rows: Iterable[Row]) -> Iterator[Row]:
        width = len(self._header)
        for row in rows:
            if row.cells == self._header and row.number:
                continue  # Files that were joined end to end repeat their header.
            if len(row.cells) == width == len(self._kept):
                yield row
                continue
            cells, fault = row.cells + ("",) * (width - len(row.cells)), row.fault
            if extra := next(filter(None, cells[width:]), None):
                fault = (
                    f"{quoted(extra)} is past the last column. "
                    "A cell that holds the separator, such as a decimal comma, needs quotation marks"
                )
            yield Row(row.number, tuple(cells[at] for at in self._kept), fault)


@contextmanager
def open_table(
    source: TableSource,
    name: str | None = None,
    *,
    sheet: str | None = None,
    header_only_with: Sequence[str] = (),
) -> Iterator[Table]:
    """Open CSV, TSV, xlsx, Parquet, JSON or JSON Lines. The content tells which; `name` is for messages.

    A list may have no header. With `header_only_with`, only a row with one of those folded names is one.
    """
    with ExitStack() as stack:
        file, name = stack.enter_context(open_binary(source, name))
        file.seek(0)
        head = file.read(5)
        if head.startswith(workbook.SIGNATURE):
            rows = workbook.read_workbook(file, name, sheet)
        elif sheet is not None:
            raise DataError(f"--sheet is for an xlsx workbook, which {name} is not.")
        elif head.startswith(b"PAR1") and not head[4:].isalnum():
            rows = read_parquet(file, name)
        elif head.startswith(b"\xd0\xcf\x11\xe0"):
            raise DataError(f"{name} is an old or password-protected workbook. Save it as plain xlsx or CSV.")
        else:
            rows = _read_text(stack.enter_context(open_text(file, name)), name)
        yield Table(name, stack.enter_context(closing(rows)), header_only_with)


def sheets_of(source: TableSource) -> list[str]:
    """The sheets that hold anything, the most like a table first. Only a workbook has any."""
    with open_binary(source) as (file, name):
        return workbook.sheet_titles(file, name) if file.read(4) == workbook.SIGNATURE else []


def _read_text(text: IO[str], name: str) -> Generator[Row, None, None]:
    start = text.read(1024).lstrip()
    text.seek(0)
    if _MARKUP.match(start):
        raise DataError(
            f"{name} is XML or HTML, which is not read. Export a table with a row for each image, as CSV."
        )
    is_json = _JSON.match(start) or name.lower().endswith((".json", ".jsonl", ".ndjson"))
    return read_json(text, name) if is_json else read_delimited(text, name)
