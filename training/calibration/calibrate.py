"""Calibrating a run or bundle anew. Only its index and its test image's outputs are written."""

import json
from pathlib import Path
from typing import Any

from gcbm_serve.bundle.artifacts import Kind, locate, packaged_runs
from gcbm_serve.bundle.example import Expected, read_expected
from gcbm_serve.bundle.manifest import AnyIndex
from gcbm_serve.errors import OutputError, SettingsError, quoted
from gcbm_serve.model.calibration import Calibration
from gcbm_serve.model.rates import Rate
from gcbm_serve.system.storage import StrPath, atomic_file
from training.calibration.confidence import choose_threshold
from training.calibration.fit import target_of


def calibrate(
    model: StrPath,
    data: StrPath | None = None,
    *,
    target_accuracy: float | None = None,
    images: StrPath | None = None,
    embeddings: StrPath | None = None,
    encoder: str | None = None,
) -> dict[str, Any]:
    """See `gcbm_serve.calibrate`."""
    return summary(recalibrate(model, data, target_accuracy, images, embeddings, encoder))


def recalibrate(
    model: StrPath,
    data: StrPath | None,
    target_accuracy: float | None,
    images: StrPath | None,
    embeddings: StrPath | None,
    encoder: str | None,
) -> Calibration:
    """Fit the model's new record, and store it."""
    if target_accuracy is not None and not (
        isinstance(target_accuracy, int | float) and 0 < target_accuracy < 1
    ):
        raise SettingsError(
            f"The target accuracy must lie between 0 and 1, as 0.99 does, not {quoted(target_accuracy)}."
        )
    kind, folder = locate(model)
    if folder.resolve() in map(Path.resolve, packaged_runs().values()):
        raise OutputError(
            f"{folder.name} comes with the package, and stays as it is. "
            f"Make a bundle of your own to calibrate, with: gcbm export {folder.name} --out BUNDLE"
        )
    index = kind.read_index(folder, AnyIndex)
    kind.verify(folder, index.files, required=())
    expected = read_expected(folder)
    earlier, target = index.triage, target_accuracy or target_of(index.triage)
    if earlier and not any((data, images, embeddings)):
        triage = earlier.model_copy(update={"threshold": choose_threshold(earlier.evidence, target)})
        baseline = index.baseline
    else:
        from training.calibration.refit import (
            refit,  # Only this way needs PyTorch, which takes seconds to load.
        )

        triage, baseline = refit(model, data, target, images, embeddings, encoder)
    same_temperature = bool(earlier and earlier.temperature == triage.temperature)
    _store(kind, folder, triage, baseline, same_temperature)
    if expected:
        calibrated = index.model_copy(update={"triage": triage})
        Expected.of(calibrated, expected.pixels_sha256, expected.model_outputs()).write(folder)
    return triage


def summary(triage: Calibration) -> dict[str, Any]:
    return {
        "temperature": triage.temperature,
        "threshold": triage.threshold.confidence,
        **triage.threshold.model_dump(mode="json", exclude={"confidence"}),
        "images": triage.evidence.images,
    }


def _store(
    kind: Kind, folder: Path, triage: Calibration, baseline: tuple[Rate, ...], same_temperature: bool
) -> None:
    """The file is edited as plain JSON, so that it keeps whatever a later release put in it."""
    path = folder / kind.index_file
    index = json.loads(path.read_bytes())
    index["triage"] = triage.model_dump(mode="json")
    index["baseline"] = [rate.model_dump() for rate in baseline]
    if not same_temperature:
        for metrics in (index.get("metrics", {}), index.get("validation_metrics", {})):
            if "calibration_error" in metrics:
                metrics["calibration_error"] = None  # It was that of another confidence.
    with atomic_file(path) as staged:
        staged.write_text(json.dumps(index, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
