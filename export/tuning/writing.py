"""From the plan that a search chose to the files of a bundle."""

import hashlib
import math
from pathlib import Path

from export.bundle import describe, finish_bundle, write_graphs
from export.checks.fidelity import Tolerances
from export.checks.samples import Samples
from export.tuning.jury import answers_of
from export.tuning.large_jpegs import LEAST_AGREEMENT, jpeg_agreement
from export.tuning.pool import SearchSet
from export.tuning.report import card_section
from export.tuning.search import Search
from export.tuning.workbench import Workbench
from gcbm_serve.backends import open_backend
from gcbm_serve.backends.base import Backend
from gcbm_serve.backends.cascade import sureness
from gcbm_serve.bundle.manifest import Fidelity, Manifest, Parity
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.bundle.tuning import FIRST_STAGE, Stage, Tuning
from training.calibration.baseline import fit_baseline
from training.calibration.fit import fit_triage
from training.calibration.novelty import fit_novelty
from training.card import model_card
from training.measuring.blanks import blank_frames
from training.run import Run

# The search has judged these very graphs on far more images, so their fidelity is only recorded.
_NO_LIMITS = Tolerances(top1_agreement=0, concept_drift=math.inf, override_drift=math.inf)


def write_tuned(
    staged: Path,
    final: Path,
    bench: Workbench,
    search: Search,
    pool: SearchSet,
    tuning: Tuning,
    reduced_jpeg: bool | None,
) -> None:
    run, plan = bench.run, tuning.chosen
    parity, fidelity = _write_stage(staged, plan.main, bench, search)
    if plan.cascade:
        (staged / FIRST_STAGE).mkdir()
        _, measured = _write_stage(staged / FIRST_STAGE, plan.cascade.first, bench, search)
        fidelity |= {f"{FIRST_STAGE}/{file}": found for file, found in measured.items()}
    manifest = describe(run, staged, final, parity).model_copy(
        update={"precision": plan.main.precision, "fidelity": fidelity, "tuning": tuning}
    )
    backend = open_backend("cpu", Bundle(staged, manifest))
    if reduced_jpeg is not False:
        manifest = _with_jpeg_choice(manifest, backend, pool, forced=bool(reduced_jpeg))
    if bench.is_reduced(plan.first):
        manifest = manifest.model_copy(update=_refitted(run, search, pool, backend))
    if plan.first != bench.plain or manifest.preprocessing.reduced_jpeg:
        # The run's test results are not this model's, and a state of one must not pass for the other's.
        manifest = manifest.model_copy(update={"model_id": _identity(manifest), "metrics": {}})
    finish_bundle(Bundle(staged, manifest), f"{run.card() or model_card(run.index)}\n{card_section(tuning)}")


def _write_stage(
    folder: Path, stage: Stage, bench: Workbench, search: Search
) -> tuple[Parity, dict[str, Fidelity]]:
    adapter = search.fitted[stage].adapter if bench.is_reduced(stage) else None
    is_int8 = stage.precision == "int8"
    samples = Samples(bench.check, bench.calibration if is_int8 else None)
    limits = _NO_LIMITS if is_int8 else None
    return write_graphs(folder, bench.run, bench.encoder_of(stage), bench.head, samples, limits, adapter)


def _with_jpeg_choice(manifest: Manifest, backend: Backend, pool: SearchSet, forced: bool) -> Manifest:
    assert manifest.tuning is not None
    preprocessing = manifest.preprocessing
    agreement = jpeg_agreement(pool.dataset.files(), preprocessing, backend.run)
    reduced = forced or (agreement is not None and agreement >= LEAST_AGREEMENT)
    return manifest.model_copy(
        update={
            "preprocessing": preprocessing.model_copy(update={"reduced_jpeg": reduced}),
            "tuning": manifest.tuning.model_copy(update={"jpeg_agreement": agreement}),
        }
    )


def _refitted(run: Run, search: Search, pool: SearchSet, backend: Backend) -> dict[str, object]:
    """The triage and the baseline: a reduced stage's answers are spread otherwise than the original's."""
    plan, earlier = search.best, run.index.triage
    features = search.fitted[plan.first].features
    if plan.cascade:
        features = search.mixed(features, sureness(answers_of(run.model, features)) < plan.cascade.threshold)
    answers, train, val = (
        answers_of(run.model, features),
        pool.dataset.rows("train"),
        pool.dataset.rows("val"),
    )
    blanks = backend.run(blank_frames(search.tried[0].main.size)).state
    if not pool.labelled:  # Nor need these images be like the training images, so the baseline stays.
        novelty = fit_novelty(answers.state[train], answers.state[val], blanks)
        return {"triage": earlier and earlier.model_copy(update={"novelty": novelty})}
    held_out, labels = answers.take(val), pool.dataset.labels[val]
    triage = fit_triage(answers.state[train], held_out.state, held_out.class_logits, labels, earlier, blanks)
    classes, concepts = run.index.classes, run.index.concepts
    baseline = fit_baseline(classes, concepts, triage, held_out, labels, pool.dataset.labels[train])
    return {"triage": triage, "baseline": baseline}


def _identity(manifest: Manifest) -> str:
    """An adapter's weights exist only in its graph, so here the graphs' hashes stand for them."""
    threshold = manifest.cascade and manifest.cascade.threshold
    parts = (
        manifest.model_id,
        sorted(manifest.files.items()),
        threshold,
        manifest.preprocessing.reduced_jpeg,
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
