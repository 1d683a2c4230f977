"""`python -m benchmarks.drift REAL_DATA`: false alarms and catches of `gcbm drift`, for `blood-cells-frozen`.

The test images are scored as they are, and some of them again with each fault. Batches are drawn from those
rows. The exit code is 1 if a target is missed.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import typer
from PIL import Image, ImageFilter

import gcbm_serve
from benchmarks.checks import Check, conclude
from benchmarks.review import read_test_split

_MODEL = "blood-cells-frozen"
_BATCHES, _BATCH, _SPOILED = 100, 500, 1000


def _cast(gains: tuple[float, float, float], image: Image.Image) -> Image.Image:
    return Image.fromarray((np.asarray(image) * gains).clip(0, 255).astype(np.uint8))


_FAULTS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "blue cast": partial(_cast, (0.85, 1, 1.15)),
    "red cast": partial(_cast, (1.15, 1, 0.85)),
    "strong blue cast": partial(_cast, (0.7, 1, 1.3)),
    "strong red cast": partial(_cast, (1.3, 1, 0.7)),
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
}


def _scored(folder: Path, files: list[Path], fault: Callable[[Image.Image], Image.Image]) -> pa.Table:
    """A row for each of `files`, in their order."""
    if not folder.is_dir():
        folder.mkdir(parents=True)
        for number, file in enumerate(files):
            fault(Image.open(file).convert("RGB")).save(folder / f"{number:05}.png", compress_level=1)
    gcbm_serve.score(_MODEL, folder, folder.with_suffix(".parquet"))
    return pq.read_table(folder.with_suffix(".parquet"))


def _verdicts(rows: pa.Table, scratch: Path, weights: Any = None) -> Iterator[dict[str, Any]]:
    rng, batch = np.random.default_rng(0), scratch / "batch.parquet"
    for _ in range(_BATCHES):
        chosen = rng.choice(len(rows), _BATCH, replace=weights is not None, p=weights)
        pq.write_table(rows.take(chosen), batch)
        yield gcbm_serve.drift(_MODEL, batch)


def _summary(title: str, verdicts: Iterator[dict[str, Any]]) -> tuple[float, float]:
    """The share of the batches that raise an alarm, and of those that name a colour concept."""
    alarms = [verdict["changes"] for verdict in verdicts if not verdict["passed"]]
    named = [[c["name"] for c in changes if c["drifted"] and c["kind"] == "concept"] for changes in alarms]
    colours = sum(any("colour" in name for name in names) for names in named)
    first = ", ".join(
        f"`{name}` in {n}" for name, n in Counter(names[0] for names in named if names).most_common(1)
    )
    print(f"| {title} | {len(alarms)} | {colours} | {first} |", flush=True)
    return len(alarms) / _BATCHES, colours / _BATCHES


def main(
    real_data: Path,
    keep: Annotated[
        Path | None, typer.Option(help="A folder for the scores, which a next run reuses.")
    ] = None,
) -> None:
    dataset, _ = read_test_split(real_data, _MODEL)
    files = dataset.files()
    some = [files[at] for at in np.random.default_rng(0).permutation(len(files))[:_SPOILED]]
    with TemporaryDirectory() as name:
        scratch = Path(name)
        clean = _scored((keep or scratch) / "clean", files, lambda image: image)
        spoiled = {title: _scored((keep or scratch) / title, some, fault) for title, fault in _FAULTS.items()}
        print(f"| {_BATCHES} batches of {_BATCH} | Alarms | Name a colour | Named first |\n{'|---' * 4}|")
        checks = [Check("false alarms", _summary("as they are", _verdicts(clean, scratch))[0], "<=", 0.05)]
        for title, rows in spoiled.items():
            caught, colours = _summary(title, _verdicts(rows, scratch))
            checks.append(Check(f"{title}: caught", caught, ">=", 0.95))
            if "cast" in title:
                checks.append(Check(f"{title}: a colour is named", colours, ">=", 0.95))
        for position, label in enumerate(dataset.classes):
            weights = np.where(dataset.labels == position, 2, 1)
            caught, _ = _summary(f"twice as many {label}", _verdicts(clean, scratch, weights / weights.sum()))
            checks.append(Check(f"twice as many {label}: caught", caught, ">=", 0.95))
    conclude(checks)


if __name__ == "__main__":
    typer.run(main)
