"""`gcbm calibrate`. It replaces a run or a bundle as a whole, so that its files always agree."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from export.bundle.equipping import equip
from gcbm_serve.backends.head import Head
from gcbm_serve.backends.self_test import example_of
from gcbm_serve.bundle.artifacts import BUNDLE, Kind, locate, packaged_runs
from gcbm_serve.bundle.engines import engine_folders
from gcbm_serve.bundle.manifest import AnyIndex, Manifest
from gcbm_serve.bundle.model_store import check_not_stored
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.decision.rule import Rule
from gcbm_serve.decision.track_records import described
from gcbm_serve.errors import OutputError, SettingsError
from gcbm_serve.options.export import CalibrateOptions
from gcbm_serve.records.calibration import offsets
from gcbm_serve.records.contract import HEAD_FILE
from gcbm_serve.records.trust import ANYONE, TrackRecord
from gcbm_serve.system.entry_points import call
from gcbm_serve.system.folders import copy_into, replacing
from gcbm_serve.system.storage import StrPath
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables.override_table import STORE_SUFFIXES
from training.calibration.answers import reliabilities, with_answers
from training.calibration.figures import under_new_calibration
from training.calibration.fit import Goals
from training.calibration.goals import can_retarget, parse_sensitivities, retargeted
from training.data import Ledger
from training.runs.card import measured_sections, read_card, write_card


def calibrate(options: CalibrateOptions) -> dict[str, Any]:
    return summary(recalibrate(options))


def recalibrate(options: CalibrateOptions) -> AnyIndex:
    """Fit the model's new records, and store them."""
    model, target_accuracy, answers = options.model, options.target_accuracy, options.answers
    where = options.data, options.images, options.embeddings
    kind, folder = locate(model)
    check_not_stored(folder)
    if folder.resolve() in map(Path.resolve, packaged_runs().values()):
        raise OutputError(
            f"{folder.name} comes with the package, and stays as it is. "
            f"Make a bundle of your own to calibrate, with: gcbm export {folder.name} --out BUNDLE"
        )
    with replacing(folder) as staged:  # It is read under the lock, so that no other calibration is lost.
        before = kind.read_index(folder, AnyIndex)
        kind.verify(folder, before.files, required=())
        goals = Goals.of(before.calibration)
        targets = {**goals.sensitivity, **parse_sensitivities(options.sensitivity, before.classes)}
        targets = {name: goal for name, goal in targets.items() if goal}
        goals = replace(goals, accuracy=target_accuracy or goals.accuracy, sensitivity=targets)
        is_unfitted = before.weighing.profiles is None
        to_equip = is_unfitted and (answers or not target_accuracy) and _knows_its_data(model)
        if any(where) or to_equip or not can_retarget(before.calibration, goals):
            from training.calibration.refit import recalibrated  # Only this way needs PyTorch, which is slow.
            from training.runs.opened import open_model

            opened = open_model(model, *where, options.encoder, options.config)
            index, ledger = recalibrated(before, opened, goals)
        else:
            index = under_new_calibration(retargeted(before, goals), before.calibration)
            ledger = Ledger.read(folder)
        if answers:
            index = index.model_copy(
                update={"reviewers": _learned(rule_of_stored(kind, folder, index), Path(answers))}
            )
        copy_into(staged, folder)
        if kind is BUNDLE:
            index, ledger = _with_graphs(staged, before, index), ledger and ledger.without_names()
        kind.write_index(staged, index)
        if ledger:
            ledger.write(staged)
        if card := read_card(staged):
            write_card(staged, card, measured_sections(index, ledger))
    return index


def _with_graphs(staged: Path, before: AnyIndex, index: AnyIndex) -> AnyIndex:
    """Write the graphs, which hold the rule, and the test image's answer."""
    bundle = Bundle(staged, Manifest.model_validate(index.model_dump()))
    example = example_of(bundle)
    example.write(
        staged, index, rule_of_stored(BUNDLE, staged, index).apply(example.outputs, trust=index.trust)
    )
    if engine_folders(bundle) and _in_graphs(before) != _in_graphs(index):
        notice("If your own program runs one of its engines, repeat gcbm build-engine.")
    return index.model_copy(update=equip(bundle))


def _in_graphs(model: AnyIndex) -> tuple[object, ...]:
    leanings = offsets(model.calibration.rule, len(model.classes)).tolist()
    return model.weighing, model.track_record(None), model.temperature, leanings


def rule_of_stored(kind: Kind, folder: Path, index: AnyIndex) -> Rule:
    if kind is BUNDLE:
        return Rule(index, Head(folder / HEAD_FILE))
    from training.runs.run import open_run

    return Rule(index, open_run(folder).head)


def _learned(rule: Rule, answers: Path) -> dict[str, TrackRecord]:
    if answers.suffix.lower() not in STORE_SUFFIXES:
        return with_answers(rule, answers)
    with TemporaryDirectory() as folder:
        return with_answers(rule, call("feedback", answers, Path(folder, f"{answers.name}.csv")))


def _knows_its_data(model: StrPath) -> bool:
    from training.runs.opened import open_model

    try:
        return open_model(model).data.exists()
    except SettingsError:
        return False


def summary(model: AnyIndex) -> dict[str, Any]:
    """What came of it is of test images. Without them only the coverage is known, from the others."""
    threshold, results = model.calibration.threshold, model.results
    if results and results.is_of_another_site:
        results = None
    coverage, accuracy = (results and results.figures.get(name) for name in ("coverage", "unmarked_accuracy"))

    def tested(name: str) -> dict[str, float | None]:
        figures = results.classes.get(name, {}) if results else {}
        return {key: figures[key].value if key in figures else None for key in ("sensitivity", "specificity")}

    return {
        "temperature": model.temperature,
        "threshold": threshold.confidence,
        **threshold.model_dump(mode="json", exclude={"confidence"}),
        "coverage": coverage.value if coverage else threshold.coverage,
        "accuracy": accuracy.value if accuracy else None,
        "accuracy_interval": [accuracy.low, accuracy.high] if accuracy else None,
        "images": model.calibration.evidence.images,
        "test_images": results.images if results else 0,
        "rule": [leaning.model_dump() | tested(leaning.name) for leaning in model.calibration.rule],
        "trust": model.trust,
        "reliability": reliabilities(model),
        "reviewers": {
            name: described(name, record).model_dump(exclude={"name"})
            for name, record in model.reviewers.items()
            if name != ANYONE
        },
    }
