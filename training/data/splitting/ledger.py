"""The ledger of what a model has seen: each image's content, its group, and what it was used for."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from gcbm_serve.bundle.artifacts import LEDGER_FILE
from gcbm_serve.errors import ArtifactError, first_line
from gcbm_serve.records.record import Record
from gcbm_serve.system.storage import sha256_if_any, write_text
from training.data.records.dataset import Dataset
from training.data.records.listing import LEFT_OUT, rows_by
from training.data.splitting.splits import tied

Use = Literal["train", "val", "tuning", "calibration", "test", "left out"]
USES: tuple[Use, ...] = ("train", "val", "tuning", "calibration", "test", LEFT_OUT)
"""Where images belong together, the first of their uses counts for all."""

_MOST_NAMES = 0.9  # Of the ledger's. A few images may have been weeded out since.


class Sighting(NamedTuple):
    """One image. What is not known of it is blank."""

    use: Use
    unit: int
    """A number that it shares with its copies, and with the other images of its group."""
    sha256: str
    pixels: str = ""
    """A hash of its pixels, whatever the file's format."""
    path: str = ""
    group: str = ""


class Recognised(NamedTuple):
    """A dataset, and what a ledger says of each of its rows."""

    dataset: Dataset
    """With the ledger's groups as well as its own."""
    uses: NDArray[np.str_]
    """`[N]`: one of `USES`, or "" for an image that is not in the ledger."""
    kin: NDArray[np.str_]
    """`[N]`: the same for a new image's group."""
    names: NDArray[np.str_]
    """`[N]`: what the run called it."""


class Ledger(Record):
    images: tuple[Sighting, ...]
    copies: tuple[tuple[str, ...], ...] = ()
    """The paths of each set of copies or views."""
    group_by: str | None = None
    """The column that named the groups. In other data, a group of that column and name is the same."""
    learns_validation: bool = False
    """Whether the model was trained on its validation images too."""

    @classmethod
    def of(cls, dataset: Dataset, learns_validation: bool = False) -> Self:
        """For a model that is trained on `dataset`."""
        dataset = dataset.of_images()
        left_out = [Sighting(LEFT_OUT, -1, sha256) for sha256 in _hashes(dataset.root, dataset.left_out)]
        named = (one._replace(path=path) for one, path in zip(left_out, dataset.left_out, strict=True))
        ledger = cls(
            images=(*_sightings(dataset, dataset.splits.tolist()), *named),
            copies=dataset.copies,
            group_by=dataset.group_by,
            learns_validation=learns_validation,
        )
        return ledger.with_images(dataset.unclassified, "train") if dataset.unclassified else ledger

    @classmethod
    def of_paths(
        cls, splits: Mapping[Use, Sequence[str]], root: Path, known: Mapping[str, str], **facts: Any
    ) -> Self:
        """From lists of files, as they now are. `known` has hashes of some, which may be gone."""
        use_of = {path: use for use, paths in splits.items() for path in paths}
        rows = enumerate(zip(use_of, _hashes(root, use_of), strict=True))
        return cls(
            images=tuple(
                Sighting(use_of[path], unit, known.get(path, sha256), path=path)
                for unit, (path, sha256) in rows
            ),
            **facts,
        )

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (file := folder / LEDGER_FILE).is_file():
            return None
        try:
            return cls.model_validate_json(file.read_bytes())
        except (OSError, ValueError) as error:
            raise ArtifactError(f"{file} is damaged ({first_line(error)}). Copy it again.") from error

    def write(self, folder: Path) -> None:
        write_text(folder / LEDGER_FILE, self.model_dump_json().replace("],[", "],\n[") + "\n")

    def without_names(self) -> Self:
        """For a bundle, which travels: a file's or a group's name may be a patient's."""
        images = tuple(one._replace(path="", group="") for one in self.images)
        return self.model_copy(update={"images": images, "copies": ()})

    def with_images(self, dataset: Dataset, use: Use) -> Self:
        """Those that it has keep their use."""
        dataset = dataset.of_images()
        new = dataset.take(np.flatnonzero(self.recognise(dataset).uses == ""))
        first = 1 + max((one.unit for one in self.images), default=0)
        sightings = _sightings(new, [use] * len(new))
        added = (one._replace(unit=first + one.unit, path="", group="") for one in sightings)
        return self.model_copy(update={"images": (*self.images, *added)})

    def paths(self, use: Use) -> list[str]:
        return [one.path for one in self.images if one.use == use and one.path]

    def count(self, use: Use) -> tuple[int, int]:
        """Its images and their groups."""
        units = [one.unit for one in self.images if one.use == use]
        return len(units), len(set(units))

    def recognise(self, dataset: Dataset, is_source: bool = False) -> Recognised:
        """By content. A name decides if the data `is_source`, or if there is no content to compare."""
        ranked = sorted(self.images, key=lambda one: -USES.index(one.use))
        by_path = {one.path: one for one in ranked if one.path}
        by_content = {key: one for one in ranked for key in (one.sha256, one.pixels) if key}
        has_the_names = len(by_path.keys() & set(dataset.paths)) >= _MOST_NAMES * len(by_path)

        def find(path: str, sha256: str) -> Sighting | None:
            if named := by_path.get(path):
                can_tell = sha256 and named.sha256
                if is_source or (sha256 == named.sha256 if can_tell else has_the_names):
                    return named
            return by_content.get(sha256) or by_content.get(dataset.pixels.get(path, ""))

        unnamed = [path for path in dataset.paths if not (is_source and path in by_path)]
        hashes = dict(zip(unnamed, _hashes(dataset.root, unnamed), strict=True))
        found = [find(path, hashes.get(path, "")) for path in dataset.paths]
        by_group = {one.group: one for one in ranked if one.group and self.group_by}
        groups = _groups(dataset) if dataset.group_by == self.group_by else [""] * len(dataset)
        nearest = [one or by_group.get(group) for one, group in zip(found, groups, strict=True)]
        dataset = tied(dataset, rows_by(one and one.unit + 1 for one in nearest))

        units, ranks = dataset.units(), [USES.index(one.use) if one else len(USES) for one in nearest]
        first = np.full(len(dataset), len(USES))
        np.minimum.at(first, units, ranks)
        return Recognised(
            dataset,
            uses=np.array([one.use if one else "" for one in found], str),
            kin=np.array([*USES, ""])[first[units]],
            names=np.array([one.path if one else "" for one in found], str),
        )


def _sightings(dataset: Dataset, uses: Sequence[Use]) -> list[Sighting]:
    """One for each image, though it may have a row for each of its regions."""
    row_of, units = {path: row for row, path in enumerate(dataset.paths)}, dataset.units().tolist()
    groups = _groups(dataset)
    return [
        Sighting(uses[row], units[row], sha256, dataset.pixels.get(path, ""), path, groups[row])
        for (path, row), sha256 in zip(row_of.items(), _hashes(dataset.root, row_of), strict=True)
    ]


def _groups(dataset: Dataset) -> list[str]:
    return [""] * len(dataset) if dataset.groups is None else dataset.groups.tolist()


def _hashes(root: Path, paths: Iterable[str]) -> list[str]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda path: sha256_if_any(root / path) or "", paths))
