"""Masks that lie among the images of class folders, and would be taken for images."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from gcbm_serve.errors import ImageError
from gcbm_serve.images.decoding import decode_image

_MASK = re.compile(r"(?<![a-z])(masks?|seg|segs|segmentations?|gt|ground.?truth|annotations?)(?![a-z])", re.I)
_MOST_COLOURS = 8


def masks_among(root: Path, paths: Sequence[str]) -> set[str]:
    """Those of one class's files that are named after another, and are called masks or look like them."""
    named = defaultdict(list)
    for path in paths:
        named[PurePosixPath(path).stem].append(path)
    return {
        path
        for path in paths
        for stem in _shorter_names(PurePosixPath(path).stem)
        for image in named.get(stem, [])[:2]
        if image != path and _is_mask_of(root, path, image)
    }


def _shorter_names(stem: str) -> Iterator[str]:
    """`a_mask_1` may be named after `a_mask`, `a`, `mask_1` or `1`, or be in another folder."""
    yield stem
    for gap in re.finditer(r"[\s_.-]+", stem):
        yield from (stem[: gap.start()], stem[gap.end() :])


def _is_mask_of(root: Path, path: str, image: str) -> bool:
    if len(_MASK.findall(path)) > len(_MASK.findall(image)):
        return True
    is_beside = PurePosixPath(path).parent == PurePosixPath(image).parent
    return is_beside and _is_flat(root / path) and not _is_flat(root / image)


def _is_flat(file: Path) -> bool:
    with suppress(ImageError):
        return decode_image(file).getcolors(_MOST_COLOURS) is not None
    return False
