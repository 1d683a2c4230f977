"""Excel workbooks."""

import re
import warnings
from collections.abc import Generator
from contextlib import closing
from typing import IO, Any

from gcbm_serve.errors import DataError, first_line
from gcbm_serve.images.formats import is_image_name
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables.cells import Row, cell_text, clean_cell

_ZERO_PADDED = re.compile("0{2,}")


def read_workbook(file: IO[bytes], name: str) -> Generator[Row, None, None]:
    """The visible sheet that looks most like a table. A formula gives the value that was last saved."""
    import openpyxl

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles, which aren't read.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with closing(book):
            sheets: list[Any] = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # Some writers state a wrong size, which would cut rows off.
            promise = {sheet: _promise(sheet) for sheet in sheets}
            best = max(sheets, key=promise.__getitem__)
            if sum(map(any, promise.values())) > 1:
                notice(f"{name} has several sheets. Only {best.title!r} is read.")
            for number, cells in enumerate(best.iter_rows(), start=1):
                yield Row(number, tuple(map(_shown, cells)))
    except Exception as error:  # A damaged archive surfaces as an error of zip, zlib, XML or look-up.
        raise DataError(f"Can't read {name} as an xlsx workbook: {first_line(error)}.") from error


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


def _shown(cell: Any) -> str:
    """A cell as its author sees it: 7 in the format 000 is 007."""
    if type(cell.value) is int and _ZERO_PADDED.fullmatch(cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return clean_cell(cell_text(cell.value))
