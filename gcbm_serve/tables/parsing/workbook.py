"""Excel workbooks."""

import re
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import chain, repeat
from typing import IO, Any

from gcbm_serve.errors import DataError, first_line, quoted
from gcbm_serve.images.formats import is_image_name
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables.cells import Names, Row, cell_text, clean_cell

SIGNATURE = b"PK\x03\x04"

_ZERO_PADDED = re.compile("0{2,}")
_MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def read_workbook(file: IO[bytes], name: str, title: str | None = None) -> Generator[Row, None, None]:
    """The sheet `title`, or the one that looks most like a table. A formula gives its last saved value."""
    with _sheets(file, name) as sheets:
        if title is None:
            title, *others = _filled(sheets) or [next(iter(sheets))]
            if others:
                notice(f"{name} has several sheets. Only {title!r} is read, not {quoted(others)[1:-1]}.")
        yield from _rows(sheets[Names(sheets).require(title, f"{name} has no sheet")])


def sheet_titles(file: IO[bytes], name: str) -> list[str]:
    """The visible sheets that hold anything, the most like a table first."""
    with _sheets(file, name) as sheets:
        return _filled(sheets)


@contextmanager
def _sheets(file: IO[bytes], name: str) -> Iterator[dict[str, Any]]:
    import openpyxl

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles, which aren't read.
            book: Any = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with closing(book):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some writers state a wrong size, which would cut rows off.
            yield {sheet.title: sheet for sheet in book.worksheets}
    except DataError:
        raise
    except Exception as error:  # A damaged archive surfaces as an error of zip, zlib, XML or look-up.
        if "[Content_Types].xml" in str(error):
            raise DataError(
                f"{name} is a zip archive, and no xlsx workbook. Unpack it, or save it as CSV."
            ) from error
        raise DataError(f"Can't read {name} as an xlsx workbook: {first_line(error)}.") from error


def _filled(sheets: dict[str, Any]) -> list[str]:
    promise = {title: _promise(sheet) for title, sheet in sheets.items() if sheet.sheet_state == "visible"}
    return sorted((title for title in promise if any(promise[title])), key=promise.__getitem__, reverse=True)


def _promise(sheet: Any) -> tuple[bool, bool, bool]:
    """Whether a sheet's top names images, is a grid and holds anything: a cover or a legend does less."""
    rows = [
        [cell_text(cell) for cell in row if cell is not None]
        for row in sheet.iter_rows(max_row=50, values_only=True)
    ]
    return (
        any(is_image_name(cell) for row in rows for cell in row),
        sum(len(row) > 1 for row in rows) > 1,
        any(rows),
    )


def _rows(sheet: Any) -> Iterator[Row]:
    """A merged cell holds for all that it covers, unless it is a row's only one, as a title is."""
    merges = _merges(sheet)
    running: list[tuple[int, int, int, str]] = []
    for number, stored in enumerate(sheet.iter_rows(), start=1):
        cells = list(map(_shown, stored))
        is_alone = sum(map(bool, cells)) <= 1
        for left, right, bottom in merges.get(number, ()):
            if text := "".join(cells[left - 1 : left]):
                running.append((left, left if is_alone else right, bottom, text))
        running = [merge for merge in running if merge[2] >= number]
        for left, right, _, text in running:
            cells += repeat("", right - len(cells))
            cells[left - 1 : right] = repeat(text, right - left + 1)
        yield Row(number, tuple(cells))


def _merges(sheet: Any) -> dict[int, set[tuple[int, int, int]]]:
    """By its top row, each merged cell's left, right and bottom.

    They are listed after the rows, and openpyxl gives them only if it holds every cell in memory.
    """
    from openpyxl.worksheet.cell_range import CellRange

    merges: dict[int, set[tuple[int, int, int]]] = {}
    with sheet._get_source() as source:
        rest = b""
        for block in chain(iter(lambda: source.read(1 << 20), b""), [b"<"]):
            tags, _, rest = (rest + block).rpartition(b"<")
            for cells in _MERGE.findall(tags):
                left, top, right, bottom = CellRange(cells.decode()).bounds
                merges.setdefault(top, set()).add((left, right, bottom))
    return merges


def _shown(cell: Any) -> str:
    """A cell as its author sees it: 7 in the format 000 is 007."""
    if type(cell.value) is int and _ZERO_PADDED.fullmatch(cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return clean_cell(cell_text(cell.value))
