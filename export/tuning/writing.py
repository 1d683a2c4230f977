"""From the plan that a search chose to the files of a bundle."""

import hashlib
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from export.bundle.measuring import Measuring
from export.bundle.writing import CheckedStage, checked_stage, describe, write_bundle
from export.checks.fidelity import Tolerances
from export.checks.images import ExportImages
from export.graph.composing import serialized
from export.graph.parts import ModelParts
from export.graph.whole import whole_graph
from export.tuning.report import card_section
from export.tuning.search import Search
from gcbm_serve.backends.cascade import sureness
from gcbm_serve.backends.onnx_runtime import cpu_session, run_graph
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.bundle.tuning import FIRST_STAGE, Stage
from gcbm_serve.images.preprocessing import Pixels, Preprocessing, sides
from gcbm_serve.records.contract import PIXELS, Array, Outputs
from gcbm_serve.system.terminal import tracked
from training.calibration.calibrate import Answered, calibrate
from training.calibration.fit import Goals
from training.calibration.novelty import blank_frames, fit_novelty
from training.runs.search_set import SearchSet, head_for

# The search has judged these very graphs on far more images, so their fidelity is only recorded.
_NO_LIMITS = Tolerances(top1_agreement=0, concept_drift=math.inf, override_drift=math.inf)
LEAST_AGREEMENT = 0.995
_FEWEST, _MOST = 200, 400  # Fewer couldn't show one answer in 200.

Answering = Callable[[Pixels], Outputs]


def write_tuned(staged: Path, final: Path, search: Search, where: Measuring) -> None:
    run, tuning, reduced_jpeg = search.profiler.run, search.tuning, search.options.reduced_jpeg
    plan = tuning.chosen
    encoders, fidelity, parity = _checked(plan.main, search)
    if plan.cascade:
        first = _checked(plan.cascade.first, search)
        encoders |= {f"{FIRST_STAGE}/{file}": encoder for file, encoder in first.encoders.items()}
        fidelity |= {f"{FIRST_STAGE}/{file}": found for file, found in first.fidelity.items()}
    parts = ModelParts(search.profiler.head, encoders)
    manifest = describe(
        run, parts, final, parity, precision=plan.main.precision, fidelity=fidelity, tuning=tuning
    )
    session = cpu_session(serialized(whole_graph(parts, manifest)))

    def answer(pixels: Pixels) -> Outputs:
        return Outputs.of(run_graph(session, {PIXELS: pixels}))

    if reduced_jpeg is not False and not manifest.preprocessing.needs_roi:  # A region is decoded whole.
        manifest = _with_jpeg_choice(manifest, answer, search.pool, forced=bool(reduced_jpeg))
    measuring = None
    if plan.first in search.fitted:
        manifest = _recalibrated(manifest, search, answer)
    if plan.first != search.profiler.plain or manifest.preprocessing.reduced_jpeg:
        # A state of this model must not pass for one of the run's.
        manifest = manifest.model_copy(update={"model_id": _identity(manifest)})
        measuring = where._replace(is_calibrated=plan.first in search.fitted)
    write_bundle(staged, parts, manifest, run, measuring, card_section(tuning))


def _checked(stage: Stage, search: Search) -> CheckedStage:
    profiler, adapter = search.profiler, search.fitted[stage].adapter if stage in search.fitted else None
    is_int8 = stage.precision == "int8"
    images = ExportImages(profiler.check, profiler.calibration if is_int8 else None)
    limits = _NO_LIMITS if is_int8 else None
    return checked_stage(profiler.run, profiler.encoder_of(stage), profiler.head, images, limits, adapter)


def _with_jpeg_choice(manifest: Manifest, answer: Answering, pool: SearchSet, forced: bool) -> Manifest:
    assert manifest.tuning is not None
    preprocessing, files = manifest.preprocessing, pool.dataset.files()[: pool.judged]
    agreement = jpeg_agreement(files, preprocessing, lambda some: manifest.decide(answer(some).class_logits))
    reduced = forced or (agreement is not None and agreement >= LEAST_AGREEMENT)
    return manifest.model_copy(
        update={
            "preprocessing": preprocessing.model_copy(update={"reduced_jpeg": reduced}),
            "tuning": manifest.tuning.model_copy(update={"jpeg_agreement": agreement}),
        }
    )


def _recalibrated(manifest: Manifest, search: Search, answer: Answering) -> Manifest:
    """A candidate's answers are spread otherwise than the original's."""
    plan, run = search.tuning.chosen, search.profiler.run
    index, head, features = run.index, head_for(run), search.fitted[plan.first].features
    dataset = search.pool.dataset.take(np.arange(len(features)))
    if plan.cascade:
        features = search.mixed(features, sureness(head(head.states(features))) < plan.cascade.threshold)
    answers, train, val = head(head.states(features)), dataset.rows("train"), dataset.rows("val")
    blanks = answer(blank_frames(run.encoder().preprocessing.size)).state
    held_out, others = np.split(answers.state, [search.pool.unseen])
    calibration = manifest.calibration.model_copy(update={"novelty": fit_novelty(others, held_out, blanks)})
    manifest = manifest.model_copy(update={"calibration": calibration})
    # Without labelled images that the model never learned from, the run's own measurements stay.
    if not search.pool.labelled or index.settings.learn_from_validation:
        return manifest
    trained_on = Answered(dataset.take(train), answers.take(train).take)
    return calibrate(manifest, answers.take(val), dataset.take(val), Goals.of(calibration), trained_on)


def _identity(manifest: Manifest) -> str:
    """An adapter's weights exist only in its graph, so here the graphs' hashes stand for them."""
    threshold = manifest.cascade and manifest.cascade.threshold
    parts = manifest.model_id, sorted(manifest.files.items()), threshold, manifest.preprocessing.reduced_jpeg
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def jpeg_agreement(
    files: Iterable[Path], preprocessing: Preprocessing, label: Callable[[Pixels], Array]
) -> float | None:
    """The share of the large JPEGs among `files` whose class stays. None if there are too few to tell."""
    # Halving is the least that the decoder can do, and twice `resize` must be left.
    least = 4 * max(sides(preprocessing.resize))
    large = list(islice((file for file in files if _jpeg_side(file) >= least), _MOST))
    if len(large) < _FEWEST:
        return None
    ways = [preprocessing.model_copy(update={"reduced_jpeg": reduced}) for reduced in (False, True)]
    checked = tracked("Checking reduced JPEG decoding", large)
    whole, reduced = np.transpose([label(np.stack([way(file) for way in ways])) for file in checked])
    return float(np.mean(whole == reduced))


def _jpeg_side(file: Path) -> int:
    with suppress(OSError), Image.open(file, formats=["JPEG"]) as image:
        return int(min(image.size))
    return 0
