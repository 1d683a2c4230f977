"""What tuning costs on the test split, and what reduced JPEG decoding changes."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.checks import Check
from export.tuning.writing import LEAST_AGREEMENT, jpeg_agreement
from gcbm_serve import Predictor
from gcbm_serve.monitoring.gate import ONE_SIDED, Bootstrap, Measure
from gcbm_serve.records.calibration import Assessor
from gcbm_serve.records.contract import Outputs
from training.data import Dataset
from training.metrics.intervals import concept_macro_f1
from training.metrics.interventions import Interventions
from training.runs.opened import OpenedModel, open_model

_PHOTO_SIDE = 2304
_DRAWS = 5


def compare_accuracy(run: OpenedModel, tuned: str, test: Dataset, max_concept_drop: float) -> list[Check]:
    bootstrap = Bootstrap(test.units())
    old = _measures(run, test, bootstrap)
    new = _measures(open_model(tuned, run.data), test, bootstrap)
    found = {name: bootstrap.change(old[name], new[name], ONE_SIDED).in_points() for name in old}
    print(f"| On {len(test):,} test images | Original | Tuned | Difference, 90% interval |\n{'|---' * 4}|")
    for name, difference in found.items():
        print(f"| {name} | {100 * old[name][0]:.2f} | {100 * new[name][0]:.2f} | {difference} |")
    elsewhere = _in_openvino(tuned, test, bootstrap)
    there = {name: bootstrap.change(old[name], elsewhere[name], ONE_SIDED).in_points() for name in elsewhere}
    print("\nIn OpenVINO:", {name: str(difference) for name, difference in there.items()}, end="\n\n")
    return [
        Check(f"{name}: points lost on the {backend} backend", -lost[name].points, "<=", limit)
        for backend, lost in (("cpu", found), ("openvino", there))
        for name, limit in (("Accuracy", 0.5), ("Concept macro F1", max_concept_drop))
    ]


def _in_openvino(tuned: str, test: Dataset, bootstrap: Bootstrap) -> dict[str, Measure]:
    """Tuning judged the graphs in ONNX Runtime, which rounds int8 a little otherwise."""
    model = Predictor.load(tuned, "openvino")
    answers = Outputs.joined(model.run(model.manifest.preprocessing(file)[None]) for file in test.files())
    return {
        "Accuracy": bootstrap.mean(model.manifest.decide(answers.class_logits) == test.labels),
        "Concept macro F1": concept_macro_f1(bootstrap, answers.concept_probs, test),
    }


def _measures(model: OpenedModel, test: Dataset, bootstrap: Bootstrap) -> dict[str, Measure]:
    answers = model.answers(test)
    corrections = Interventions(model.rule, answers.state, test)
    corrected = [
        corrections.correct(ranks, round(corrections.questions / 4))[0].labels == test.labels
        for ranks in corrections.random_ranks(_DRAWS)
    ]
    right = answers.labels == test.labels
    unmarked = np.array(
        [reason is None for reason in Assessor(model.description.calibration)(answers).reasons]
    )
    return {
        "Accuracy": bootstrap.mean(right),
        "Concept macro F1": concept_macro_f1(bootstrap, answers.concept_probs, test),
        "Accuracy with a quarter of the groups corrected": bootstrap.mean(np.mean(corrected, 0)),
        "Answers not marked for review": bootstrap.mean(unmarked),
        "Accuracy of those": bootstrap.mean(right & unmarked) / bootstrap.mean(unmarked),
    }


def check_jpeg(tuned: str, files: Sequence[Path], scratch: Path) -> list[Check]:
    """On test images enlarged to 5 megapixels, with a sensor's noise."""
    model = Predictor.load(tuned, "cpu")
    noise = np.random.default_rng(0).integers(-6, 7, (_PHOTO_SIDE, _PHOTO_SIDE, 1), np.int16)
    photos = [scratch / f"photo{number}.jpg" for number in range(len(files))]
    for file, photo in zip(files, photos, strict=True):
        with Image.open(file) as image:
            enlarged = np.asarray(image.convert("RGB").resize(noise.shape[:2], Image.Resampling.BILINEAR))
        Image.fromarray((enlarged + noise).clip(0, 255).astype(np.uint8)).save(photo, quality=90)
    for reduced in (False, True):
        prepare = model.manifest.preprocessing.model_copy(update={"reduced_jpeg": reduced})
        start = time.perf_counter()
        count = len([prepare(photo) for photo in photos[:20]])
        milliseconds = 1000 * (time.perf_counter() - start) / count
        print(f"Reduced decoding {'on' if reduced else 'off'}: {milliseconds:.0f} ms a photo")
    agreement = jpeg_agreement(photos, model.manifest.preprocessing, model.run)
    return [Check("Classes that reduced decoding leaves alone", agreement or np.nan, ">=", LEAST_AGREEMENT)]


def check_novelty(original: str, tuned: str, foreign: dict[str, Sequence[Path]]) -> list[Check]:
    """On images of other domains, and on blank and noise frames that neither training nor tuning draws."""
    rng, models = np.random.default_rng(7), [Predictor.load(name, "cpu") for name in (original, tuned)]
    kinds: dict[str, Sequence[Any]] = {
        **foreign,
        "blanks": [np.full((240, 240, 3), rng.integers(256, size=3), np.uint8) for _ in range(25)],
        "noise": [rng.integers(0, most, (240, 240, 3), np.uint8) for most in rng.integers(30, 257, 25)],
    }
    checks = []
    for kind, images in kinds.items():
        before, after = (
            np.array([(one.novelty or 0) > 1 for one in m.predict_batch(images)]) for m in models
        )
        checks.append(
            Check(f"{kind}: still novel, of the {before.sum()} that were", after[before].mean(), ">=", 0.98)
        )
    return checks
