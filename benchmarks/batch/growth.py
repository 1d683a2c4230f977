"""How a job's time and memory grow with its length, on a model so small that the job is all there is."""

import os
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.checks import Check, conclude
from benchmarks.tiny import export_tiny_model

GROWTH = 10
_LINKS_A_FILE = 1000
# What follows `gcbm score BUNDLE`, in the folder of `_write_inputs`.
_JOBS = {
    "A flat folder to Parquet": "images --out out.parquet --keep-state",
    "A table to CSV": "table.csv --out out.csv",
    "One shard to parts": "shard.tar --out out",
    "Kept states, a tenth corrected": "out.parquet --out corrected --overrides fixes.csv",
    "--incremental, a tenth changed": "table.csv --out out.csv --overrides fixes.csv --incremental",
}


def growth(images: Annotated[int, typer.Option(min=10, help="Images in the smaller job.")] = 10_000) -> None:
    """Time and peak memory of the whole command, for jobs of two sizes."""
    checks, sizes = [], (images, GROWTH * images)
    print(f"| {sizes[0]:,} and {sizes[1]:,} images | Seconds | Peak MB | Each further image, ms |")
    print(f"{'|---' * 4}|")
    with TemporaryDirectory() as scratch:
        bundle, image = export_tiny_model(Path(scratch)), Path(scratch, "images/0001.jpg")
        folders = [_write_inputs(Path(scratch, str(size)), image, size) for size in sizes]
        for name, arguments in _JOBS.items():
            (short, small), (long, large) = (_measure(bundle, folder, arguments) for folder in folders)
            each = 1000 * (long - short) / (sizes[1] - sizes[0])
            print(f"| {name} | {short:.1f} and {long:.1f} | {small:.0f} and {large:.0f} | {each:.3f} |")
            checks.append(Check(f"{name}: time grows by", long / short, "<=", 1.2 * GROWTH))
            checks.append(Check(f"{name}: peak memory grows by", large / small, "<=", 1.2))
    conclude(checks)


def _write_inputs(folder: Path, image: Path, count: int) -> Path:
    (folder / "images").mkdir(parents=True)
    names = [f"images/{number:07}.jpg" for number in range(count)]
    with tarfile.open(folder / "shard.tar", "w", dereference=True, format=tarfile.USTAR_FORMAT) as shard:
        for number, name in enumerate(names):
            if number % _LINKS_A_FILE:
                (folder / name).hardlink_to(folder / names[number - 1])
            else:
                shutil.copyfile(image, folder / name)
            shard.add(folder / name, name)
    (folder / "table.csv").write_text("path,id\n" + "".join(f"{name},{n}\n" for n, name in enumerate(names)))
    (folder / "fixes.csv").write_text("path,colour\n" + "".join(f"{name},blue\n" for name in names[::10]))
    return folder


def _measure(bundle: Path, folder: Path, arguments: str) -> tuple[float, float]:
    """Seconds, and the peak in megabytes."""
    command = [sys.executable, "-m", "benchmarks.batch.peak", "score", str(bundle)]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    start = time.perf_counter()
    result = subprocess.run(
        [*command, *arguments.split()], cwd=folder, env=environment, capture_output=True, check=True
    )
    return time.perf_counter() - start, float(result.stdout.split()[-1])
