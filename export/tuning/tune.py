"""From a run to its fastest bundle."""

import time
from dataclasses import replace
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
from gcbm_serve.options.export import TuneOptions
from training.calibration.goals import inheriting
from training.runs.run import open_run
from training.runs.search_set import gather_pool

EXPLORERS = (try_student, try_reductions, try_own_student)
"""Each proposes one kind of `Candidate` to the search."""


def tune(options: TuneOptions) -> Path:
    """Write the fastest bundle that passes, and return its folder."""
    max_drop, max_latency, force = options.max_drop, options.max_latency, options.force
    max_concept_drop = max_drop if options.max_concept_drop is None else options.max_concept_drop
    folder, opened = Path(options.out), open_run(options.run, options.encoder)
    checkpoint = folder.resolve().with_name(f"{folder.resolve().name}.checkpoint")
    deadline = time.monotonic() + 60 * options.minutes
    goal = Goal(
        max_drop,
        max_concept_drop,
        deadline,
        options.int8,
        options.crop,
        max_latency,
        options.student,
        checkpoint,
    )
    opened = opened.with_encoder()
    opened.encoder()  # If it can't be loaded, say so before anything is read.
    data, images, embeddings, unlabelled = (
        Path(path).absolute() if path else None
        for path in (options.data, options.images, options.embeddings, options.unlabelled)
    )
    # Staged first, so that a folder that can't be written doesn't cost a whole search.
    with BUNDLE.staged(folder, force) as staged:
        opened = replace(opened, index=inheriting(opened.index, BUNDLE, folder))
        pool = gather_pool(opened, data, images, embeddings, options.max_images, unlabelled)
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
        write_tuned(staged, folder, search, tuning, options.reduced_jpeg)
    for finished in search.checkpoints:
        finished.unlink(missing_ok=True)
    return folder
