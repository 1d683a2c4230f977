"""Which row of a sheet names the columns, when a title or export details may stand above it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile, zip_longest
from statistics import median

from gcbm_serve.images.formats import is_image_name
from gcbm_serve.records.concepts import SEPARATOR
from gcbm_serve.tables import roles
from gcbm_serve.tables.cells import Row, fold, parse_number, parse_probability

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


def joined_header(rows: Sequence[Row], position: int) -> tuple[int, tuple[str, ...]]:
    """The last row of the header at `position`, and its names. It may take two: groups, then their values."""
    for top in (position, position - 1):
        if 0 <= top < len(rows) - 2 and rows[top].number and _is_two_rows(rows[top], rows[top + 1]):
            return top + 1, tuple(_joined_names(rows[top], rows[top + 1], rows[top + 2 :]))
    return position, rows[position].cells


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


def _is_two_rows(upper: Row, lower: Row) -> bool:
    """Whether a name in `upper` spans several in `lower`, which alone would be no header."""
    pairs = list(zip_longest(upper.cells, lower.cells, fillvalue=""))
    names = [below for above, below in pairs if below and below != above]
    if lower.number != upper.number + 1 or any(
        is_image_name(n) or parse_number(n) is not None for n in names
    ):
        return False
    spans = any(
        left[0] and left[1] and below and above in ("", left[0]) for left, (above, below) in pairwise(pairs)
    )
    needs_upper = any(fold(above) in roles.IMAGE and below in ("", above) for above, below in pairs)
    return spans and (needs_upper or (len(set(names)) < len(names) and _width(upper) > 2))


def _joined_names(upper: Row, lower: Row, data: Sequence[Row]) -> Iterator[str]:
    """Yes/no columns under one heading are a group. Others keep their own names, where those differ."""
    heading = ""
    for at, (above, below) in enumerate(zip_longest(upper.cells, lower.cells, fillvalue="")):
        heading = above or (heading if below else "")
        cells = (cell for row in data for cell in row.cells[at : at + 1])
        if not heading or below in ("", heading) or fold(below) in roles.ALL:
            yield below or heading
        elif all(parse_probability(cell) is not None for cell in cells):
            yield heading + SEPARATOR + below
        else:
            yield f"{heading} {below}" if lower.cells.count(below) > 1 else below
