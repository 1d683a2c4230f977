"""Which row of a sheet names the columns, when a title or export details may stand above it."""

from collections.abc import Sequence
from statistics import median

from gcbm_serve.tables import roles
from gcbm_serve.tables.cells import fold, is_image_name, parse_probability
from gcbm_serve.tables.row import Row

_LONGEST_PREAMBLE = 30


def find_header(rows: Sequence[Row]) -> int | None:
    """The header's position among a sheet's first non-empty `rows`, or None if the data starts at once.

    Of the rows above the data, it is the wide one with the most familiar names.
    """
    if any(map(is_image_name, rows[0].cells)):
        return None
    usual_width = median(map(_width, rows))
    above = list(rows[:1])
    for row in rows[1:_LONGEST_PREAMBLE]:
        if _is_data(row, usual_width):
            break
        above.append(row)
    widest = max(map(_width, above))

    def likeness(position: int) -> tuple[bool, int, int]:
        row = above[position]
        return 2 * _width(row) > widest, familiar_names(row), _width(row)

    return max(range(len(above)), key=likeness)


def familiar_names(row: Row) -> int:
    return sum(fold(cell) in roles.ALL for cell in row.cells)


def _width(row: Row) -> int:
    """The filled cells. The first always counts, since a matrix's header leaves it blank."""
    return 1 + sum(map(bool, row.cells[1:]))


def _is_data(row: Row, usual_width: float) -> bool:
    values = sum(parse_probability(cell) is not None for cell in row.cells if cell)
    mostly_values = _width(row) >= usual_width and 2 * values >= _width(row) and not familiar_names(row)
    return mostly_values or any(map(is_image_name, row.cells))
