"""Which row of a sheet names the columns, when a title or export details may stand above it."""

from collections.abc import Sequence
from itertools import takewhile
from statistics import median

from gcbm_serve.images.formats import is_image_name
from gcbm_serve.tables import roles
from gcbm_serve.tables.cells import Row, fold, parse_probability

LONGEST_PREAMBLE = 30


def find_header(rows: Sequence[Row], only_with: Sequence[str] = ()) -> int | None:
    """The header's position among a sheet's first non-empty `rows`, or None if the data starts at once.

    Of the rows above the data, it is the wide one with the most familiar names.
    """
    if rows[0].number == 0:
        return 0  # The format names its columns apart from the rows.
    if only_with:
        return _find_optional_header(rows, only_with)
    if any(map(is_image_name, rows[0].cells)):
        return None
    usual_width = median(map(_width, rows))
    above = [rows[0], *takewhile(lambda row: not _is_data(row, usual_width), rows[1:LONGEST_PREAMBLE])]
    widest = max(map(_width, above))

    def likeness(position: int) -> tuple[bool, int, int]:
        row = above[position]
        return 2 * _width(row) > widest, familiar_names(row.cells), _width(row)

    return max(range(len(above)), key=likeness)


def familiar_names(cells: Sequence[str]) -> int:
    return sum(fold(cell) in roles.ALL and parse_probability(cell) is None for cell in cells)


def _find_optional_header(rows: Sequence[Row], names: Sequence[str]) -> int | None:
    """The first row with one of `names`. All but the first could be words of the list, unless set off."""
    for position, row in enumerate(rows[:LONGEST_PREAMBLE]):
        previous = rows[position - 1]
        set_off = position == 0 or row.number > previous.number + 1 or _width(row) > _width(previous)
        if any(fold(cell) in (names if set_off else names[:1]) for cell in row.cells):
            return position
    return None


def _width(row: Row) -> int:
    """The filled cells. The first always counts, since a matrix's header leaves it blank."""
    return 1 + sum(map(bool, row.cells[1:]))


def _is_data(row: Row, usual_width: float) -> bool:
    values = sum(parse_probability(cell) is not None for cell in row.cells if cell)
    mostly_values = 2 * values >= _width(row) >= usual_width and not familiar_names(row.cells)
    return mostly_values or any(map(is_image_name, row.cells))
