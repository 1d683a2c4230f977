"""One or several tables in memory, by column. Each distinct cell is kept, and later parsed, once."""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import quoted
from gcbm_serve.records.concepts import SEPARATOR
from gcbm_serve.tables import Table
from gcbm_serve.tables.cells import Names, fold, parse_number, tidy
from training.data.records.findings import Findings, some
from training.settings.data import DataSettings

_WHOLE = re.compile(r"[+-]?(0|[1-9]\d{0,14})(\.\d*|,00?)?([eE]\+\d\d)?")


class Column:
    def __init__(self, name: str, cells: Iterable[str] = ()) -> None:
        self.name, self.folded = name, fold(name)
        self._code_of = {"": 0}
        self._codes = array("i", (self._code_of.setdefault(cell, len(self._code_of)) for cell in cells))

    def __str__(self) -> str:
        return quoted(self.name)

    def append(self, cell: str) -> None:
        self._codes.append(self._code_of.setdefault(cell, len(self._code_of)))

    def pad(self, rows: int) -> None:
        self._codes.extend([0] * (rows - len(self._codes)))

    @property
    def distinct(self) -> list[str]:
        """Each different cell. The first is the blank, even if no row has it."""
        return list(self._code_of)

    @property
    def codes(self) -> NDArray[np.intp]:
        """`[N]`, each row's position in `distinct`."""
        return np.array(self._codes, np.intp)

    def counts(self) -> Counter[str]:
        """How many rows hold each cell that isn't blank."""
        totals = np.bincount(self.codes, minlength=1).tolist()
        return Counter(dict(zip(self.distinct[1:], totals[1:], strict=True)))

    def __iter__(self) -> Iterator[str]:
        return map(self.distinct.__getitem__, self._codes)

    def parsed(self, parse: Callable[[str], object] = str, dtype: type = object) -> NDArray[Any]:
        """`[N]`: what `parse` makes of each row's cell."""
        return np.array([parse(cell) for cell in self.distinct], dtype)[self.codes]

    def share(self, test: Callable[[str], object]) -> float:
        """Of the cells that aren't blank, those that pass `test`."""
        counts = self.counts()
        return sum(rows for cell, rows in counts.items() if test(cell)) / max(1, counts.total())

    def mapped(self, change: Callable[[str], str]) -> "Column":
        changed = list(map(change, self.distinct))
        return self if changed == self.distinct else Column(self.name, map(changed.__getitem__, self._codes))

    def keep(self, rows: Sequence[bool]) -> None:
        kept = Column(self.name, compress(self, rows))
        self._code_of, self._codes = kept._code_of, kept._codes

    def spellings(self, findings: Findings) -> dict[str, str]:
        """For each distinct cell, the commonest way in which the column spells it. 1 comes before 1.0."""
        usual: dict[str, str] = {}
        spelling = {"": ""}
        counts = self.counts()
        for cell in sorted(counts, key=lambda cell: (_whole(cell) not in (cell, None), -counts[cell], cell)):
            spelling[cell] = usual.setdefault(_whole(cell) or fold(cell), tidy(cell))
        if merged := [f"{cell!r} as {name!r}" for cell, name in spelling.items() if cell != name]:
            findings.warnings.append(f"In {self}, read {some(merged)}.")
        return spelling


def _whole(cell: str) -> str | None:
    """The whole number that `1.0`, `+1` or `1.0e+00` spells. `007` is a name, and `1,000` could be either."""
    number = parse_number(cell) if _WHOLE.fullmatch(cell) else None
    return str(int(number)) if number is not None and number.is_integer() else None


class Sheet:
    """Tables one below the other. A column that one of them lacks is blank there."""

    def __init__(self, name: str, findings: Findings) -> None:
        self.name = name
        self.findings = findings
        self.columns: dict[str, Column] = {}
        self.origins: list[str] = []

    def add(self, table: Table) -> list[Column]:
        """Append the rows of `table`, and return the columns that they went into, in its order."""
        earlier = Names(self.columns)
        columns: list[Column] = []
        for name in table.columns:
            match = earlier.find(name) or name
            name = name if match in table.columns else match
            columns.append(self.columns.setdefault(name, Column(name)))
            columns[-1].pad(len(self.origins))
        for row in table.with_faults():
            if row.fault:
                self.findings.reject(table.origin(row), f"{row.fault}.")
                continue
            self.origins.append(table.origin(row))
            for column, cell in zip(columns, row.cells, strict=True):
                column.append(cell)
        for column in self.columns.values():
            column.pad(len(self.origins))
        return columns

    def column(self, name: str) -> Column:
        """The column that a user named."""
        return self.columns[Names(self.columns).require(name, f"{self.name} has no column")]

    def find(self, *names: str | None) -> Column | None:
        """The first of `names` that the sheet has."""
        found = map(Names(self.columns).find, filter(None, names))
        return next((self.columns[name] for name in found if name), None)

    def without(self, names: Iterable[str]) -> list[Column]:
        unwanted = set(map(Names(self.columns).find, names))
        return [column for name, column in self.columns.items() if name not in unwanted]

    def chosen(self, columns: Sequence[Column], settings: DataSettings) -> list[Column]:
        """Those of `columns` that --concept-columns leaves. `wing` stands for `wing::black` too."""
        if not settings.concept_columns:
            return list(columns)
        names = set(
            map(fold, settings.concept_columns + settings.category_columns + settings.declared_columns)
        )
        return [c for c in columns if names & {c.folded, fold(c.name.partition(SEPARATOR)[0])}]

    def keep(self, rows: Sequence[bool]) -> None:
        """Drop the other rows, and whatever was wrong with them."""
        for origin in compress(self.origins, [not kept for kept in rows]):
            self.findings.bad_rows.pop(origin, None)
        for column in self.columns.values():
            column.keep(rows)
        self.origins = list(compress(self.origins, rows))

    def reject(self, column: Column, causes: dict[str, str]) -> None:
        """Mark as bad each row whose cell in `column` is a key of `causes`."""
        if causes:
            for origin, cell in zip(self.origins, column, strict=True):
                if cell in causes:
                    self.findings.reject(origin, causes[cell])
