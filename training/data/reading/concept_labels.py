"""From a sheet's columns to concepts: which columns are concepts, and of which kind."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.images.formats import is_image_name
from gcbm_serve.model.concepts import SEPARATOR, ConceptSchema
from gcbm_serve.tables.cells import Names, fold, is_unknown, parse_number, parse_probability
from gcbm_serve.tables.override_table import ConceptColumns
from training.data.findings import some
from training.data.listing import ConceptLabels, Request
from training.data.reading.sheet import Column, Sheet

_MOST_CATEGORIES = 50
_MOST_GRADES = 10
_MOST_WORDS = 6
ROUNDED_ONE = 1.02
# Other cells in a yes/no column are slips up to these shares. Past them, they are more categories.
_SLIP_SHARE = 0.05
_ONE_OFF_SLIP_SHARE = 0.34

_IDENTIFIER = re.compile(
    r"(.* )?(id|uuid|index|idx|filename|path|url)|unnamed.*|column \d+|index level \d+"
    r"|(patient|subject|study|case|batch|slide|sample|image|file) ?(id|name|no|number)?"
    r"|name|fold|reviewer|annotator|(reviewed|labell?ed) by"
)
_FREE_TEXT = re.compile(r"(.* )?(notes?|comments?|remarks?|description|caption)")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{2,4}\b")


def read_concept_labels(sheet: Sheet, columns: Sequence[Column], request: Request) -> ConceptLabels:
    """The labels in `columns`, for the request's schema or for the one that they imply."""
    schema = request.schema
    if schema is None:
        schema, columns = _infer_schema(columns, request)
    labels = ConceptLabels.unknown(schema, len(sheet.places))
    known = ConceptColumns(schema)
    unused = []
    for column in columns:
        name = known.find(column.name)
        if name is None:
            unused.append(quoted(column.name))
            continue
        members = (name,) if name in schema.index else schema.group_by_name[name].concepts
        meanings, causes = _parse_cells(column, name, members, known)
        sheet.reject(column, causes)
        if causes and request.schema is None and SEPARATOR not in name:
            request.findings.notes.append(
                f"Took {quoted(name)} for yes/no or probabilities. "
                "If it is not, name it in --category-columns or --ignore-columns."
            )
        positions, given = [schema.index[member] for member in members], meanings[column.codes]
        labels.values[:, positions] = np.where(np.isnan(given), labels.values[:, positions], given)
    _settle_exclusive_groups(labels, sheet)
    if unused:
        request.findings.notes.append(f"Left out, as the model has no such concept: {some(unused)}")
    return labels


def _parse_cells(
    column: Column, name: str, members: Sequence[str], known: ConceptColumns
) -> tuple[NDArray[np.float32], dict[str, str]]:
    """What each distinct cell says of `members`, and for those that make no sense, why."""
    meanings = np.full((len(column.distinct), len(members)), np.nan, np.float32)
    causes = {}
    signed = name in members and _is_signed(column.counts())
    for code, cell in enumerate(column.distinct):
        try:
            value = known.parse(name, "0" if signed and parse_number(cell) == -1 else cell)
        except DataError as error:
            causes[cell] = str(error)
            continue
        if isinstance(value, str):
            meanings[code, members.index(name + SEPARATOR + value)] = 1
        elif value is not None:
            meanings[code] = value
    return meanings, causes


def _settle_exclusive_groups(labels: ConceptLabels, sheet: Sheet) -> None:
    """Where one value of an exclusive group is surely present, the others are absent."""
    for group in labels.schema.groups:
        if group.exclusive:
            positions = labels.schema.positions(group)
            values = labels.values[:, positions]
            settled = (values == 1).any(axis=1, keepdims=True)
            labels.values[:, positions] = np.where(settled, np.nan_to_num(values), values)
            for row in np.flatnonzero(np.nansum(values, axis=1) > ROUNDED_ONE):
                sheet.findings.reject(
                    sheet.places[row], f"{quoted(group.name)} has several values, but takes one."
                )


def _infer_schema(columns: Sequence[Column], request: Request) -> tuple[ConceptSchema, list[Column]]:
    """The concepts that `columns` hold, and the columns that hold any."""
    declared = Names(request.settings.category_columns)
    per_class = request.settings.class_concepts is not None
    concepts: list[str] = []
    exclusive: list[str] = []
    kept: list[Column] = []
    left_out: dict[str, list[str]] = {}
    for column in columns:
        name, counts = unicodedata.normalize("NFC", column.name), column.counts()
        forced = bool(counts) and declared.find(name) is not None
        if not forced and _holds_probabilities(name, counts):
            concepts.append(name)
        elif not forced and (reason := why_no_category(column, must_repeat=not per_class)):
            left_out.setdefault(reason, []).append(quoted(name))
            continue
        else:
            exclusive.append(name)
            concepts += [name + SEPARATOR + value for value in _categories(column, request)]
        kept.append(column)
    request.findings.notes += [
        f"Left out as {reason}: {some(names, 50)}" for reason, names in left_out.items()
    ]
    if repeated := [name for name, times in Counter(concepts).items() if times > 1]:
        raise DataError(f"Two columns give the concept {quoted(repeated[0])}. Leave one out.")
    return ConceptSchema.from_names(concepts, exclusive), kept


def _is_signed(counts: Counter[str]) -> bool:
    """Whether a column is written as 1 and -1, as CelebA is."""
    return len(counts) <= 4 and {parse_number(cell) for cell in counts} in ({-1, 1}, {-1})


def _holds_probabilities(name: str, counts: Counter[str]) -> bool:
    if SEPARATOR in name and counts:
        return True
    if _IDENTIFIER.fullmatch(fold(name)) and _as_numbers(counts):
        return False
    parsed = {cell: parse_probability(cell) for cell in counts if not is_unknown(cell)}
    outcomes = set(parsed.values()) - {None}
    strays = [counts[cell] for cell, value in parsed.items() if value is None]
    if not strays or _is_signed(counts):
        return bool(parsed)
    share = _SLIP_SHARE if max(strays) > 1 else _ONE_OFF_SLIP_SHARE
    return len(outcomes) > 1 and sum(strays) <= share * counts.total()


def is_bookkeeping(name: str) -> bool:
    """Whether a column's name shows that it holds identifiers or notes."""
    return bool(_IDENTIFIER.fullmatch(fold(name)) or _FREE_TEXT.fullmatch(fold(name)))


def why_no_category(column: Column, must_repeat: bool = True) -> str | None:
    """What a column is, if it is not a choice among a few values."""
    name, counts = fold(column.name), column.counts()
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
    return (
        None if (repeats or not must_repeat) and different <= _MOST_CATEGORIES else "identifiers or free text"
    )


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
    return sorted(set(column.spellings(request.findings).values()) - {""}, key=fold)
