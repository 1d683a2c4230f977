"""The training images that a bundle holds if it was exported with `--similar`, and the nearest of them."""

import base64
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import SettingsError
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.prediction import SimilarImage

STATES_FILE, PICTURES_FILE = "similar/states.npz", "similar/pictures.zip"
_DIRECTIONS, _SHORTLIST, _SAMPLE = 64, 400, 5000


def has_training_images(model: Manifest) -> bool:
    return STATES_FILE in model.files


def write_training_images(
    bundle: Path,
    states: Floats,
    paths: Sequence[str],
    labels: Sequence[str],
    pictures: Iterable[bytes | None],
) -> None:
    """`pictures` has a JPEG for each, or None."""
    points = _unit(states - (mean := states.mean(0)))
    directions = np.linalg.svd(points[:: 1 + len(points) // _SAMPLE], full_matrices=False)[2][:_DIRECTIONS]
    (bundle / STATES_FILE).parent.mkdir()
    named = {"paths": "\0".join(paths), "labels": "\0".join(labels)}
    texts: dict[str, Any] = {
        name: np.frombuffer(text.encode(errors="replace"), np.uint8) for name, text in named.items()
    }
    np.savez(
        bundle / STATES_FILE, mean=mean, directions=directions, points=points.astype(np.float16), **texts
    )
    with zipfile.ZipFile(bundle / PICTURES_FILE, "w") as archive:
        for row, picture in enumerate(pictures):
            if picture:
                archive.writestr(f"{row}.jpg", picture)


class TrainingImages:
    """A few principal directions make a shortlist, and the whole states rank it."""

    def __init__(self, bundle: Bundle) -> None:
        if not has_training_images(bundle.manifest):
            raise SettingsError(
                "This bundle holds no training images, so it has no similar cases. "
                "Make one that does with: gcbm export RUN --similar --out BUNDLE"
            )
        with np.load(bundle.folder / STATES_FILE) as arrays:
            self._mean, self._directions, self._points = (
                arrays[name] for name in ("mean", "directions", "points")
            )
            self._paths, self._labels = (
                arrays[name].tobytes().decode().split("\0") for name in ("paths", "labels")
            )
        parts = np.array_split(self._points, 1 + len(self._points) // _SAMPLE)
        self._reduced = np.concatenate([part.astype(np.float32) @ self._directions.T for part in parts])
        self._row_of = {path: row for row, path in enumerate(self._paths)}
        self._pictures = zipfile.ZipFile(bundle.folder / PICTURES_FILE)

    def nearest(self, states: Floats, count: int) -> list[list[SimilarImage]]:
        return [self._nearest(point, count) for point in _unit(states - self._mean)]

    def picture(self, path: str) -> str:
        """As a `data:` URL, which is blank if there is none."""
        try:
            content = self._pictures.read(f"{self._row_of[path]}.jpg")
        except KeyError:
            return ""
        return f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"

    def _nearest(self, point: Floats, count: int) -> list[SimilarImage]:
        # Not `@`: BLAS would wake threads, which then spin on the cores that the encoder needs.
        rough = np.einsum("nr,r->n", self._reduced, np.einsum("rs,s->r", self._directions, point))
        rows = np.sort(np.argpartition(-rough, min(_SHORTLIST, len(rough) - 1))[:_SHORTLIST])
        distances = (1 - np.einsum("ns,s->n", self._points[rows].astype(np.float32), point)).clip(0, 2)
        return [
            SimilarImage(path=self._paths[rows[at]], label=self._labels[rows[at]], distance=distances[at])
            for at in np.argsort(distances, kind="stable")[:count]
        ]


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12))
