"""`python -m benchmarks.papers TABLE DATA` trains the models of one of the papers' tables, and prints it."""

from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli
import typer

from benchmarks.papers import label_free, supervised, vip
from benchmarks.papers.bench import Bench
from benchmarks.papers.subsets import Sizes
from gcbm_serve.errors import DataError, GcbmError, SettingsError
from training.settings.configuration import given_settings, validated


class Table(str, Enum):
    VIP = "vip"
    LABEL_FREE = "label-free"
    SUPERVISED = "supervised"


_MODULES = {Table.VIP: vip, Table.LABEL_FREE: label_free, Table.SUPERVISED: supervised}


def main(
    table: Table,
    data: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="Holds a folder for each dataset.")
    ],
    only: Annotated[list[str] | None, typer.Option(help="A dataset to run. Repeat for more.")] = None,
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    images: Annotated[
        tuple[int, int, int] | None, typer.Option(min=1, metavar="TRAIN VAL TEST", help="A subset's sizes.")
    ] = None,
    most_concepts: Annotated[int | None, typer.Option(min=2, help="For label-free models.")] = None,
    family: Annotated[
        Literal["pcbm", "lf-cbm"] | None, typer.Option(help="Only this label-free one.")
    ] = None,
    recipe: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A line of TOML, over the paper's recipes.")
    ] = None,
    default: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="The same for our default, such as minutes=20."),
    ] = None,
) -> None:
    """Features and finished rows are kept in the cache, so the same command resumes."""
    known = list(_MODULES[table].DATASETS)
    changes, subset = (_settings(recipe), _settings(default)), Sizes(*images or ())
    bench = Bench(data.absolute(), only or (), range(seeds), subset, most_concepts, *changes, family)
    try:
        _check(bench, known)
        if given := [*(recipe or ()), *(f"{line} for our default" for line in default or ())]:
            print(f"Changed: {'; '.join(given)}")
        _MODULES[table].report(bench)
    except GcbmError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from error


def _check(bench: Bench, known: list[str]) -> None:
    """Before hours go into the first rows."""
    if unknown := [name for name in bench.only if name not in known]:
        raise SettingsError(f"This table has no {unknown[0]}. Its datasets are {', '.join(known)}.")
    if not any(map(bench.has, bench.only or known)):
        raise DataError(f"{bench.data} has no folder named {' or '.join(bench.only or known)}.")
    validated(bench.recipe_changes)
    validated(given_settings(None, **{**bench.default_changes, "minutes": None}))


def _settings(lines: list[str] | None) -> dict[str, Any]:
    try:
        return tomli.loads("\n".join(lines or ()))
    except tomli.TOMLDecodeError as error:
        raise typer.BadParameter(
            f"""A setting is not TOML: {error}. Quote text, as in 'fit="pad"'."""
        ) from error


if __name__ == "__main__":
    typer.run(main)
