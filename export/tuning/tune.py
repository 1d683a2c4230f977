"""From a run to its fastest bundle."""

import math
import time
from functools import partial
from pathlib import Path

from export.checks import GateError
from export.tuning.gate import Jury
from export.tuning.own_student import try_own_student
from export.tuning.profiler import Workbench
from export.tuning.reduction import try_reductions
from export.tuning.report import too_slow
from export.tuning.search import Goal, Search
from export.tuning.small_student import try_student
from export.tuning.writing import write_tuned
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.tuning import Tuning
from gcbm_serve.errors import SettingsError, quoted
from gcbm_serve.inference.explainer import check_count
from gcbm_serve.system.storage import StrPath, atomic_folder
from training.runs.run import open_run
from training.runs.search_set import FEWEST_IMAGES, gather_pool

EXPLORERS = (try_student, try_reductions, try_own_student)
"""Each proposes one kind of `Candidate` to the search."""


def tune(
    run: StrPath,
    out: StrPath,
    *,
    encoder: str | None,
    max_drop: float,
    max_concept_drop: float | None,
    minutes: float,
    max_images: int,
    int8: bool,
    crop: bool,
    reduced_jpeg: bool | None,
    force: bool,
    max_latency: float | None,
    student: str | None,
    **where: StrPath | None,
) -> Path:
    """See `gcbm_serve.tune`. `where` is its `data`, `images`, `unlabelled` and `embeddings`."""
    max_concept_drop = max_drop if max_concept_drop is None else max_concept_drop
    _check_numbers(max_drop=max_drop, max_concept_drop=max_concept_drop, minutes=minutes)
    check_count("max_images", max_images, least=FEWEST_IMAGES)
    _check_numbers(max_latency=0 if max_latency is None else max_latency)
    folder, opened = Path(out).expanduser(), open_run(run, encoder)
    checkpoint = folder.resolve().with_name(f"{folder.resolve().name}.checkpoint")
    deadline, student = time.monotonic() + 60 * minutes, None if student == "none" else student
    goal = Goal(max_drop, max_concept_drop, deadline, int8, crop, max_latency, student, checkpoint)
    BUNDLE.check_replaceable(folder, force)
    opened = opened.with_encoder()
    opened.encoder()  # If it can't be loaded, say so before anything is read.
    paths = {name: Path(path).expanduser().absolute() if path else None for name, path in where.items()}
    # Staged first, so that a folder that can't be written doesn't cost a whole search.
    with atomic_folder(folder, BUNDLE.index_file, force) as staged:
        pool = gather_pool(opened, most=max_images, **paths)
        bench = Workbench(opened, pool)
        search = Search(bench, pool, partial(Jury, opened, pool), goal)
        search.run(EXPLORERS)
        tuning = Tuning(
            chosen=search.best,
            tried=tuple(search.tried),
            original_model_id=opened.index.model_id,
            judged_on="labels" if pool.by_labels else "agreement",
            images=max(plan.images or 0 for plan in search.tried) or pool.judged,
            max_drop=max_drop,
            max_concept_drop=max_concept_drop,
            plain_ms=1000 * search.plain_seconds,
            batch_size=bench.best_batch_size(search.best.first),
            max_latency=max_latency,
            decoding_ms=1000 * search.decoding_seconds,
        )
        if not tuning.is_in_time(tuning.chosen):
            raise GateError(f"{too_slow(tuning)} No bundle was written.")
        write_tuned(staged, folder, search, tuning, reduced_jpeg)
    for finished in search.checkpoints:
        finished.unlink(missing_ok=True)
    return folder


def _check_numbers(**numbers: float) -> None:
    for name, value in numbers.items():
        if not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise SettingsError(f"{name} must be a number from 0 up, not {quoted(value)}.")
