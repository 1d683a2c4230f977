"""Decoding every image as training will, to find those that can't be learned from."""

import hashlib
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

from gcbm_serve.errors import ImageError
from gcbm_serve.images.decoding import decode_picture, deep_samples
from gcbm_serve.system.processes import usable_cores
from gcbm_serve.system.terminal import progress
from training.data.records.listing import Listing, Request

_CHUNK = 16
_MOST_THREADS = 8  # Each may hold an image of 100 megapixels.


class Seen(NamedTuple):
    size: tuple[int, int]
    """Upright."""
    digest: bytes
    """Of its pixels, whatever the file's format."""


def read_images(listing: Listing, request: Request) -> dict[str, Seen]:
    """By path, those that can be read. The entries of the others are rejected."""
    paths = list(filter(None, dict.fromkeys(listing.paths)))

    def read(path: str) -> Seen | str:
        try:
            if samples := deep_samples(listing.root / path):  # Their window is not chosen yet.
                return Seen(samples.values.shape[1::-1], hashlib.sha256(samples.values.tobytes()).digest())
            image = decode_picture(listing.root / path).crop()
            return Seen(image.size, hashlib.sha256(image.tobytes()).digest())
        except ImageError as error:
            return str(error)

    found = {}
    threads = min(_MOST_THREADS, usable_cores())
    with ThreadPool(threads) as pool, progress("Checking images", len(paths)) as advance:
        for path, seen in zip(paths, pool.imap(read, paths, _CHUNK), strict=True):
            found[path] = seen
            advance(1)
    for entry in listing.entries:
        if isinstance(cause := found.get(entry.path), str):
            request.findings.reject(entry.origin, cause)
    return {path: seen for path, seen in found.items() if isinstance(seen, Seen)}
