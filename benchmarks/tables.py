"""`python -m benchmarks.tables`: how reading and checking a table grows with its length.

Each size runs `gcbm train --check`'s code in a fresh process, on a table with one small image a row.
The exit code is 1 if time or memory grows by more than one and a half times as much as the rows do.
"""

import csv
import multiprocessing
import random
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, NamedTuple

import typer
from PIL import Image

from benchmarks.checks import Check, conclude
from benchmarks.memory import peak_megabytes
from gcbm_serve.system.terminal import stderr
from training.data import DataSettings, check_dataset

GROWTH = 10
SLACK = 1.5
_COLUMNS = {
    "label": [f"class {n}" for n in range(20)],
    **{f"mark {n}": ["yes", "no", ""] for n in range(10)},
    **{f"kind {n}": ["small", "round", "coarse", "nil"] for n in range(5)},
}


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    memory_mb: float


def write_dataset(folder: Path, rows: int) -> Path:
    draw = random.Random(0)
    folder.mkdir()
    with (folder / "table.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "path", "score", *_COLUMNS])
        for row in range(rows):
            # The images are all of one size, so the search for duplicates must read every one.
            path = folder / f"{row // 1000}/{row}.bmp"
            path.parent.mkdir(exist_ok=True)
            Image.frombytes("RGB", (4, 4), draw.randbytes(48)).save(path)
            cells = map(draw.choice, _COLUMNS.values())
            writer.writerow([row, path.relative_to(folder), f"{draw.random():.6f}", *cells])
    return folder / "table.csv"


def measure(table: Path) -> Cost:
    """The cost of one check. Memory is the rise of the process's peak."""
    stderr.quiet = True
    peak, wall, cpu = peak_megabytes(), time.perf_counter(), time.process_time()
    check_dataset(table, DataSettings(), seed=0)
    return Cost(time.perf_counter() - wall, time.process_time() - cpu, peak_megabytes() - peak)


def main(rows: Annotated[int, typer.Option(min=1000, help="Rows of the smaller table.")] = 10_000) -> None:
    costs = []
    print(f"{'rows':>9} {'wall s':>9} {'CPU s':>9} {'peak MB':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        for size in (rows, GROWTH * rows):
            table = write_dataset(Path(scratch, str(size)), size)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                costs.append(process.submit(measure, table).result())
            print(f"{size:>9,}", *(f"{value:>9.1f}" for value in costs[-1]))
    ratio = Cost(*(large / small for small, large in zip(*costs, strict=True)))
    print(f"{'ratio':>9}", *(f"{value:>9.1f}" for value in ratio))
    # CPU time is judged, since other work on the machine stretches the wall time.
    growths = {"CPU time": ratio.cpu_s, "Peak memory": ratio.memory_mb}
    conclude([Check(f"{name} grows by", growth, "<=", SLACK * GROWTH) for name, growth in growths.items()])


if __name__ == "__main__":
    typer.run(main)
