"""Decoding every image as training will, to find those that can't be learned from."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gcbm_serve.errors import ImageError
from gcbm_serve.images.decoding import decode_before_window
from gcbm_serve.images.picture import Picture
from gcbm_serve.images.samples import Samples, row_slices
from gcbm_serve.system.processes import usable_cores
from gcbm_serve.system.terminal import progress
from training.data.records.findings import some
from training.data.records.listing import Entry, Listing, Request
from training.data.splitting.likeness import Thumbnail, narrowed, thumbnail

_CHUNK = 16
_DIGEST = 24
_MOST_THREADS = 8  # Each may hold an image of 100 megapixels.
_MODEL_SIDE = 224  # At about this size, a dark frame's noise and hot pixels are gone.
_MANY_BLANK, _FEW = 0.25, 2  # Of a class, as a share and as a number.
_SAME_LEVELS = 4  # To either side. Over more, a faint texture or another shade may be there to learn.
_RARE_KIND = 0.05  # The survey's 200 images miss a commoner one less than once in 10,000 times.


class Seen(NamedTuple):
    size: tuple[int, int]
    """Upright."""
    digest: str
    """Of its pixels, whatever the file's format."""
    thumbnail: Thumbnail
    colour: NDArray[Any] | None = None
    """`[2, 3]`: its lowest and highest levels, if it is nearly one colour."""
    is_hidden_by_white: bool = False
    kind: str = "uint8"
    out_of_span: str | None = None
    """Why it can only be read through a window."""


def read_images(listing: Listing, request: Request) -> dict[str, Seen]:
    """By path, those that can be read. The entries of the others are rejected."""
    paths = list(filter(None, dict.fromkeys(listing.paths)))

    def read(path: str) -> Seen | str:
        try:
            decoded = decode_before_window(listing.root / path, request.settings.stack)
        except ImageError as error:
            return str(error)
        return _of_picture(decoded) if isinstance(decoded, Picture) else _of_samples(decoded)

    found = {}
    threads = min(_MOST_THREADS, usable_cores())
    with ThreadPool(threads) as pool, progress("Checking images", len(paths)) as advance:
        for path, one in zip(paths, pool.imap(read, paths, _CHUNK), strict=True):
            found[path] = one
            advance(1)
    found |= _without_window(found)
    for entry in listing.entries:
        if isinstance(cause := found.get(entry.path), str):
            request.findings.reject(entry.origin, cause)
    seen = {path: one for path, one in found.items() if isinstance(one, Seen)}
    if hidden := [path for path, one in seen.items() if one.is_hidden_by_white]:
        request.warn(
            "Transparent images that would decode to one colour on white are laid on black, or read without "
            f"an alpha that hides them whole: {len(hidden):,} of {len(seen):,} ({some(hidden, 3)})."
        )
    _check_blanks([entry for entry in listing.entries if entry.path in seen], seen, request)
    return seen


def _of_picture(picture: Picture) -> Seen:
    digest, strips = hashlib.sha256(repr(picture.size).encode()), []
    for _, band in picture.bands((0, 0, *picture.size)):
        digest.update(band.tobytes())
        strips.append(narrowed(band))
    colour = picture.one_colour(max(1, min(picture.size) // _MODEL_SIDE))
    return Seen(
        picture.size, digest.hexdigest()[:_DIGEST], thumbnail(strips), colour, picture.ground != "white"
    )


def _of_samples(samples: Samples) -> Seen:
    """Their window is not chosen yet, so only an image of one value is sure to be one colour."""
    values = samples.values
    digest = hashlib.sha256(repr((values.shape, samples.inverted)).encode())
    for rows in row_slices(values):
        digest.update(values[rows].astype(np.float64).tobytes())
        digest.update(b"" if samples.alpha is None else samples.alpha[rows].tobytes())
    is_varied = np.any(np.fmin.reduce(values, (0, 1)) < np.fmax.reduce(values, (0, 1)))
    colour = None if is_varied or samples.alpha is not None else np.resize(samples.scaled()[0, 0], (2, 3))
    size = values.shape[1], values.shape[0]
    finite = samples.examined()
    own = (finite.min().item(), finite.max().item()) if finite.size and np.ptp(finite) else None
    small = thumbnail([narrowed(Image.fromarray(samples.scaled(own)).convert("RGB"))])
    return Seen(
        size,
        digest.hexdigest()[:_DIGEST],
        small,
        colour,
        kind=samples.kind,
        out_of_span=samples.why_out_of_span(),
    )


def _without_window(found: Mapping[str, Seen | str]) -> dict[str, str]:
    """Why each image can't be read that needs a window, and is of a kind too rare to be sure of one."""
    seen = {path: one for path, one in found.items() if isinstance(one, Seen)}
    kinds = Counter(one.kind for one in seen.values())
    return {
        path: f"Can't read {path}: {one.out_of_span}, and too few images are like it to choose a window. "
        "Save it as the others are."
        for path, one in seen.items()
        if one.out_of_span and kinds[one.kind] < _RARE_KIND * len(seen)
    }


def _check_blanks(entries: Sequence[Entry], seen: Mapping[str, Seen], request: Request) -> None:
    """A few may be empty, and so may a whole class. Many alike in several classes have lost their pixels."""
    if not (blank := [entry for entry in entries if seen[entry.path].colour is not None]):
        return
    found = f"Images that decode to nearly one colour: {len(blank):,} of {len(entries):,}"
    request.warn(f"{found} ({some((entry.path for entry in blank), 3)}).")
    colours = np.array([seen[entry.path].colour for entry in blank], float)
    usual = np.quantile(colours.mean(1), 0.5, axis=0, method="lower")  # Not midway between black and white.
    is_alike = np.abs(colours - usual).max((1, 2)) <= _SAME_LEVELS
    alike = list(compress(blank, is_alike))
    sizes, blanks = (Counter(entry.label for entry in these) for these in (entries, alike))
    if sum(number > max(_FEW, _MANY_BLANK * sizes[label]) for label, number in blanks.items()) > 1:
        cause = "decodes to the same one colour as many of other classes. Save it with its full contrast."
        for entry in alike:
            request.findings.reject(entry.origin, f"{entry.path} {cause}")
