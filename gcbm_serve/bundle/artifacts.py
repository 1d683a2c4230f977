"""What runs and bundles have in common: an index with a format version and the hashes of their files."""

import json
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from gcbm_serve.bundle.model_store import is_tag, stored_folder
from gcbm_serve.bundle.upgrades import BUNDLE_STEPS, RUN_STEPS, Step
from gcbm_serve.errors import ArtifactError, first_line, quoted
from gcbm_serve.system.folders import atomic_folder, check_destination, recover
from gcbm_serve.system.storage import StrPath, file_sha256, write_text

CARD_FILE = "README.md"
LEDGER_FILE = "ledger.json"
ENGINES_FOLDER = "engines"
EXAMPLE_FOLDER = "example"

PACKAGED = Path(__file__).parent.with_name("packaged_runs")

REPLACED = {"blood-cells": "blood-cells-frozen"}
"""The packaged model that had each name before. It answers for the states and jobs that it made."""

Index = TypeVar("Index", bound=BaseModel)


@dataclass(frozen=True)
class Kind:
    """A kind of folder, the file that marks it, and the steps from its first format to today's."""

    name: str
    index_file: str
    steps: tuple[Step, ...]
    extras: tuple[str, ...] = ()
    """What later commands may add to it."""

    @property
    def format_version(self) -> int:
        return len(self.steps) + 1

    def holds(self, folder: Path) -> bool:
        try:
            return (folder / self.index_file).is_file()
        except OSError:  # Such as a name too long for the file system.
            return False

    def read_index(self, folder: Path, record: type[Index]) -> Index:
        """The index as today's `record`, whichever release wrote it."""
        try:
            index = json.loads((folder / self.index_file).read_bytes())
        except (OSError, ValueError) as error:
            raise self.damaged(folder, f"{self.index_file} can't be read ({first_line(error)})") from error
        version = index.get("format_version") if isinstance(index, dict) else None
        if type(version) is not int or version < 1:
            raise self.damaged(folder, f"{self.index_file} has no valid format_version")
        if version > self.format_version:
            raise ArtifactError(
                f"The {self.name} {folder} has format {version}, which is newer than this release reads "
                f"({self.format_version}). Upgrade gcbm-serve."
            )
        try:
            for step in self.steps[version - 1 :]:
                index = step(index, folder)
            return record.model_validate(index | {"format_version": self.format_version})
        except KeyError as error:
            raise self.damaged(folder, f"{self.index_file} is invalid (it has no {error})") from error
        except (AttributeError, TypeError, ValueError) as error:
            raise self.damaged(folder, f"{self.index_file} is invalid ({first_line(error)})") from error

    def write_index(self, folder: Path, index: BaseModel) -> None:
        write_text(folder / self.index_file, index.model_dump_json(indent=1) + "\n")

    def verify(self, folder: Path, hashes: Mapping[str, str], required: Iterable[str]) -> None:
        for name in dict.fromkeys([*required, *hashes]):
            if not (folder / name).is_file():
                raise self.damaged(folder, f"{name} is missing")
            if file_sha256(folder / name) != hashes.get(name):
                raise self.damaged(folder, f"{name} doesn't match its hash in {self.index_file}")

    def own_names(self, listed: Iterable[str]) -> set[str]:
        """What may lie at the top of a folder of this kind, whose index has `listed` these files."""
        tops = (Path(name).parts[0] for name in listed)
        return {self.index_file, CARD_FILE, LEDGER_FILE, *self.extras, *tops}

    def check_replaceable(self, folder: Path, force: bool) -> None:
        """Refuse to write where that would lose anything but, with `force`, an earlier one of this kind."""
        check_destination(folder, self.index_file, force, self._foreign)

    def staged(self, folder: Path, force: bool) -> AbstractContextManager[Path]:
        """An empty folder to fill, which then takes the place of `folder`."""
        return atomic_folder(folder, self.index_file, force, self._foreign)

    def _foreign(self, folder: Path) -> set[str]:
        try:
            ours = self.own_names(json.loads((folder / self.index_file).read_bytes())["files"])
        except (OSError, ValueError, LookupError, TypeError):
            ours = set()
        return {path.name for path in folder.iterdir()} - ours

    def damaged(self, folder: Path, cause: str) -> ArtifactError:
        return ArtifactError(f"The {self.name} {folder} is damaged: {cause}. Copy it or make it again.")


RUN = Kind("run", "run.json", RUN_STEPS)
BUNDLE = Kind("bundle", "manifest.json", BUNDLE_STEPS, extras=(ENGINES_FOLDER, EXAMPLE_FOLDER))


def packaged_runs() -> dict[str, Path]:
    """The example models that come with the package, by name."""
    return {index.parent.name: index.parent for index in sorted(PACKAGED.glob(f"*/{RUN.index_file}"))}


def locate(source: StrPath) -> tuple[Kind, Path]:
    """Find a run or bundle by path, by tag in BentoML's model store, or by packaged name, in that order."""
    folder = Path(source).expanduser()
    if is_tag(source) and not folder.is_dir():
        folder = stored_folder(str(source))
    recover(folder)
    for kind in (BUNDLE, RUN):
        if kind.holds(folder):
            return kind, folder
    packaged = packaged_runs()
    if str(source) in packaged:
        return RUN, packaged[str(source)]
    raise ArtifactError(
        f"{quoted(str(source), 300)} is not a bundle or a run: it is not a folder with a {BUNDLE.index_file} "
        f"or a {RUN.index_file}, nor the tag NAME:VERSION of one, nor a packaged model "
        f"({', '.join(packaged)})."
    )


def maker_of(source: StrPath, model_id: str) -> StrPath:
    """`source`, unless it names a packaged model that has replaced the one of this id."""
    if (earlier := REPLACED.get(str(source))) and locate(source)[1].parent == PACKAGED:
        folder = PACKAGED / earlier
        if json.loads((folder / RUN.index_file).read_bytes())["model_id"] == model_id:
            return folder
    return source
