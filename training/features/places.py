"""From points and masks on the user's images to weights on the positions of a feature map."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from gcbm_serve.errors import DataError, ImageError
from gcbm_serve.images.decoding import image_size
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.images.regions import Box, Region, fitting_mask, pixel_box
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.places import Point
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables.points import read_points
from training.data import Dataset, DataSettings
from training.data.reading.image_files import paths_in_data
from training.data.records.findings import Findings, count
from training.data.records.listing import Entry, Listing, Request
from training.data.records.regions import ImageFile, Regions

_SPREAD = 0.05  # Of a point, as a share of the map's side.
_SAMPLES = 8  # Of a mask, along each side of a position.

Pointed = list[tuple[int, Point]]
"""One image's points, each with its question."""


def with_places(dataset: Dataset, settings: DataSettings, preprocessing: Preprocessing, grid: int) -> Dataset:
    """A mask is for every question of its image that has no point."""
    points, places = _points(dataset, settings), np.full(len(dataset), None, object)
    masks = Regions(dataset.root, dataset.columns, [settings.masks]) if settings.masks else None
    for row, image in enumerate(dataset.images()):
        mask, pointed = masks[row] if masks else None, points.get(dataset.paths[row], [])
        assert not isinstance(mask, Box)  # Reading the data refuses those.
        if mask or pointed:
            try:
                weights = _weights(image, mask, pointed, preprocessing, len(dataset.schema.questions), grid)
            except ImageError as error:
                raise DataError(f"Can't tell where to look in {image}. {error}") from error
            places[row] = weights.astype(np.float16) if weights.any() else None
    return replace(dataset, places=places)


def placed_rows(dataset: Dataset) -> np.typing.NDArray[np.intp]:
    """The training images that say where to look."""
    places = () if dataset.places is None else dataset.places
    return np.intersect1d(np.flatnonzero([one is not None for one in places]), dataset.rows("train"))


def taught_questions(dataset: Dataset) -> tuple[str, ...]:
    if dataset.places is None or not len(rows := placed_rows(dataset)):
        return ()
    taught = np.any([one.any(1) for one in dataset.places[rows]], axis=0)
    return tuple(dataset.schema.questions[at].name for at in np.flatnonzero(taught))


def describe_places(dataset: Dataset, settings: DataSettings) -> None:
    if taught := taught_questions(dataset):
        notice(
            f"{count(len(placed_rows(dataset)), 'training image')} show where to look, for {len(taught)} of "
            f"the {len(dataset.schema.questions)} groups and lone concepts."
        )
    elif settings.says_where:
        raise DataError(
            "No point or mask is on a training image, within the part of it that the model sees. "
            "Point at training images, or keep the whole of each with --fit pad."
        )


def _points(dataset: Dataset, settings: DataSettings) -> dict[str, Pointed]:
    """By path. A reviewer's later point for a question replaces the earlier ones."""
    question_of, found = dataset.schema.question_by_name, defaultdict[str, Pointed](list)
    if settings.points:
        listed = list(read_points(settings.points, dataset.schema))
        data = Listing(dataset.root, [Entry("", path, "") for path in dataset.paths])
        request = Request(settings, Findings(), needs_images=False)
        paths = paths_in_data(
            [Entry("", one.path, "") for one in listed], settings.points.parent, data, request
        )
        for path, one in zip(paths, listed, strict=True):
            found[path].append((question_of[one.name], one.point))
        if unknown := found.keys() - set(dataset.paths):
            notice(f"{settings.points} names {len(unknown):,} images that the data lacks: {min(unknown)}")
    for correction in dataset.corrections:
        own = {question_of[name]: point for name, point in correction.points.items() if name in question_of}
        found[correction.path] = [*(old for old in found[correction.path] if old[0] not in own), *own.items()]
    return found


def _weights(
    image: ImageFile, mask: Path | None, pointed: Pointed, how: Preprocessing, questions: int, grid: int
) -> Floats:
    """`[Q, P]`. Each row sums to 1, or to 0 if nothing in view marks its question."""
    file, roi = (image.image, image.roi) if isinstance(image, Region) else (image, None)
    size = image_size(file, upright=True)
    window = how.window(size, pixel_box(roi, size, how.roi_margin or 0))
    weights, centres = np.zeros((questions, grid, grid), np.float32), (np.arange(grid) + 0.5) / grid
    for question, point in pointed:
        in_view = np.subtract(point, window[:2]) / np.subtract(window[2:], window[:2])
        if ((in_view >= 0) & (in_view <= 1)).all():
            across, down = np.exp(-0.5 * np.square((centres - in_view[:, None]) / max(_SPREAD, 0.3 / grid)))
            weights[question] += np.outer(down, across)
    if mask:
        marked, side = fitting_mask(mask, size).convert("L"), _SAMPLES * grid
        extent = np.multiply(window, marked.size * 2).tolist()
        seen = marked.transform((side, side), Image.Transform.EXTENT, extent).reduce(_SAMPLES)
        weights[~weights.any((1, 2))] = np.asarray(seen)
    flat = weights.reshape(questions, -1)
    return np.asarray(flat / flat.sum(1, keepdims=True).clip(min=1e-12))
