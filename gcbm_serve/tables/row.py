"""One row of a table."""

from typing import NamedTuple


class Row(NamedTuple):
    number: int
    """Counted from 1 as a spreadsheet shows it, with the header and any empty rows."""
    cells: tuple[str, ...]
    """Text without padding. An empty cell is ""."""
    fault: str = ""
    """Why the cells can't be trusted, if they can't."""
