"""Calibrating a run or bundle anew. Only its index and its test image's outputs are written."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_serve.bundle.artifacts import locate, packaged_runs
from gcbm_serve.bundle.example import Expected, read_expected
from gcbm_serve.bundle.manifest import AnyIndex
from gcbm_serve.errors import OutputError, SettingsError, quoted
from gcbm_serve.model.calibration import Calibration
from gcbm_serve.system.storage import StrPath, write_text
from gcbm_serve.system.terminal import notice
from training.calibration.fit import choose_threshold, recalibrated, target_of
from training.calibration.novelty import blank_frames, fit_novelty, sample_rows

_MANY_NOVEL = 0.1  # Ten times the share that the limit allows on images like the training images.


def calibrate(**options: Any) -> dict[str, Any]:
    """See `gcbm_serve.calibrate`."""
    return summary(recalibrate(**options))


def recalibrate(model: StrPath, target_accuracy: float | None, **where: Any) -> Calibration:
    """Fit the model's new record, and store it. `where` is for `open_model`."""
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
    if earlier and not any(where[name] for name in ("data", "images", "embeddings")):
        threshold = choose_threshold(earlier.evidence, target)
        index = index.model_copy(update={"triage": earlier.model_copy(update={"threshold": threshold})})
    else:
        index = index.model_copy(update=_refitted(model, target, where))
    assert index.triage is not None
    _store(folder / kind.index_file, index, bool(earlier and earlier.temperature == index.triage.temperature))
    if expected:
        Expected.of(index, expected.pixels_sha256, expected.model_outputs()).write(folder)
    return index.triage


def _refitted(source: StrPath, target: float, where: dict[str, Any]) -> dict[str, Any]:
    """A new temperature, threshold and baseline. Novelty is about the training images, so it is kept."""
    from training.measuring.held_out import calibration_images  # Only this way needs PyTorch, which is slow.
    from training.measuring.opened import open_model

    opened = open_model(source, **where)
    model, (train, held_out) = opened.description, calibration_images(opened)
    answers = opened.answers(held_out)
    if model.triage:
        novelty = model.triage.novelty
    else:
        blanks = (
            opened.states_of_pixels(blank_frames(model.preprocessing.size)) if model.preprocessing else None
        )
        if len(train):
            sample = train.take(sample_rows(np.arange(len(train))))
            novelty = fit_novelty(opened.states(sample), answers.state, blanks)
        else:
            notice(
                "The data names no training images, so novelty will say how unlike these images an image is."
            )
            novelty = fit_novelty(answers.state, answers.state[:0], blanks)
    fields = recalibrated(model, novelty, answers, held_out.labels, train.labels, target)
    if (novel := fields["triage"].evidence.novel) > max(1, _MANY_NOVEL * len(held_out)):
        notice(
            f"{novel:,} of these {len(held_out):,} images are unlike the training images, and need review "
            "whatever the threshold. If they are sound, train with some of them (gcbm train --add)."
        )
    return fields


def summary(calibration: Calibration) -> dict[str, Any]:
    return {
        "temperature": calibration.temperature,
        "threshold": calibration.threshold.confidence,
        **calibration.threshold.model_dump(mode="json", exclude={"confidence"}),
        "images": calibration.evidence.images,
    }


def _store(path: Path, calibrated: AnyIndex, same_temperature: bool) -> None:
    """The file is edited as plain JSON, so that it keeps whatever a later release put in it."""
    index = json.loads(path.read_bytes()) | calibrated.model_dump(mode="json", include={"triage", "baseline"})
    if not same_temperature:
        for metrics in (index.get("metrics", {}), index.get("validation_metrics", {})):
            if "calibration_error" in metrics:
                metrics["calibration_error"] = None  # It was that of another confidence.
    write_text(path, json.dumps(index, indent=1, ensure_ascii=False) + "\n")
