"""From a sheet's columns to concepts: which columns are concepts, and of which kind."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gcbm_serve.concepts import SEPARATOR, ConceptSchema
from gcbm_serve.errors import DataError, quoted
from gcbm_serve.tables.cells import Names, fold, is_image_name, parse_number, parse_probability
from gcbm_serve.tables.concept_columns import ConceptColumns
from training.data.findings import some
from training.data.listing import ConceptLabels, Request
from training.data.sheet import Column, Sheet

_MOST_CATEGORIES = 50
_MOST_GRADES = 10
_MOST_WORDS = 6
_STRAY_SHARE = 0.05
"""Other cells in a yes/no column are slips up to this share. Past it, they are more categories."""

_IDENTIFIER = re.compile(
    r"(.* )?(id|uuid|index|idx|filename|path|url)|unnamed.*|column \d+|index level \d+"
    r"|(patient|subject|study|case|batch|slide|sample|image|file) ?(id|name|no|number)?"
    r"|name|fold|reviewer|annotator|(reviewed|labell?ed) by"
)
_FREE_TEXT = re.compile(r"(.* )?(notes?|comments?|remarks?|description|caption)")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{2,4}\b")


def read_concept_labels(sheet: Sheet, columns: Sequence[Column], request: Request) -> ConceptLabels:
    """The labels in `columns`, for the request's schema or for the one that they imply."""
    schema = request.schema or _infer_schema(columns, request)
    labels = ConceptLabels.unknown(schema, len(sheet.places))
    known = ConceptColumns(schema)
    unused = []
    for column in columns:
        name = known.find(column.name)
        if name is None:
            unused.append(quoted(column.name))
            continue
        members = (name,) if name in schema.index else schema.group_by_name[name].concepts
        exclusive = name not in schema.index and schema.group_by_name[name].exclusive
        meanings = np.full((len(column.distinct), len(members)), np.nan, np.float32)
        causes = {}
        signed = name in schema.index and _is_signed(column.counts())
        for code, cell in enumerate(column.distinct):
            try:
                value = known.parse(name, "0" if signed and parse_number(cell) == -1 else cell)
            except DataError as error:
                causes[cell] = str(error)
                continue
            if isinstance(value, str):
                meanings[code] = 0 if exclusive else np.nan
                meanings[code, members.index(name + SEPARATOR + value)] = 1
            elif value is not None:
                meanings[code] = value
        sheet.reject(column, causes)
        positions = [schema.index[member] for member in members]
        given = meanings[column.codes]
        labels.values[:, positions] = np.where(np.isnan(given), labels.values[:, positions], given)
    for positions in schema.exclusive_positions:
        # One value that is surely present settles the rest of its group.
        group = labels.values[:, positions]
        settled = (group == 1).any(axis=1, keepdims=True)
        labels.values[:, positions] = np.where(settled, np.nan_to_num(group), group)
        for row in np.flatnonzero(np.nansum(group, axis=1) > 1.01):
            name = schema.questions[schema.question_of[positions[0]]].name
            sheet.findings.reject(sheet.places[row], f"{quoted(name)} has several values, but takes one.")
    if unused and request.schema:
        request.findings.notes.append(f"Left out, as the model has no such concept: {some(unused)}")
    return labels


def _infer_schema(columns: Sequence[Column], request: Request) -> ConceptSchema:
    declared = Names(request.settings.category_columns)
    concepts: list[str] = []
    exclusive: list[str] = []
    left_out: dict[str, list[str]] = {}
    for column in columns:
        name, counts = unicodedata.normalize("NFC", column.name), column.counts()
        forced = bool(counts) and declared.find(name) is not None
        if not forced and _holds_probabilities(name, counts):
            concepts.append(name)
        elif not forced and (reason := why_no_category(column)):
            left_out.setdefault(reason, []).append(quoted(name))
        else:
            exclusive.append(name)
            concepts += [name + SEPARATOR + value for value in _categories(column, request)]
    request.findings.notes += [f"Left out as {reason}: {some(names)}" for reason, names in left_out.items()]
    if repeated := [name for name, times in Counter(concepts).items() if times > 1]:
        raise DataError(f"Two columns give the concept {quoted(repeated[0])}. Leave one out.")
    return ConceptSchema.from_names(concepts, exclusive)


def _is_signed(counts: Counter[str]) -> bool:
    """Whether a column is written as 1 and -1, as CelebA is."""
    return len(counts) <= 4 and {parse_number(cell) for cell in counts} in ({-1, 1}, {-1})


def _holds_probabilities(name: str, counts: Counter[str]) -> bool:
    if SEPARATOR in name and counts:
        return True
    parsed = {cell: parse_probability(cell) for cell in counts}
    outcomes = {value for value in parsed.values() if value is not None and not math.isnan(value)}
    strays = sum(counts[cell] for cell, value in parsed.items() if value is None)
    if _IDENTIFIER.fullmatch(fold(name)) and not fold(name).startswith(("has ", "is ")):
        return False
    if not strays or _is_signed(counts):
        return bool(outcomes) or bool(strays)
    return len(outcomes) > 1 and strays <= max(1, _STRAY_SHARE * counts.total())


def why_no_category(column: Column) -> str | None:
    """What a column is, if it is not a choice among a few values."""
    name, counts = fold(column.name), column.counts()
    if not counts:
        return "empty"
    if _IDENTIFIER.fullmatch(name) or all(map(is_image_name, counts)):
        return "identifiers"
    if all(map(_DATE.match, counts)):
        return "dates"
    prose = sum(len(cell.split()) > _MOST_WORDS or cell.startswith(("{", "[")) for cell in counts)
    if _FREE_TEXT.fullmatch(name) or 2 * prose > len(counts):
        return "free text"
    numbers = {parse_number(cell) for cell in counts if not _is_unknown(cell)}
    if numbers and None not in numbers:
        grades = len(numbers) <= _MOST_GRADES and all(
            number is not None and number % 1 == 0 for number in numbers
        )
        different, reason = len(numbers), "numbers outside 0..1"
    else:
        grades, different, reason = True, len(set(map(fold, counts))), "identifiers or free text"
    if different == 1:
        return "always the same"
    repeats = different <= max(3, counts.total() // 2) and different < len(column.codes)
    return None if grades and repeats and different <= _MOST_CATEGORIES else reason


def _is_unknown(cell: str) -> bool:
    probability = parse_probability(cell)
    return probability is not None and math.isnan(probability)


def _categories(column: Column, request: Request) -> list[str]:
    """A category column's values in order. Among grades, 2.0 is 2 and NA is unknown."""
    grades = {parse_number(cell) for cell in column.counts() if not _is_unknown(cell)}
    if grades and None not in grades and not any(re.match(r"0\d", cell) for cell in column.distinct):
        return [f"{grade:g}" for grade in sorted(grade for grade in grades if grade is not None)]
    return sorted(set(column.spellings(request.findings).values()) - {""}, key=fold)
