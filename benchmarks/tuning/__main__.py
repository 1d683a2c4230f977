"""`python -m benchmarks.tuning MODEL TUNED REAL_DATA`: a packaged model's tuned bundle on its test split."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, NamedTuple

import numpy as np
import typer

from benchmarks.checks import conclude
from benchmarks.tuning.accuracy import check_jpeg, check_novelty, compare_accuracy
from benchmarks.tuning.serving import check_rates
from benchmarks.tuning.speed import compare_speeds
from training.runs.held_out import testing_images
from training.runs.opened import open_model


class Case(NamedTuple):
    data: str
    embeddings: str
    speed: float
    tail_speed: float
    max_concept_drop: float


CASES = {
    "birds": Case(
        "cub100/CUB_200_2011", "features/cub100-dinov2s.npz", speed=5, tail_speed=1, max_concept_drop=1
    ),
    "blood-cells-frozen": Case(
        "wbcatt", "features/wbcatt-dinov2s.npz", speed=12, tail_speed=5, max_concept_drop=1
    ),
}


def main(
    model: Annotated[str, typer.Argument(help=" or ".join(CASES))],
    tuned: Annotated[str, typer.Argument(help="The bundle that gcbm tune made of it.")],
    real_data: Path,
    accuracy: Annotated[bool, typer.Option(help="Run the whole test split.")] = True,
    images: Annotated[int, typer.Option(min=0, help="How many test images to time.")] = 200,
    photos: Annotated[int, typer.Option(min=0, help="How many to check reduced JPEG decoding on.")] = 400,
) -> None:
    """Measure accuracy and speed. The exit code is 1 if a target is missed."""
    case = CASES[model]
    original = open_model(model, real_data / case.data, embeddings=real_data / case.embeddings)
    test = testing_images(original.read(), original)
    files = test.take(np.random.default_rng(0).permutation(len(test))).files()
    checks = compare_accuracy(original, tuned, test, case.max_concept_drop) if accuracy else []
    if accuracy:
        others = {one.data: "*.jpg" for one in CASES.values() if one is not case} | {"breast": "case???.*"}
        rng = np.random.default_rng(0)
        listed = {name: sorted((real_data / name).rglob(pattern)) for name, pattern in others.items()}
        foreign = {name: [own[at] for at in rng.permutation(len(own))[:100]] for name, own in listed.items()}
        checks += check_novelty(model, tuned, dict(foreign))
    with TemporaryDirectory() as scratch:
        if images:
            checks += compare_speeds(model, tuned, files[:images], case.speed, case.tail_speed, Path(scratch))
            checks += check_rates(tuned, files[: 3 * images], Path(scratch))
        if photos:
            checks += check_jpeg(tuned, files[:photos], Path(scratch))
    conclude(checks)


if __name__ == "__main__":
    typer.run(main)
