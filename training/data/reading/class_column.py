"""Which column of a table is the class, and which others would give it away."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress, islice
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import DataError
from gcbm_serve.records.concepts import SEPARATOR
from gcbm_serve.tables import clean_path, roles
from gcbm_serve.tables.cells import Names, fold, is_unlabelled, parse_number, parse_probability
from gcbm_serve.tables.several_values import listed_values, values_of
from training.data.reading.column_kinds import why_no_category
from training.data.reading.sheet import Column, Sheet
from training.data.records.dataset import split_named
from training.data.records.findings import some
from training.data.records.listing import Request

Choice = tuple[Column, ...]
"""One column of classes, or a yes/no column for each class."""

_CLASS_WORD = re.compile(
    r"\b(class\w*|labels?|target|diagnos\w+|dx|category|species|outcome|pathology|histology|malignan\w+|truth)\b"
)
_VERDICT = re.compile(
    r"\b(\w+ ?rads|assessment|interpretation|impression|conclusion|verdict|decision|result|prediction"
    r"|predicted|grade|stage|risk|verification|biopsy|treatment|prognosis)\b"
)
_MOST_ROWS = 0.9
_MOSTLY = 0.8
"""As a column does that tells two classes apart in 95% of the rows."""
_NEARLY_ALL = 0.9
"""A true finding seldom explains so much. In WBCAtt, the type of granule explains 0.82."""
_PARTLY = 0.1
"""Enough for a column that is named as someone's verdict, and not as something that is seen."""
_LEAST_ROWS = 20
"""With fewer, a column may follow the class by chance."""


def find_class(columns: Sequence[Column], image: Column, sheet: Sheet, request: Request) -> Choice:
    """By its name, by agreeing with the images' folders, or as the only candidate. A guess leaves a doubt."""
    columns = _fitting_a_model(columns, request) or columns
    by_name = {column.folded: column for column in columns}
    if label := next((by_name[name] for name in roles.LABEL if name in by_name), None):
        rivals = roles.LABEL if label.folded in roles.PLAIN_LABEL else roles.ANY_LABEL
        _doubt_rivals(label, [by_name[name] for name in rivals if name in by_name], request)
        return (label,)
    likely = [c for name, c in by_name.items() if name in roles.LIKELY_LABEL and not _why_no_class(c)]
    if len(likely) == 1:
        _doubt_rivals(likely[0], [c for name, c in by_name.items() if _CLASS_WORD.search(name)], request)
        return (likely[0],)
    folders = [fold(PurePosixPath(clean_path(cell)).parent.name) for cell in islice(image, 1000)]
    as_folders = [c for c in columns if all(f and f == fold(x) for f, x in zip(folders, c, strict=False))]
    candidates: list[Choice] = [(column,) for column in likely or as_folders]
    if len(candidates) == 1:
        return candidates[0]
    # The Hub's metadata table may lie beside class folders, and leave the class to those.
    in_folders = Column("the folders", (PurePosixPath(clean_path(cell)).parent.name for cell in image))
    if not candidates and "metadata." in sheet.name and _are_classes(in_folders):
        return (in_folders,)
    candidates = candidates or _by_content(columns, request)
    if len(candidates) != 1:
        names = f": it could be {some(map(spelled, candidates))}" if candidates else ""
        one_hot = " or --class-columns" if any(len(choice) > 1 for choice in candidates) else ""
        raise DataError(
            f"Can't tell which column of {sheet.name} holds the class{names}. "
            f"Name one 'label', or choose it with --label-column{one_hot}."
        )
    (choice,) = candidates
    if any(column not in choice and why_no_category(column) is None for column in columns):
        flag = "--class-columns" if len(choice) > 1 else "--label-column"
        request.doubt(f"Took {spelled(choice)} for the class, with no name to go by. Confirm with {flag}.")
    return choice


def spelled(choice: Choice) -> str:
    return str(choice[0]) if len(choice) == 1 else f"the one-hot columns ({some(choice, 12)})"


def class_of_rows(choice: Choice, sheet: Sheet, request: Request) -> Column:
    """Each row's class. A row that has none, or several, is rejected."""
    if len(choice) == 1:
        label = choice[0].mapped(_unwrapped)
        sheet.reject(label, {"": f"{label} is blank."})
        if (why := _why_no_class(label)) and not request.settings.label_column:
            request.doubt(f"Took {label} for the class, but it holds {why}. See --label-column.")
        return label
    ticks, label = _ticks(choice), _as_one_column(choice)
    for row in np.flatnonzero(ticks.sum(axis=0) != 1):
        names = " and ".join(map(str, compress(choice, ticks[:, row])))
        cause = f"{names} are all set, but an image has one class." if names else "no class is set."
        sheet.findings.reject(sheet.origins[row], cause)
    return label


def without_the_class(columns: Sequence[Column], label: Column, request: Request) -> list[Column]:
    """`columns` but those that are the class under another name. As concepts they would leak it."""
    copies = [c for c in columns if c.folded in roles.ANY_LABEL and restates(c, label)]
    finer = []
    if request.schema is None:  # A model's concepts are settled.
        copies += [column for column in columns if _marks_one_class(column, label)]
        named = [c for c in columns if c not in copies and _CLASS_WORD.search(c.folded)]
        finer = [column for column in named if SEPARATOR not in column.name and _gives_away(column, label)]
    if copies:
        request.note(f"Left out as the class again: {some(copies)}")
    if finer:
        request.warn(
            f"Left out {some(finer)}, which all but gives the class away. --concept-columns keeps it."
        )
    return [column for column in columns if column not in (*copies, *finer)]


def warn_of_leaks(concepts: Sequence[Column], label: Column, request: Request) -> None:
    verdicts = [c for c in concepts if SEPARATOR not in c.name and _VERDICT.search(c.folded)]
    columns = {str(c): c for c in concepts} | {spelled(r): _as_one_column(r) for r in _one_hot_runs(concepts)}

    def leaking(share: float) -> list[str]:
        return [
            name for name, c in columns.items() if _gives_away(c, label, _PARTLY if c in verdicts else share)
        ]

    if not request.settings.concept_columns and (leaks := leaking(_NEARLY_ALL)):
        request.doubt(
            f"{some(leaks)} may give the class away. What can't be seen in the image is no concept: "
            "name it in --ignore-columns. To keep it, list the concepts with --concept-columns."
        )
    elif leaks := leaking(_MOSTLY):
        request.warn(f"{some(leaks)} may give the class away.")


def _are_classes(folders: Column) -> bool:
    return all(folders) and why_no_category(folders) is None and not folders.share(split_named)


def _fitting_a_model(columns: Sequence[Column], request: Request) -> list[Column]:
    """The columns that mostly hold the classes of the model that the data is read for."""
    known = Names(request.classes)
    return [column for column in columns if request.classes and column.share(known.find) > 0.5]


def _by_content(columns: Sequence[Column], request: Request) -> list[Choice]:
    runs = _one_hot_runs(columns)
    worded = [c for c in columns if any(parse_probability(cell) is None for cell in c.distinct)]
    choices = [column for column in worded if why_no_category(column) is None]
    runs = [run for run in runs if not any(restates(_as_one_column(run), one) for one in choices)]
    if request.classes:
        runs = [run for run in runs if _fitting_a_model([_as_one_column(run)], request)]
        choices = [] if runs else choices
    found: list[Choice] = [*((column,) for column in choices), *runs]
    return found or [(column,) for column in columns if not _why_no_class(column)]


def _why_no_class(column: Column) -> str | None:
    cells = column.counts()
    fractions = {n for cell in cells if (n := parse_number(cell)) is not None and not n.is_integer()}
    if len(fractions) > _LEAST_ROWS // 2:
        return "measurements"
    several = values_of(cells) or {}
    return "several values in a cell" if any(len(values) > 1 for values in several.values()) else None


def _doubt_rivals(label: Column, others: Iterable[Column], request: Request) -> None:
    rivals = [c for c in others if c is not label and not why_no_category(c) and not restates(c, label)]
    if rivals := [column for column in rivals if SEPARATOR not in column.name]:
        request.doubt(
            f"Took {label} for the class, but it could be {some(rivals)}. Choose with --label-column."
        )


def _unwrapped(cell: str) -> str:
    values = listed_values(cell)
    return cell if values is None or len(values) > 1 else "".join(values)


def _is_yes_no(column: Column) -> bool:
    return all(parse_probability(cell) in (0, 1) for cell in column.distinct[1:])


def _ticks(columns: Sequence[Column]) -> NDArray[np.bool_]:
    """`[columns, rows]`. A blank is no tick."""
    return np.array([column.parsed(lambda cell: parse_probability(cell) == 1, bool) for column in columns])


def _one_hot_runs(columns: Sequence[Column]) -> list[Choice]:
    """The runs of yes/no columns of which each row ticks one. If all of them are one run, most rows do."""
    binary = [c for c in columns if SEPARATOR not in c.name and c.distinct[1:] and _is_yes_no(c)]
    if len(binary) < 2:
        return []
    ticks, runs = _ticks(binary), []
    for start in range(len(binary)):
        total = np.zeros(ticks.shape[1], np.int8)
        for end in range(start, len(binary) if ticks[start].any() else start):
            total += ticks[end]
            if total.all() or total.max() > 1:
                runs += [tuple(binary[start : end + 1])] if total.max() == 1 and end > start else []
                break
    return runs or ([tuple(binary)] if (ticks.sum(axis=0) == 1).mean() >= _MOST_ROWS else [])


def _as_one_column(run: Choice) -> Column:
    """The name of each row's ticked column, without a prefix such as the `label_` of `pandas.get_dummies`."""
    names = [column.name for column in run]
    prefix = re.sub(r"[^\s_:=-]*$", "", os.path.commonprefix(names))  # noqa: RUF071 - they are no paths
    if fold(prefix.strip(" _:=-")) in (*roles.ANY_LABEL, "is"):
        names = [name.removeprefix(prefix) or name for name in names]
    ticks = _ticks(run)
    chosen = np.where(ticks.sum(axis=0) == 1, ticks.argmax(axis=0), len(run))
    return Column("the class", map([*names, ""].__getitem__, chosen))


def restates(column: Column, label: Column) -> bool:
    """Whether `column` is the class under another name, such as its number."""
    pairs = {(fold(a), fold(b)) for a, b in set(zip(column, label, strict=True)) if a and b}
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


def _marks_one_class(column: Column, label: Column) -> bool:
    """Whether `column` is named for a class, as `label_cat` is, and ticks exactly its rows."""
    name = f" {fold(column.name.replace(SEPARATOR, ' '))}"
    named = [at for at, cell in enumerate(label.distinct) if cell and name.endswith(f" {fold(cell)}")]
    if not named or not _is_yes_no(column):
        return False
    return bool((_ticks([column])[0] == np.isin(label.codes, named))[label.codes > 0].all())


def _gives_away(column: Column, label: Column, share: float = _MOSTLY) -> bool:
    """Whether `column` explains over this `share` of the class: Goodman and Kruskal's tau, less chance."""
    classes_of: dict[str, Counter[str]] = defaultdict(Counter)
    for (cell, name), rows in Counter(zip(column, label, strict=True)).items():
        if name and not is_unlabelled(cell):
            classes_of[cell][name] = rows
    classes = sum(classes_of.values(), Counter[str]())
    rows, values = classes.total(), len(classes_of)
    if rows < max(_LEAST_ROWS, 2 * values):
        return False
    left = sum(map(_mixing, classes_of.values())) / (rows - values)
    return left < (1 - share) * _mixing(classes) / (rows - 1)


def _mixing(classes: Counter[str]) -> float:
    """How many of these rows would be wrong if their classes were dealt out at random."""
    return classes.total() - sum(rows**2 for rows in classes.values()) / classes.total()
