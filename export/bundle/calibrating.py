"""`gcbm calibrate`. It writes a model's index, and a bundle's test outputs and the weighing in its graphs."""

import json
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from export.bundle.equipping import equip
from gcbm_serve.bundle.artifacts import BUNDLE, Kind, locate, packaged_runs
from gcbm_serve.bundle.engines import engine_folders
from gcbm_serve.bundle.example import Expected, read_expected
from gcbm_serve.bundle.manifest import AnyIndex, Manifest
from gcbm_serve.bundle.model_store import check_not_stored
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import OutputError, SettingsError, quoted
from gcbm_serve.records.trust import Weighing
from gcbm_serve.system.entry_points import call
from gcbm_serve.system.storage import StrPath, atomic_file
from gcbm_serve.system.terminal import notice
from training.calibration.answers import reliabilities, with_answers
from training.calibration.fit import Goals, with_goals
from training.metrics.sensitivities import Sensitivities, parse_sensitivities

_STORE_SUFFIXES = (".sqlite", ".sqlite3", ".db")


def calibrate(**options: Any) -> dict[str, Any]:
    """See `gcbm_serve.calibrate`."""
    return summary(recalibrate(**options))


def recalibrate(
    model: StrPath,
    target_accuracy: float | None,
    answers: StrPath | None,
    sensitivity: Sensitivities | None,
    **where: Any,
) -> AnyIndex:
    """Fit the model's new records, and store them. `where` is for `open_model`."""
    if target_accuracy is not None and not (
        isinstance(target_accuracy, int | float) and 0 < target_accuracy < 1
    ):
        raise SettingsError(
            f"The target accuracy must lie between 0 and 1, as 0.99 does, not {quoted(target_accuracy)}."
        )
    kind, folder = locate(model)
    check_not_stored(folder)
    if folder.resolve() in map(Path.resolve, packaged_runs().values()):
        raise OutputError(
            f"{folder.name} comes with the package, and stays as it is. "
            f"Make a bundle of your own to calibrate, with: gcbm export {folder.name} --out BUNDLE"
        )
    before = index = kind.read_index(folder, AnyIndex)
    kind.verify(folder, index.files, required=())
    expected, goals = read_expected(folder), Goals.of(index.calibration)
    targets = {**goals.sensitivity, **parse_sensitivities(sensitivity, index.classes)}
    goals = Goals(target_accuracy or goals.accuracy, {name: goal for name, goal in targets.items() if goal})
    new_data = any(where[name] for name in ("data", "images", "embeddings"))
    to_equip = not index.weighs and (answers or (not target_accuracy and _knows_its_data(model)))
    if (
        index.calibration.is_fitted
        and not new_data
        and not to_equip
        and (index.calibration.evidence.logits or not targets)
    ):
        index = index.model_copy(update={"calibration": with_goals(index.calibration, index.classes, goals)})
    else:
        from training.calibration.refit import recalibrated  # Only this way needs PyTorch, which is slow.
        from training.runs.opened import open_model

        index = recalibrated(index, open_model(model, **where), goals)
    if answers:
        index = index.model_copy(update={"weighing": _learned(index, Path(answers).expanduser())})
    _store(kind, folder, before, index)
    if expected:
        Expected.of(index, expected.pixels_sha256, expected.model_outputs()).write(folder)
    return index


def _learned(model: AnyIndex, answers: Path) -> Weighing:
    if answers.suffix.lower() not in _STORE_SUFFIXES:
        return with_answers(model, answers)
    with TemporaryDirectory() as folder:
        call("feedback", answers, table := Path(folder, f"{answers.name}.csv"))
        return with_answers(model, table)


def _knows_its_data(model: StrPath) -> bool:
    from training.runs.opened import open_model

    try:
        return open_model(model).data.exists()
    except SettingsError:
        return False


def summary(model: AnyIndex) -> dict[str, Any]:
    threshold = model.calibration.threshold
    return {
        "temperature": model.temperature,
        "threshold": threshold.confidence,
        **threshold.model_dump(mode="json", exclude={"confidence"}),
        "images": model.calibration.evidence.images,
        "rule": [leaning.model_dump() for leaning in model.calibration.rule],
        "trust": model.trust,
        "reliability": reliabilities(model),
    }


def _offsets(model: AnyIndex) -> dict[str, float]:
    return {one.name: one.offset for one in model.calibration.rule if one.offset}


def _weighs(model: AnyIndex) -> tuple[object, ...]:
    """All of a model's index that its graphs hold."""
    return model.weighing, model.temperature, model.trust


def _store(kind: Kind, folder: Path, before: AnyIndex, after: AnyIndex) -> None:
    """The index is edited as plain JSON, so that it keeps whatever a later release put in it."""
    path = folder / kind.index_file
    index = after.model_dump(mode="json")
    stale = set()  # Metrics that were measured with another confidence, or other labels.
    if not before.calibration.is_fitted or before.temperature != after.temperature:
        stale = {"calibration_error"}
    if _offsets(before) != _offsets(after):
        stale = {"class_accuracy", "balanced_accuracy", "calibration_error"}
    for metrics in (index.get("metrics", {}), index.get("validation_metrics", {})):
        metrics |= dict.fromkeys(metrics.keys() & stale)
    with ExitStack() as staging:  # No file is replaced until all are written.
        staged = staging.enter_context(atomic_file(path))
        if kind is BUNDLE:
            bundle = Bundle(folder, Manifest.model_validate(index))
            index |= equip(bundle, lambda graph: staging.enter_context(atomic_file(graph)))
            if engine_folders(bundle):
                notice("If your own program runs one of its engines, repeat gcbm build-engine.")
        staged.write_text(json.dumps(index, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
