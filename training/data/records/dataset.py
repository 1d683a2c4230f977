"""A labelled set of images: what every table, folder and known layout is read into."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from typing_extensions import Self

from gcbm_serve.bundle.manifest import Cases
from gcbm_serve.images.regions import Region
from gcbm_serve.records.boxes import BoxFormat
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.records.places import Point
from gcbm_serve.records.record import Record
from gcbm_serve.tables.cells import Names, fold, words_in
from training.data.records.regions import ImageFile, Regions

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
CASE_COLUMN = "(case)"
"""It numbers the rows of a table that has several image columns."""

_SPLIT_OF: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "holdout"), "test"),
}


def split_named(text: str) -> Split | None:
    return _SPLIT_OF.get(fold(text).removesuffix(" set"))


def split_mentioned(name: str) -> Split | None:
    """The one split among the words of a name such as `pbc_attr_v1_train`."""
    splits = {split for word in words_in(name) if (split := split_named(word))}
    return splits.pop() if len(splits) == 1 else None


class AddedLabel(Record):
    """What a reviewer said of one image."""

    path: str
    label: str | None
    """Blank for none of the classes. None if the class was not checked."""
    concepts: dict[str, float]
    """Only those that were checked."""
    points: dict[str, Point] = Field(default_factory=dict, exclude_if=lambda points: not points)
    """Where they saw a concept or group."""
    group: str = ""
    """Its cell in the column of `--group-by`."""
    region: tuple[str, ...] = ()
    """Its cells in the columns of `--roi`."""
    sha256: str | None = None
    """Of the image that they saw, or else of the one that it was applied to. None with embeddings alone."""


class Views(NamedTuple):
    """The images of a dataset whose rows are cases."""

    images: "Dataset"
    rows: NDArray[np.object_]
    """`[N]`: each case's rows in `images`."""
    named_by: Cases


@dataclass(frozen=True)
class Dataset:
    """N images with their classes and K concepts."""

    root: Path
    paths: tuple[str, ...]
    """Relative to `root` unless absolute, with forward slashes. `--embeddings` is keyed by these."""
    classes: tuple[str, ...]
    labels: NDArray[np.int64]
    """`[N]`, positions in `classes`."""
    schema: ConceptSchema
    concepts: NDArray[np.float32]
    """`[N, K]` in 0..1. NaN is unknown."""
    splits: NDArray[np.str_]
    """`[N]`, one of `SPLITS`, or "" where the data doesn't say."""
    certainty: NDArray[np.float32] | None = None
    """`[N, K]` in 0..1: the weight of each concept label, where the data gives one."""
    corrections: tuple[AddedLabel, ...] = ()
    """Those that have been applied, in order."""
    groups: NDArray[np.str_] | None = None
    """`[N]`: the patient or lesion whose images stay in one split, or "". None if the data names none."""
    group_by: str | None = None
    """The column that names them, if one does."""
    related: NDArray[np.intp] | None = None
    """`[N]`: a number that the rows of one group, or of copies of one image, share. None if none do."""
    copies: tuple[tuple[str, ...], ...] = ()
    """The paths of each set of copies or views. Like the next two, it is of the data as it was read."""
    left_out: tuple[str, ...] = ()
    """The images that would have leaked from one split to another."""
    pixels: Mapping[str, str] = field(default_factory=dict)
    """By path, a hash of the pixels of each image that was decoded."""
    columns: Mapping[str, NDArray[np.object_]] = field(default_factory=dict)
    """The cells of the table's columns, each `[N]`. An image that a correction added has only a region."""
    roi: tuple[str, ...] = ()
    """Those of `columns` that give each image's region."""
    box_format: BoxFormat | None = None
    drawn: tuple[Split, ...] = ()
    """The splits that were carved from the training images, as the data names none."""
    unclassified: "Dataset | None" = None
    """Images that corrections have added with checked concepts and no class. They only teach the concepts."""
    places: NDArray[np.object_] | None = None
    """`[N]`: None, or where to look in the image, as `[Q, P]`. A question without a place has 0."""
    facts: NDArray[np.float32] | None = None
    """`[N, K]`: what is given with each image, as overrides. In `concepts` they are unknown."""
    ordered_classes: bool = False
    views: Views | None = None
    """If a row is a case. Its path is then that of one of its images."""

    def __len__(self) -> int:
        return len(self.paths)

    def files(self) -> list[Path]:
        return [self.root / path for path in self.paths]

    def images(self) -> list[ImageFile]:
        """What the encoder reads for each row."""
        if not self.roi:
            return [*self.files()]
        regions = Regions(self.root, self.columns, self.roi, self.box_format)
        return [Region(file, regions[row]) for row, file in enumerate(self.files())]

    def of_images(self) -> "Dataset":
        """With a row for each view of a case."""
        if self.views is None:
            return self
        rows = np.concatenate([np.empty(0, np.intp), *self.views.rows])
        images, cases = (
            self.views.images.take(rows),
            np.repeat(np.arange(len(self)), [*map(len, self.views.rows)]),
        )
        own = {name: getattr(images, name) for name in ("paths", "columns")}
        return replace(self.take(cases), **own, related=self.units()[cases], views=None)

    def per_row(self, of_each: Callable[["Dataset"], NDArray[Any]]) -> NDArray[Any]:
        """What `of_each` image gives. A case gets the mean of its views'."""
        values = of_each(self.of_images())
        if self.views is None:
            return values
        parts = np.split(values, np.cumsum([*map(len, self.views.rows)])[:-1])
        return np.array([part.mean(0, np.float32) for part in parts], values.dtype)

    def labels_and_facts(self) -> NDArray[np.float32]:
        return self.concepts if self.facts is None else np.where(self.facts >= 0, self.facts, self.concepts)

    def certainties(self) -> NDArray[np.float32] | int:
        """`certainty`, with 1 wherever the data gives none."""
        return 1 if self.certainty is None else np.nan_to_num(self.certainty, nan=1)

    def units(self) -> NDArray[np.intp]:
        """`[N]`: `related`, numbered from 0 in the order of the rows. Splits and intervals go by these."""
        if self.related is None:
            return np.arange(len(self))
        _, first_rows, unit_of = np.unique(self.related, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first_rows))[unit_of]

    def column(self, name: str) -> NDArray[np.object_]:
        """The cells of the column that a user named."""
        return self.columns[Names(self.columns).require(name, "The data has no column")]

    def rows(self, split: Split) -> NDArray[np.intp]:
        return np.flatnonzero(self.splits == split)

    def take(self, rows: NDArray[np.intp]) -> Self:
        return replace(
            self,
            paths=tuple(self.paths[row] for row in rows),
            labels=self.labels[rows],
            concepts=self.concepts[rows],
            splits=self.splits[rows],
            certainty=None if self.certainty is None else self.certainty[rows],
            groups=None if self.groups is None else self.groups[rows],
            related=None if self.related is None else self.related[rows],
            places=None if self.places is None else self.places[rows],
            facts=None if self.facts is None else self.facts[rows],
            views=self.views and self.views._replace(rows=self.views.rows[rows]),
            columns={name: cells[rows] for name, cells in self.columns.items()},
        )

    def joined(self, others: "Dataset") -> Self:
        """With the `others` after its own rows. They have no groups, regions or places."""
        room = len(others)
        return replace(
            self,
            paths=(*self.paths, *(file.absolute().as_posix() for file in others.files())),
            labels=np.concatenate([self.labels, others.labels]),
            concepts=np.concatenate([self.concepts, others.concepts]),
            splits=np.concatenate([self.splits, others.splits]),
            certainty=None if self.certainty is None else padded(self.certainty, room, 1),
            groups=None if self.groups is None else padded(self.groups, room, ""),
            related=np.concatenate([self.units(), len(self) + others.units()]),
            places=None if self.places is None else padded(self.places, room, None),
            facts=None if self.facts is None else padded(self.facts, room, LEAVE_ALONE),
            columns={name: padded(cells, room, "") for name, cells in self.columns.items()},
        )


def padded(array: NDArray[Any], rows: int, blank: object) -> NDArray[Any]:
    """A copy with `rows` more, which hold `blank`."""
    return np.concatenate([array, np.full((rows, *array.shape[1:]), blank, array.dtype)])
