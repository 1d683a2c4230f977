"""Merging concurrent images into batches for the encoder."""

import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import Outputs
from service.api.metrics import Metrics

_NICENESS = 5


@dataclass(frozen=True)
class _Waiting:
    pixels: Pixels
    answer: Future[Outputs] = field(default_factory=Future)
    queued: float = field(default_factory=time.perf_counter)


class Batcher:
    """Each batch is whatever queued up while all `passes` ran. With no timer, a lone image never waits."""

    def __init__(
        self, run: Callable[[Pixels], Outputs], batch_size: int, metrics: Metrics, passes: int = 1
    ) -> None:
        self._run, self._batch_size, self._metrics = run, batch_size, metrics
        self._gives_way = passes > 1 and sys.platform == "linux"  # Elsewhere, threads share one priority.
        self._queue: queue.SimpleQueue[_Waiting] = queue.SimpleQueue()
        for _ in range(passes):
            threading.Thread(target=self._work, name="encoder", daemon=True).start()

    def submit(self, pixels: Pixels) -> Future[Outputs]:
        """The outputs are the image's one row."""
        image = _Waiting(pixels)
        self._queue.put(image)
        return image.answer

    def _work(self) -> None:
        if self._gives_way:  # A pass on every core would hold up the event loop, which feeds them all.
            with suppress(OSError):
                os.nice(_NICENESS)
        while True:
            if batch := [image for image in self._take() if image.answer.set_running_or_notify_cancel()]:
                self._answer(batch)

    def _take(self) -> list[_Waiting]:
        batch = [self._queue.get()]
        with suppress(queue.Empty):
            while len(batch) < self._batch_size:
                batch.append(self._queue.get_nowait())
        return batch

    def _answer(self, batch: list[_Waiting]) -> None:
        try:
            self._metrics.count_batch(waits=[time.perf_counter() - image.queued for image in batch])
            with self._metrics.timing("encoder"):
                outputs = self._run(np.stack([image.pixels for image in batch]))
        except Exception as error:  # The backend's fault: the callers hear of it, and the thread lives on.
            for image in batch:
                image.answer.set_exception(error)
        else:
            for row, image in enumerate(batch):
                image.answer.set_result(outputs.take(slice(row, row + 1)))
