"""A job beside its backend on decoded images, and beside a PyTorch DataLoader loop."""

import random
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from benchmarks.batch.data_loader import TorchLoop
from benchmarks.checks import Check, conclude
from gcbm_serve import Predictor, score
from gcbm_serve.system.processes import usable_cores
from gcbm_serve.system.terminal import stderr

_PHOTO_SIZE = (4000, 3000)
_PAUSE_S = 0.2  # For the last contender's threads to stop spinning.
_JOB = "gcbm score"


def speed(
    data: Annotated[Path, typer.Argument(help="The folder of real test data.")],
    run: Annotated[str, typer.Option(help="The PyTorch model: a run, or a packaged model's name.")] = "birds",
    bundle: Annotated[str, typer.Option(help="Its bundle, which may be a tuned one.")] = "birds",
    images: Annotated[int, typer.Option(min=2, help="How many of wbcatt's images.")] = 160,
    photos: Annotated[int, typer.Option(min=2, help="How many 12-megapixel JPEGs.")] = 48,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    """Images a second. The contenders take turns, and loading a model is off the clock for all."""
    stderr.quiet = True
    checks = []
    with TemporaryDirectory() as scratch:
        cells = _copy_cells(data, images, Path(scratch, "cells"))
        for name, paths in {
            "wbcatt": cells,
            "12 MP": _enlarge(cells, photos, Path(scratch, "photos")),
        }.items():
            loop = TorchLoop(run, paths)
            baseline = f"PyTorch DataLoader, {loop.setting}"
            bare = _bare_backends(bundle, paths) if paths is cells else {}
            rates = _take_turns(
                {_JOB: _job(bundle, paths[0].parent), baseline: loop.seconds, **bare}, len(paths), rounds
            )
            print(
                f"\n| {name}, {usable_cores()} cores | Images/s | Range | Core-ms an image |\n{'|---' * 4}|"
            )
            for contender, own in rates.items():
                cost = 1000 * usable_cores() / median(own)
                print(f"| {contender} | {median(own):.2f} | {min(own):.2f} to {max(own):.2f} | {cost:.0f} |")
            ratio = {contender: median(np.divide(rates[_JOB], own)) for contender, own in rates.items()}
            checks.append(Check(f"{name}: job over PyTorch", ratio[baseline], ">", 1))
            checks += [Check(f"{name}: job over {how}", ratio[how], ">=", 0.95) for how in bare]
    conclude(checks)


def _take_turns(
    contenders: dict[str, Callable[[], float]], images: int, rounds: int
) -> dict[str, list[float]]:
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            time.sleep(_PAUSE_S)
            rates[name].append(images / contenders[name]())
    return rates


def _job(bundle: str, folder: Path) -> Callable[[], float]:
    return lambda: score(bundle, folder, f"{folder}.parquet", force=True, backend="cpu").scoring_seconds


def _bare_backends(bundle: str, paths: Sequence[Path]) -> dict[str, Callable[[], float]]:
    """The backend as `Predictor` uses it, and as a job does."""

    def bare(threads: int, callers: int) -> Callable[[], float]:
        model = Predictor.load(bundle, "cpu", threads=threads)
        pixels, size = np.stack(list(map(model.manifest.preprocessing, paths))), model.batch_size
        batches = [pixels[start : start + size] for start in range(0, len(pixels), size)]
        model.run(batches[0])

        def seconds() -> float:
            start = time.perf_counter()
            with ThreadPoolExecutor(callers) as pool:
                list(pool.map(model.run, batches))
            return time.perf_counter() - start

        return seconds

    return {
        "the bare backend, all cores on each batch": bare(usable_cores(), 1),
        "the bare backend, a batch on each core": bare(1, usable_cores()),
    }


def _copy_cells(data: Path, count: int, folder: Path) -> list[Path]:
    folder.mkdir()
    chosen = random.Random(0).sample(sorted((data / "wbcatt").rglob("*.jpg")), count)
    return [shutil.copyfile(path, folder / f"{number:06}.jpg") for number, path in enumerate(chosen)]


def _enlarge(cells: Sequence[Path], count: int, folder: Path) -> list[Path]:
    """With a sensor's noise, so that each is a few megabytes, as a camera's files are."""
    folder.mkdir()
    noise = np.random.default_rng(0).integers(-6, 7, (*_PHOTO_SIZE[::-1], 1), np.int16)
    paths = [folder / f"{number:06}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        with Image.open(cells[number % len(cells)]) as cell:
            pixels = np.asarray(cell.convert("RGB").resize(_PHOTO_SIZE, Image.Resampling.BILINEAR)) + noise
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return paths
