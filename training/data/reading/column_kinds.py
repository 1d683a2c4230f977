"""Which columns of a table are concepts, and of which kind."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import filterfalse

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.images.formats import is_image_name
from gcbm_serve.records.concepts import SEPARATOR, ConceptSchema
from gcbm_serve.tables.cells import (
    Names,
    fold,
    is_unknown,
    is_unlabelled,
    parse_number,
    parse_probability,
    tidy,
)
from gcbm_serve.tables.several_values import means_none, values_of
from training.data.reading.declared_columns import declared_group
from training.data.reading.sheet import Column
from training.data.records.findings import some
from training.data.records.listing import Request

_MOST_CATEGORIES = 50
_MOST_GRADES = _HIGHEST_GRADE = 10
_MOST_WORDS = 6
_LEAST_PROBABILITY = 0.1
"""A column of fractions that never reaches this is a measurement."""
# Other cells in a yes/no column are slips up to these shares. Past them, they are more categories.
_SLIP_SHARE = 0.05
_ONE_OFF_SLIP_SHARE = 0.34

_IDENTIFIER = re.compile(
    r"(.* )?(id|uuid|index|idx|filename|path|url)|unnamed.*|column \d+|index level \d+"
    r"|(patient|subject|study|case|batch|slide|sample|image|file) ?(id|name|no|number)?"
    r"|(donor|individual|participant|specimen|video) ?(id|name|no|number|code)?|mrn"
    r"|name|fold|reviewer|annotator|(reviewed|labell?ed) by"
)
_FREE_TEXT = re.compile(r"(.* )?(notes?|comments?|remarks?|description|caption)")
_MEASURE = re.compile(
    r"(.* )?(size|spacing|area|width|height|length|ratio|time|weight|mm|cm|x|y|[xy] ?m(in|ax))"
)
_VAGUE = ("unknown", "unsure", "uncertain", "not sure", "nan", "null", "na", "tbd")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{2,4}\b")


def infer_schema(columns: Sequence[Column], request: Request) -> tuple[ConceptSchema, list[Column]]:
    """The concepts that `columns` hold, and the columns that hold any."""
    concepts: dict[Column, list[str]] = {}
    exclusive: list[str] = []
    left_out: dict[str, list[Column]] = {}
    declared = {column: group for column in columns if (group := declared_group(column, request))}
    for column in columns:
        match ([*declared[column].concepts], True) if column in declared else _kind_of(column, request):
            case str(reason):
                left_out.setdefault(reason, []).append(column)
            case names, is_exclusive:
                concepts[column] = names
                exclusive += [tidy(column.name)] if is_exclusive else []
    for reason, unfit in left_out.items():
        if request.settings.concept_columns:
            request.warn(f"Can't be concepts, and left out as {reason}: {some(unfit, 50)}.")
        else:
            request.note(f"Left out as {reason}: {some(unfit, 50)}")
    names, kept = [name for own in concepts.values() for name in own], list(concepts)
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise DataError(f"Two columns give the concept {quoted(repeated[0])}. Leave one out.")
    _say_how_minus_one_was_read([column for column in kept if tidy(column.name) not in exclusive], request)
    headings = (column.name.partition(SEPARATOR)[0] for column in kept)
    request.findings.settled["concept_columns"] = list(dict.fromkeys(headings))
    return ConceptSchema.from_names(names, exclusive).with_kinds(declared.values()), kept


def _kind_of(column: Column, request: Request) -> tuple[list[str], bool] | str:
    """The concepts of `column` and whether they exclude each other, or else what it holds in their place."""
    name, values, several = tidy(column.name), column, False
    declared = column.counts() and Names(request.settings.category_columns).find(name)
    if not declared:
        if _holds_probabilities(column):
            return _why_no_probability(column, request) or ([name], False)
        values, several = _single_values(column)
        if reason := _why_no_group(values, request):
            return reason
    if not (categories := _categories(values, request)):
        return "empty"
    if several:
        request.note(f"Read {column} as values that may hold together")
    if not declared:
        _doubt_values(values, request)
    return [name + SEPARATOR + value for value in categories], not several


def _single_values(column: Column) -> tuple[Column, bool]:
    """A column with a cell for each value that `column` gives, and whether a row may have several or none."""
    values = values_of(column.counts())
    if values is None:
        return column, False
    single = Column(column.name, (value for cell in column for value in values.get(cell, ())))
    if all(len(own) == 1 for own in values.values()):
        return single, False
    return single.mapped(lambda value: "" if means_none(value) or is_unknown(value) else value), True


def _why_no_group(values: Column, request: Request) -> str | None:
    if request.settings.concept_columns and 1 < len(values.counts()) <= _MOST_CATEGORIES:
        return None
    is_size = min(_as_numbers(values.counts()), default=0) > _HIGHEST_GRADE  # Or a year, or a magnification.
    reason = why_no_category(values, must_repeat=request.settings.class_concepts is None)
    return reason or ("measurements" if is_size else None)


def _why_no_probability(column: Column, request: Request) -> str | None:
    """Numbers from 0 to 1 may as well be a size in centimetres."""
    numbers = _as_numbers(column.counts())
    if SEPARATOR in column.name or request.settings.concept_columns or all(map(float.is_integer, numbers)):
        return None
    if max(numbers) < _LEAST_PROBABILITY:
        return "measurements"
    one_sided = max(numbers) < 0.5 or min(numbers) > 0.5
    if request.settings.class_concepts is None and (one_sided or _MEASURE.fullmatch(column.folded)):
        request.doubt(
            f"Took {column}, from {min(numbers):g} to {max(numbers):g}, for a probability. "
            "If it is a measurement, name it in --ignore-columns. "
            "If not, list the concepts with --concept-columns."
        )
    return None


def _doubt_values(values: Column, request: Request) -> None:
    numbers, vague = _as_numbers(values.distinct), [cell for cell in values.distinct if fold(cell) in _VAGUE]
    if numbers == {-1, 0, 1}:
        request.doubt(
            f"Read 1, 0 and -1 in {values} as three values of a group. "
            "If -1 means unsure, add --unknown=-1. If not, name the column in --category-columns."
        )
    elif vague and not numbers:
        request.doubt(
            f"Took {quoted(vague[0])} for a value of {values}. "
            "If it means not labelled, name it in --unknown. If not, name the column in --category-columns."
        )


def _say_how_minus_one_was_read(columns: Sequence[Column], request: Request) -> None:
    """CelebA writes absent as -1. CheXpert writes unsure so, and leaves a blank for absent."""
    signed = [column for column in columns if is_signed(column.counts())]
    message = f"Read -1 as absent in {some(signed)}. If it means unsure, add --unknown=-1"
    if any((column.codes == 0).any() for column in signed) and not request.settings.concept_columns:
        request.doubt(f"{message}. If not, list the concepts with --concept-columns.")
    elif signed:
        request.note(message)


def is_signed(counts: Counter[str]) -> bool:
    """Whether a column is written as 1 and -1, as CelebA is."""
    return len(counts) <= 4 and {parse_number(cell) for cell in counts} in ({-1, 1}, {-1})


def _holds_probabilities(column: Column) -> bool:
    counts = column.counts()
    if SEPARATOR in column.name and counts:
        return True
    if _IDENTIFIER.fullmatch(column.folded) and _as_numbers(counts):
        return False
    parsed = {cell: parse_probability(cell) for cell in counts if not is_unknown(cell)}
    outcomes = set(parsed.values()) - {None}
    strays = [counts[cell] for cell, value in parsed.items() if value is None]
    if not strays or is_signed(counts):
        return bool(parsed)
    share = _SLIP_SHARE if max(strays) > 1 else _ONE_OFF_SLIP_SHARE
    return len(outcomes) > 1 and sum(strays) <= share * counts.total()


def is_bookkeeping(name: str) -> bool:
    """Whether a column's name shows that it holds identifiers or notes."""
    return bool(_IDENTIFIER.fullmatch(fold(name)) or _FREE_TEXT.fullmatch(fold(name)))


def why_no_category(column: Column, must_repeat: bool = True) -> str | None:
    """What a column is, if it is not a choice among a few values."""
    name, counts = column.folded, column.counts()
    if all(map(is_unknown, counts)):
        return "empty"
    if _IDENTIFIER.fullmatch(name) or all(map(is_image_name, counts)):
        return "identifiers"
    if all(map(_DATE.match, counts)):
        return "dates"
    prose = sum(len(cell.split()) > _MOST_WORDS or cell.startswith(("{", "[")) for cell in counts)
    if _FREE_TEXT.fullmatch(name) or 2 * prose > len(counts):
        return "free text"
    numbers = _as_numbers(counts)
    different = len(numbers or set(map(fold, counts)))
    if different == 1:
        return "always the same"
    repeats = different <= max(3, counts.total() // 2)
    if numbers:
        are_grades = repeats and different <= _MOST_GRADES and all(map(float.is_integer, numbers))
        return None if are_grades else "numbers outside 0..1"
    is_choice = (repeats or not must_repeat) and different <= _MOST_CATEGORIES
    return None if is_choice else "identifiers or free text"


def _as_numbers(cells: Iterable[str]) -> set[float]:
    """The numbers in `cells`, or none at all if any cell is a word. NA is passed over."""
    numbers = set()
    for cell in cells:
        if (number := parse_number(cell)) is not None:
            numbers.add(number)
        elif not is_unknown(cell):
            return set()
    return numbers


def _categories(column: Column, request: Request) -> list[str]:
    """A category column's values in order. 2.0 is the grade 2, while 007 is a name."""
    grades = _as_numbers(column.distinct)
    if grades and not any(re.match(r"0\d", cell) for cell in column.distinct):
        return [f"{grade:.15g}" for grade in sorted(grades)]
    return sorted(filterfalse(is_unlabelled, set(column.spellings(request.findings).values())), key=fold)
