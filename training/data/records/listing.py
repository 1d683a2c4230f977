"""What a table, a folder or a known layout says about its images, before any check."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.tables.cells import Names, fold
from training.data.records.findings import Findings
from training.settings.data import DataSettings

LEFT_OUT: Final = "left out"
"""The split of an entry that may be neither trained nor tested on."""
UNCLASSIFIED: Final = "extra"
"""That of one that has no class."""


class Entry(NamedTuple):
    origin: str
    """Where a user finds the entry, such as "train.csv, row 7". No two entries share one."""
    path: str
    label: str
    split: str = ""
    cluster: str = ""
    """The patient, lesion or batch whose images stay in one split."""


@dataclass(frozen=True)
class ConceptLabels:
    """K concepts for each of N images or classes."""

    schema: ConceptSchema
    values: NDArray[np.float32]
    """`[N, K]` in 0..1. NaN is unknown."""
    certainty: NDArray[np.float32] | None = None

    @classmethod
    def unknown(cls, schema: ConceptSchema, rows: int) -> Self:
        return cls(schema, np.full((rows, len(schema.concepts)), np.nan, np.float32))

    def take(self, rows: Sequence[int]) -> Self:
        at = np.asarray(rows, np.intp)
        certainty = None if self.certainty is None else self.certainty[at]
        return type(self)(self.schema, self.values[at], certainty)

    def varying(self) -> NDArray[np.bool_]:
        """`[K]`: whether each concept has two different labels."""
        low = np.fmin.reduce(self.values, initial=np.inf)
        return np.asarray(low < np.fmax.reduce(self.values, initial=-np.inf))

    def aligned(self, schema: ConceptSchema) -> Self:
        """The same labels as the concepts of `schema`. Those that aren't here are unknown."""
        to = [at for at, name in enumerate(schema.concepts) if name in self.schema.index]
        of = [self.schema.index[schema.concepts[at]] for at in to]
        values = self.unknown(schema, len(self.values)).values
        values[:, to] = self.values[:, of]
        if self.certainty is None:
            return type(self)(schema, values)
        certainty = np.ones_like(values)
        certainty[:, to] = self.certainty[:, of]
        return type(self)(schema, values, certainty)


@dataclass(frozen=True)
class Listing:
    root: Path
    entries: Sequence[Entry]
    concepts: ConceptLabels | None = None
    columns: Mapping[str, NDArray[np.object_]] = field(default_factory=dict)
    """As in `Dataset`."""

    @property
    def labels(self) -> ConceptLabels:
        return self.concepts or ConceptLabels.unknown(ConceptSchema(concepts=()), len(self.entries))

    @property
    def paths(self) -> list[str]:
        return [entry.path for entry in self.entries]

    @property
    def classes(self) -> list[str]:
        return sorted({entry.label for entry in self.entries} - {""}, key=lambda name: (fold(name), name))

    def region_cells(self, roi: Sequence[str]) -> list[tuple[str, ...]]:
        """What tells the objects of one image apart."""
        columns = [self.columns[name] for name in map(Names(self.columns).find, roi) if name]
        return list(zip(*columns, strict=True)) or [()] * len(self.entries)

    def name_of(self, file: Path) -> str:
        """The path that an entry for `file` has: from the root if it lies there, and otherwise absolute."""
        file, root = (path.resolve() if ".." in path.parts else path.absolute() for path in (file, self.root))
        return (file.relative_to(root) if file.is_relative_to(root) else file).as_posix()

    def take(self, rows: Sequence[int]) -> Self:
        columns = {name: cells[np.asarray(rows, np.intp)] for name, cells in self.columns.items()}
        return type(self)(self.root, [self.entries[row] for row in rows], self.labels.take(rows), columns)

    def where(self, is_kept: Callable[[Entry], object]) -> Self:
        rows = [row for row, entry in enumerate(self.entries) if is_kept(entry)]
        return self if len(rows) == len(self.entries) else self.take(rows)

    def with_classes(self, names: Mapping[str, str]) -> Self:
        """Only the entries whose class is one of `names`, with the class renamed by it."""
        kept = self.where(lambda entry: entry.label in names)
        return replace(kept, entries=[entry._replace(label=names[entry.label]) for entry in kept.entries])


def rows_by(keys: Iterable[Hashable]) -> list[list[int]]:
    """The rows that share each key, in the order of their first rows. A blank key ties no rows."""
    rows_of: dict[Hashable, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        if key:
            rows_of[key].append(row)
    return list(rows_of.values())


@dataclass(frozen=True)
class Request:
    """What every reader of a dataset is given, beside the path."""

    settings: DataSettings
    findings: Findings
    schema: ConceptSchema | None = None
    """The concepts of an existing model. Without them, the data decides."""
    needs_images: bool = True
    classes: Sequence[str] = ()
    """Those of an existing model."""
    is_settled: bool = False
    """Whether the data is read for a model that exists, which settles what would be guessed."""

    def note(self, understood: str) -> None:
        self.findings.notes.append(understood)

    def warn(self, amiss: str) -> None:
        self.findings.warnings.append(amiss)

    def block(self, cause: str) -> None:
        self.findings.blockers.append(cause)

    def doubt(self, guess: str) -> None:
        """`guess` names the flag that settles it."""
        if not self.is_settled:
            self.findings.doubts.append(guess)
