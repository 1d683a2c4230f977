"""From a run to its fastest bundle."""

import math
import time
from pathlib import Path

from export.tuning.jury import Jury
from export.tuning.pool import FEWEST_IMAGES, gather_pool
from export.tuning.search import Goal, Search
from export.tuning.workbench import Workbench
from export.tuning.writing import write_tuned
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.tuning import Tuning
from gcbm_serve.errors import SettingsError, quoted
from gcbm_serve.system.storage import StrPath, atomic_folder
from training.run import open_run


def tune(
    run: StrPath,
    out: StrPath,
    *,
    data: StrPath | None = None,
    images: StrPath | None = None,
    embeddings: StrPath | None = None,
    encoder: str | None = None,
    max_drop: float = 0.5,
    max_concept_drop: float | None = None,
    minutes: float = 20,
    max_images: int = 8000,
    int8: bool = True,
    crop: bool = True,
    reduced_jpeg: bool | None = None,
    force: bool = False,
) -> Path:
    """See `gcbm_serve.tune`."""
    max_concept_drop = max_drop if max_concept_drop is None else max_concept_drop
    _check_numbers(max_drop=max_drop, max_concept_drop=max_concept_drop, minutes=minutes)
    if not isinstance(max_images, int) or max_images < FEWEST_IMAGES:
        raise SettingsError(
            f"max_images must be a whole number from {FEWEST_IMAGES} up, not {quoted(max_images)}."
        )
    goal = Goal(max_drop, max_concept_drop, time.monotonic() + 60 * minutes, int8, crop)
    folder, opened = Path(out).expanduser(), open_run(run)
    BUNDLE.check_replaceable(folder, force)
    opened = opened.with_encoder(encoder)
    original = opened.encoder(encoder)
    data, images, embeddings = (
        Path(p).expanduser().absolute() if p else None for p in (data, images, embeddings)
    )
    # Staged first, so that a folder that can't be written doesn't cost a whole search.
    with atomic_folder(folder, BUNDLE.index_file, force) as staged:
        pool = gather_pool(opened, original, data, images, embeddings, max_images)
        bench = Workbench(opened, original, encoder, pool)
        jury = Jury(opened, pool)
        search = Search(bench, pool, jury, goal)
        search.run()
        tuning = Tuning(
            chosen=search.best,
            tried=tuple(search.tried),
            original_model_id=opened.index.model_id,
            judged_on="labels" if jury.by_labels else "agreement",
            images=jury.size,
            max_drop=max_drop,
            max_concept_drop=max_concept_drop,
            plain_ms=1000 * search.plain_seconds,
            batch_size=bench.best_batch_size(search.best.first),
        )
        write_tuned(staged, folder, bench, search, pool, tuning, reduced_jpeg)
    return folder


def _check_numbers(**numbers: float) -> None:
    for name, value in numbers.items():
        if not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise SettingsError(f"{name} must be a number from 0 up, not {quoted(value)}.")
