"""Cells that hold several values: `bruise&scab`, `bruise; scab`, or a list as a labelling tool writes it."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress

from gcbm_serve.tables.cells import fold, parse_number, parse_probability

_SEPARATORS = "&;|,+"
_IN_NAMES_TOO = ",+"
_HEADING = re.compile(r".+(?: - |: )")


def listed_values(cell: str) -> list[str] | None:
    """The values of `["a", "b"]`, or of Label Studio's `{"choices": ["a", "b"]}`. None for other cells."""
    if cell.startswith(("[", "{")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            match ast.literal_eval(cell):
                case [*values] | {"choices": [*values]} if all(isinstance(v, str | int) for v in values):
                    return [str(value).strip() for value in values]
    return None


def means_none(value: str) -> bool:
    """Whether `value`, among those of a group that may hold together, says that none does."""
    return fold(value) in ("none", "nil", "nothing") or (
        parse_number(value) is None and parse_probability(value) == 0
    )


def known_values(cell: str, find: Callable[[str], str | None]) -> list[str] | None:
    """The values in `cell` as `find` spells them, if it knows them all."""
    listed = listed_values(cell)
    for parts in [_split(cell, sign, find) for sign in _SEPARATORS] if listed is None else [listed]:
        found = [find(part) for part in parts if find(part) or not means_none(part)]
        if parts == listed or (parts and all(found)):
            return [value for value in found if value] if all(found) else None
    return None


def values_of(cells: Collection[str]) -> dict[str, list[str]] | None:
    """The values in each of a column's distinct `cells`, or None if every cell is one value.

    A sign separates values only if a part recurs without the rest, since `R&D` is one name.
    """
    lists = {cell: values for cell in cells if (values := listed_values(cell)) is not None}
    plain = [cell for cell in cells if cell not in lists]
    alone, words = set(map(fold, plain)), [cell for cell in plain if parse_number(cell) is None]
    for sign in _SEPARATORS:
        split = (_split(cell, sign, lambda part: fold(part) in alone) for cell in words)
        counts = Counter(fold(part) for parts in split if len(parts) > 1 for part in parts)
        if any(part in alone or (times > 1 and sign not in _IN_NAMES_TOO) for part, times in counts.items()):
            seen = alone | set(counts)
            return lists | {cell: _split(cell, sign, lambda part: fold(part) in seen) for cell in plain}  # noqa: B023
    return lists | {cell: [cell] for cell in plain} if lists else None


def _split(cell: str, sign: str, is_known: Callable[[str], object]) -> list[str]:
    """In `rough - angular&indistinct`, the heading holds for both, if `rough - indistinct` is a value."""
    parts = [part.strip() for part in cell.split(sign) if part.strip()]
    if parts and (heading := _HEADING.match(parts[0])):
        parts[1:] = [heading[0] + part if is_known(heading[0] + part) else part for part in parts[1:]]
    return parts
