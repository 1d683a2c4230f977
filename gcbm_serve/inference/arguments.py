"""What a caller gives for several images, as one image, region and set of overrides each."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.errors import ImageError, OverrideError
from gcbm_serve.images.regions import Region, is_box, with_edges
from gcbm_serve.records.boxes import BoxFormat
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.foreign import is_missing, is_tensor
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.tables.frames import images_in, is_frame, rows_of


def listed(images: Any, model: Manifest) -> list[Any]:
    if is_frame(images):
        return images_in(images, model.cases.image_columns if model.cases else ())
    axes = getattr(images, "ndim", 0)
    is_one = axes == 2 or (axes == 3 and (is_tensor(images) or images.shape[2] in (1, 3, 4)))
    if is_one or isinstance(images, str | bytes | os.PathLike) or not isinstance(images, Iterable):
        raise ImageError("predict_batch takes a list of images. For a single one, call predict.")
    return list(images)


def is_case(image: object) -> bool:
    return isinstance(image, list | tuple)


def views_of(case: Any) -> list[Any]:
    """A frame's blank cell is none."""
    return [view for view in case if not is_missing(view)] if is_case(case) else [case]


def with_facts_in(images: Any, overrides: list[Floats], model: Manifest) -> list[Floats]:
    """A frame of `images` gives the facts that the `overrides` don't."""
    facts = [group.name for group in model.groups if group.fact]
    if not (is_frame(images) and (names := [name for name in images.columns if name in facts])):
        return overrides
    given = each_override(images[names], len(overrides), model)
    asked = (np.isin(model.question_of, np.array(model.question_of)[own >= 0]) for own in overrides)
    return [
        np.where(is_asked, own, other) for is_asked, own, other in zip(asked, overrides, given, strict=True)
    ]


def regions(images: Sequence[Any], roi: Any, box_format: BoxFormat | None) -> list[Region]:
    # An array may be one mask, or a box or a mask for each image.
    is_stack = (
        isinstance(roi, np.ndarray) and len(roi) == len(images) and (roi.shape[1:] == (4,) or roi.ndim > 2)
    )
    each = roi if is_stack or (isinstance(roi, list | tuple) and not is_box(roi)) else [roi] * len(images)
    if len(each) != len(images):
        raise ImageError(f"There are {len(images)} images but {len(each)} regions in roi.")
    # A case's regions are read when it is taken apart.
    return [
        Region(image, one if is_case(image) else with_edges(one, box_format))
        for image, one in zip(images, each, strict=True)
    ]


def each_override(overrides: Any, count: int, model: Manifest) -> list[Floats]:
    """Each is `[K]`. A set that many images share is parsed once."""
    given = rows_of(overrides) if is_frame(overrides) else overrides
    each = given if isinstance(given, list | tuple) else [given] * count
    if len(each) != count:
        raise OverrideError(f"There are {count} images but {len(each)} sets of overrides.")
    parsed: dict[int, Floats] = {}
    for position, one in enumerate(each):
        try:
            if id(one) not in parsed:
                parsed[id(one)] = parse_overrides(one, model)
        except OverrideError as error:
            if is_frame(overrides):
                raise OverrideError(f"The frame's row at position {position}: {error}") from error
            raise
    return [parsed[id(one)] for one in each]
