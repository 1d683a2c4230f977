"""`python -m benchmarks.contrast`: `versus` and `suggest` for a model of 200 classes and 400 concepts."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.checks import Check, conclude
from benchmarks.limits.wide import export_wide_model
from benchmarks.memory import peak_megabytes
from gcbm_serve import Predictor

_REQUESTS = 60


def _measure(bundle: Path) -> tuple[list[float], list[float], float]:
    """The seconds of each correction without the two and with them, and the peak memory in MB."""
    model, rng = Predictor.load(bundle), np.random.default_rng(0)
    plain, elaborate = list[float](), list[float]()
    for number in range(_REQUESTS):
        first = model.predict(bundle.with_name(f"{number}-0.png"))
        overrides = dict.fromkeys(rng.choice(model.concepts, number % 10, replace=False).tolist(), 1)
        other = str(rng.choice(model.classes))
        for seconds, suggest, versus in ((plain, 0, None), (elaborate, 3, other)):
            start = time.perf_counter()
            model.intervene(first, overrides, suggest=suggest, versus=versus)
            seconds.append(time.perf_counter() - start)
    return plain, elaborate, peak_megabytes()


def main() -> None:
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        plain, elaborate, peak = fresh.submit(_measure, export_wide_model(Path(folder))).result()
    print(f"Median ms: {1000 * np.median(plain):.1f} to correct, {1000 * np.median(elaborate):.1f} with both")
    conclude([Check("The slowest, in seconds", max(elaborate), "<", 0.3), Check("Peak MB", peak, "<", 500)])


if __name__ == "__main__":
    main()
