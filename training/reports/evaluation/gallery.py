"""For each concept, the images where it is strongest and most wrong, with the place that it was read from."""

import base64
import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from gcbm_serve.errors import ImageError
from gcbm_serve.images.overlay import spotlight
from gcbm_serve.images.regions import WHOLE
from gcbm_serve.inference.locating import peaks
from gcbm_serve.system.terminal import notice, tracked
from training.reports.evaluation.subject import Subject

_EACH = 2
SIDE = 132


class Thumbnail(NamedTuple):
    kind: str
    path: str
    probability: float
    truth: float | None
    url: str


def gallery(subject: Subject) -> dict[str, list[Thumbnail]]:
    """By concept. Each picture is what the model sees of the image."""
    model, dataset, probs = subject.model, subject.dataset, subject.answers.concept_probs
    if subject.maps is None or model.preprocessing is None:
        return {}
    chosen = list(_chosen(subject))
    rows, files = np.unique([row for _, _, row in chosen]), dataset.images()
    examples: dict[str, list[Thumbnail]] = {name: [] for name in model.concepts}
    try:
        maps = dict(zip(rows, subject.maps(rows), strict=True))
        for kind, k, row in tracked("Drawing maps", chosen):
            own, image = maps[row][k], Image.fromarray(model.preprocessing(files[row]))
            url = as_url(spotlight(image, own, WHOLE, peaks(own[None], WHOLE)[0], SIDE))
            truth = None if np.isnan(label := dataset.concepts[row, k]) else float(label)
            examples[model.concepts[k]].append(Thumbnail(kind, dataset.paths[row], probs[row, k], truth, url))
    except ImageError as error:
        notice(f"The report has no maps. {error}")
        return {}
    return examples


def as_url(image: Image.Image) -> str:
    image.save(file := io.BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _chosen(subject: Subject) -> Iterator[tuple[str, int, int]]:
    """Each example's kind, concept and row."""
    probs = subject.answers.concept_probs
    errors = np.nan_to_num(np.abs(probs - subject.dataset.concepts))
    for k in range(probs.shape[1]):
        yield from (("Strongest", k, row) for row in np.argsort(-probs[:, k])[:_EACH])
        yield from (
            ("Most wrong", k, row) for row in np.argsort(-errors[:, k])[:_EACH] if errors[row, k] > 0.5
        )
