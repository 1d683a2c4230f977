"""From a run to its fastest bundle."""

import time
from dataclasses import replace
from pathlib import Path

from export.bundle.measuring import Measuring
from export.checks import GateError
from export.tuning.profiler import Profiler
from export.tuning.reduction import try_reductions
from export.tuning.report import too_slow
from export.tuning.search import Search
from export.tuning.students import try_own_student, try_small_student
from export.tuning.writing import write_tuned
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.options.export import TuneOptions
from training.calibration.goals import inheriting
from training.runs.run import open_run
from training.runs.search_set import gather_pool

EXPLORERS = (try_small_student, try_reductions, try_own_student)
"""Each proposes one kind of `Candidate` to the search."""


def tune(options: TuneOptions) -> Path:
    """Write the fastest bundle that passes, and return its folder."""
    folder, opened = Path(options.out), open_run(options.run, options.encoder)
    began = time.monotonic()
    opened = opened.with_encoder()
    opened.encoder()  # If it can't be loaded, say so before anything is read.
    data, images, embeddings, unlabelled = (
        Path(path).absolute() if path else None
        for path in (options.data, options.images, options.embeddings, options.unlabelled)
    )
    # Staged first, so that a folder that can't be written doesn't cost a whole search.
    with BUNDLE.staged(folder, options.force) as staged:
        opened = replace(opened, index=inheriting(opened.index, BUNDLE, folder))
        pool = gather_pool(opened, data, images, embeddings, options.max_images, unlabelled)
        search = Search(Profiler(opened, pool), pool, options, began)
        search.run(EXPLORERS)
        if not search.tuning.is_in_time(search.tuning.chosen.slowest):
            raise GateError(f"{too_slow(search.tuning)} No bundle was written.")
        write_tuned(staged, folder, search, Measuring(data, images))
    for finished in search.checkpoints:
        finished.unlink(missing_ok=True)
    return folder
