"""What a command was asked for, and the datasets that it has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.papers.subsets import Sizes, how_to_read
from training.settings.configuration import given_settings, merged, resolve_settings
from training.settings.run import Settings

T = TypeVar("T")


@dataclass(frozen=True)
class Bench:
    data: Path
    """It has a folder for each dataset, which is named as in the tables."""
    only: Sequence[str]
    seeds: range
    sizes: Sizes
    most_concepts: int | None
    recipe_changes: Mapping[str, Any]
    default_changes: Mapping[str, Any]
    family: str | None = None

    def has(self, dataset: str) -> bool:
        return (self.data / dataset).is_dir()

    def chosen(self, columns: Mapping[str, T]) -> dict[str, T]:
        return {name: column for name, column in columns.items() if name in (self.only or columns)}

    def as_printed(self, recipe: str, table: Path, seed: int, **flags: Any) -> Settings:
        """A paper's recipe, with its `flags` for this dataset and model."""
        given = given_settings(recipe, seed=seed, **how_to_read(table), **flags)
        return resolve_settings(merged(self.recipe_changes, under=given), table)

    def as_default(self, table: Path, seed: int, **flags: Any) -> dict[str, Any]:
        """The arguments of `gcbm_serve.train`."""
        return merged(self.default_changes, under={"seed": seed, **how_to_read(table), **flags})
