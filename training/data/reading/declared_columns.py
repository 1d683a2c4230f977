"""The columns of `--ordered-columns` and `--fact-columns`. Each is a group of which one value holds."""

import re
from collections.abc import Iterable, Sequence
from itertools import filterfalse, pairwise

import numpy as np

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.records.concepts import SEPARATOR, Group
from gcbm_serve.tables.cells import Names, fold, is_unknown, parse_number, parse_probability, tidy
from training.data.reading.sheet import Column
from training.data.records.findings import some_quoted
from training.data.records.listing import Request
from training.settings.data import declared

_MOST_GRADES, _RANGES, _MOST_VALUES = 10, 5, 50
_SCALES = (
    ("none", "absent", "minimal", "slight", "mild", "moderate", "marked", "severe"),
    ("very low", "low", "medium", "intermediate", "high", "very high"),
    ("tiny", "small", "medium", "big", "large", "huge"),
)


def declared_group(column: Column, request: Request) -> Group | None:
    """None unless one of the two flags names the column."""
    grades, facts = map(declared, (request.settings.ordered_columns, request.settings.fact_columns))
    as_grade, as_fact = (Names(names).find(column.name) for names in (grades, facts))
    if not (as_grade or as_fact):
        return None
    name, given = tidy(column.name), grades.get(as_grade or "") or facts.get(as_fact or "") or []
    cells = [*filterfalse(is_unknown, column.counts())]
    numbers, cuts = [number for cell in cells if (number := parse_number(cell)) is not None], []
    is_numeric = 2 * len(numbers) > len(cells) and (len(numbers) == len(cells) or len(cells) > _MOST_GRADES)
    if as_fact and not given and {parse_probability(cell) for cell in cells} == {0, 1}:
        values = ["no", "yes"]
    elif is_numeric and (
        given or len(set(numbers)) > _MOST_GRADES or not all(map(float.is_integer, numbers))
    ):
        cuts = _given_cuts(column, given) if given else _even_cuts(column)
        values = _ranges(cuts) if cuts else []
    elif is_numeric:
        values = [f"{number:.15g}" for number in sorted(set(numbers))]
    else:
        spelled = {value for cell, value in column.spellings(request.findings).items() if cell in cells}
        values = in_order(spelled, column.name, given) if as_grade else sorted(spelled, key=fold)
    if not 1 < len(values) <= _MOST_VALUES:
        raise DataError(f"{column} has {len(values):,} values. A grade or a fact takes 2 to {_MOST_VALUES}.")
    concepts = tuple(name + SEPARATOR + value for value in values)
    kind = {"ordered": bool(as_grade or cuts), "fact": bool(as_fact), "cuts": cuts}
    return Group.model_validate({"name": name, "concepts": concepts, "exclusive": True} | kind)


def in_order(values: Iterable[str], column: str, given: Sequence[str]) -> list[str]:
    """Grades from the lowest up: as `given`, as a usual scale has them, or by their numbers."""
    values = sorted(values)
    for scale in [given] if given else _SCALES:
        places = {fold(word): at for at, word in enumerate(scale)}
        if not (others := [value for value in values if fold(value) not in places]):
            return sorted(values, key=lambda value: places[fold(value)])
    if given:
        raise DataError(f"The order that is given for {quoted(column)} lacks {some_quoted(others)}.")
    if all(parse_number(value) is not None for value in values):
        return sorted(values, key=lambda value: parse_number(value) or 0)
    if all(re.search(r"\d", value) for value in values) and len({*map(_before_number, values)}) == 1:
        return sorted(values, key=lambda value: re.sub(r"\d+", lambda run: run[0].zfill(12), fold(value)))
    example = quoted(f"{column}={','.join(values)}", 200)
    raise DataError(
        f"Nothing tells the order of {quoted(column)}. Give it from the lowest up, like {example}."
    )


def _before_number(value: str) -> str:
    return re.split(r"\d", fold(value))[0]


def _even_cuts(column: Column) -> list[float]:
    """Round numbers, between which about as many rows lie."""
    numbers = np.array([number for cell in column if (number := parse_number(cell)) is not None])
    cuts = np.quantile(numbers, np.arange(1, _RANGES) / _RANGES, method="higher")
    digits = 1 - int(np.floor(np.log10(np.ptp(cuts) or np.ptp(numbers) or 1)))
    rounded = sorted({round(float(cut), digits) for cut in cuts})
    return [cut for cut in rounded if cut > numbers.min()] or np.unique(numbers)[1:2].tolist()


def _given_cuts(column: Column, given: Sequence[str]) -> list[float]:
    cuts = [number for text in given if (number := parse_number(text)) is not None]
    if len(cuts) < len(given) or cuts != sorted(set(cuts)):
        raise DataError(f"{column} holds numbers, so it takes the rising numbers at which to cut them.")
    return cuts


def _ranges(cuts: Sequence[float]) -> list[str]:
    edges = [f"{cut:.15g}" for cut in cuts]
    return [
        f"under {edges[0]}",
        *(f"{low} to {high}" for low, high in pairwise(edges)),
        f"{edges[-1]} and over",
    ]
