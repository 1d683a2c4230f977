"""From items to the model's outputs, on this machine."""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import replace
from threading import Semaphore
from typing import NamedTuple

from gcbm_serve.batch.inputs.items import Item, batched
from gcbm_serve.batch.inputs.paths import FsPath
from gcbm_serve.batch.inputs.reading import ImageReader
from gcbm_serve.errors import ImageError
from gcbm_serve.images.batches import decode_isolated
from gcbm_serve.inference.feeding import marking_blanks
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.records.contract import Outputs
from gcbm_serve.system.overlap import ahead


class Encoded(NamedTuple):
    """What came of some consecutive items."""

    faults: list[str | None]
    """For each, why it has no image."""
    outputs: Outputs | None
    """A row for each that was asked for and has no fault. None if there is no such item."""


Encoder = Callable[[Iterable[Item | None], int], Generator[Encoded, None, None]]
"""It takes a job's items from a position on, and that position, and answers for every item in order.

None stands for an item whose answer is known already.
"""


def joined(pieces: Sequence[Encoded]) -> Encoded:
    outputs = [piece.outputs for piece in pieces if piece.outputs is not None]
    return Encoded(
        [fault for piece in pieces for fault in piece.faults],
        Outputs.joined(outputs) if outputs else None,
    )


class ThreadedEncoder:
    """Each of `readers` threads takes a batch through reading, decoding and the model.

    The `predictor` should have one thread: a batch on each core wastes less than all cores on each batch,
    and a decoder that wakes up then delays one batch alone.
    """

    def __init__(self, predictor: Predictor, root: FsPath, cores: int, readers: int) -> None:
        self._predictor = predictor
        self._read = ImageReader(root)
        self._threads = max(readers, cores)
        self._decoding, self._running = Semaphore(cores), Semaphore(cores)

    def __call__(self, items: Iterable[Item | None], _start: int = 0) -> Generator[Encoded, None, None]:
        batches = batched(items, self._predictor.batch_size)
        return ahead(self._encode, batches, self._threads, 4 * self._threads)  # Enough to outlast a commit.

    def _encode(self, batch: Sequence[Item | None]) -> Encoded:
        preprocessing = self._predictor.manifest.preprocessing
        faults: list[str | None] = [None] * len(batch)
        regions = {}
        for at, item in enumerate(batch):
            try:
                if item is not None:
                    regions[at] = self._read.region(item, preprocessing.whole)
            except ImageError as error:
                faults[at] = str(error)
        if not regions:
            return Encoded(faults, None)
        with self._decoding:
            pixels, windows = decode_isolated(preprocessing, list(regions.values()))
        for at, window in zip(regions, windows, strict=True):
            faults[at] = str(window) if isinstance(window, ImageError) else None
        if not len(pixels):
            return Encoded(faults, None)
        with self._running:
            outputs = marking_blanks(self._predictor.run, preprocessing, pixels)
        return Encoded(faults, replace(outputs, concept_maps=None))  # They are large, and in no column.
