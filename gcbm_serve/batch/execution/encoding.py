"""From items to the model's outputs, on this machine."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from threading import Semaphore
from typing import NamedTuple

import numpy as np

from gcbm_serve.batch.inputs.items import Item, batched
from gcbm_serve.batch.inputs.places import Place
from gcbm_serve.batch.inputs.reading import ImageReader
from gcbm_serve.errors import ImageError
from gcbm_serve.images import isolated
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.model.contract import Outputs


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

    def __init__(self, predictor: Predictor, root: Place, cores: int, readers: int) -> None:
        self._predictor = predictor
        self._read = ImageReader(root)
        self._threads = max(readers, cores)
        self._decoding, self._running = Semaphore(cores), Semaphore(cores)

    def __call__(self, items: Iterable[Item | None], _start: int = 0) -> Generator[Encoded, None, None]:
        pool = ThreadPoolExecutor(self._threads)
        waiting: deque[Future[Encoded]] = deque()
        try:
            for batch in batched(items, self._predictor.batch_size):
                waiting.append(pool.submit(self._encode, batch))
                if len(waiting) > 4 * self._threads:  # Enough to keep the cores busy during a commit.
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _encode(self, batch: Sequence[Item | None]) -> Encoded:
        faults: list[str | None] = [None] * len(batch)
        pixels = []
        for at, item in enumerate(batch):
            try:
                if item is not None:
                    region = self._read.region(item)
                    with self._decoding:
                        pixels.append(isolated.preprocess(self._predictor.manifest.preprocessing, region))
            except ImageError as error:
                faults[at] = str(error)
        if not pixels:
            return Encoded(faults, None)
        with self._running:
            outputs = self._predictor.run(np.stack(pixels))
        return Encoded(
            faults, replace(outputs, concept_maps=None)
        )  # No column holds them, and they are large.
