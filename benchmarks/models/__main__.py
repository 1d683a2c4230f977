"""`python -m benchmarks.models REAL_DATA [SECTION]...` prints the tables of docs/benchmarks.md."""

import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.models.sections import SECTIONS
from benchmarks.models.trials import Result, Trial, run_trial
from gcbm_serve.system.storage import cache_folder


def main(
    real_data: Path,
    sections: Annotated[
        list[str] | None, typer.Argument(help=f"[default: all of {', '.join(SECTIONS)}]")
    ] = None,
    seeds: int = 3,
    workers: Annotated[int, typer.Option(help="Seeds trained at once, each on one thread.")] = 3,
    resume: Annotated[bool, typer.Option("--resume", help="Keep the results of the last run.")] = False,
) -> None:
    """Train every model over several seeds. Figures are percentages, by default on the test split."""
    if not resume:
        shutil.rmtree(cache_folder("benchmarks"))
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:

        def results(trial: Trial) -> list[Result]:
            return list(pool.map(run_trial, repeat(real_data.resolve()), repeat(trial), range(seeds)))

        has_celeba = (real_data / "CelebA").is_dir()  # The tests' data doesn't include it.
        for name in sections or [name for name in SECTIONS if name != "celeba" or has_celeba]:
            section = SECTIONS[name]
            print(f"\n## {name}\n\n| {' | '.join(section.header)} |\n{'|---' * len(section.header)}|")
            for row in section.rows(results):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
