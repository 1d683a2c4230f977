"""What overlaps with what. The tests hold the encoder shut, so none depends on timing."""

import asyncio
import io
import queue
import threading

import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from gcbm_serve import ImageError, Predictor
from service.settings import Settings
from service.worker.batcher import Batcher
from service.worker.metrics import Metrics
from service.worker.pipeline import Pipeline

PATIENCE = 120


class GatedEncoder:
    """Reports the size of each batch, and runs it once the gate is open."""

    batch_size = 2

    def __init__(self, run):
        self._run, self.gate, self.sizes = run, threading.Event(), queue.SimpleQueue()

    def run(self, pixels):
        self.sizes.put(len(pixels))
        assert self.gate.wait(PATIENCE)
        return self._run(pixels)

    def next_size(self):
        return self.sizes.get(timeout=PATIENCE)


def pixels(value):
    return np.full((2, 2, 3), value, np.uint8)


def test_a_lone_image_goes_at_once_and_those_behind_it_are_merged():
    encoder = GatedEncoder(lambda batch: batch[:, 0, 0, 0])
    batcher = Batcher(encoder.run, 4, Metrics(CollectorRegistry()))
    answers = [batcher.submit(pixels(0))]
    assert encoder.next_size() == 1
    answers += [batcher.submit(pixels(value)) for value in range(1, 7)]
    encoder.gate.set()
    assert [encoder.next_size(), encoder.next_size()] == [4, 2]
    assert [outputs[row] for outputs, row in (answer.result(PATIENCE) for answer in answers)] == [*range(7)]


def test_the_batcher_outlives_a_failed_pass_and_skips_cancelled_work():
    encoder = GatedEncoder(lambda batch: [1 / int(value) for value in batch[:, 0, 0, 0]])
    batcher = Batcher(encoder.run, 4, Metrics(CollectorRegistry()))
    failing = batcher.submit(pixels(0))
    assert encoder.next_size() == 1
    assert batcher.submit(pixels(0)).cancel()
    sound = batcher.submit(pixels(2))
    encoder.gate.set()
    assert isinstance(failing.exception(PATIENCE), ZeroDivisionError)
    assert sound.result(PATIENCE) == ([0.5], 0)


@pytest.fixture
def gated(tiny_bundle):
    predictor = Predictor.load(tiny_bundle, threads=1)
    encoder = GatedEncoder(predictor.run)
    predictor.run, predictor.batch_size = encoder.run, encoder.batch_size
    yield encoder, Pipeline(predictor, Settings(batch_size=6, threads=1), Metrics(CollectorRegistry()))
    encoder.gate.set()


def test_decoding_and_corrections_go_on_while_the_encoder_is_busy(gated, predictor, image):
    encoder, pipeline = gated

    def predict(data, share):
        return asyncio.create_task(pipeline.predict(io.BytesIO(data), {"red_border": share}))

    async def scenario():
        waiting = [predict(image, 0.1)]
        assert await asyncio.to_thread(encoder.next_size) == 1
        waiting += [predict(image, 0.2), predict(image, 0.3)]
        with pytest.raises(ImageError):  # The one decoder has dealt with the two before it.
            await predict(b"broken", 0.4)
        corrected = await pipeline.intervene(predictor.predict(image).state, {"red_border": 0.5})
        assert not any(task.done() for task in waiting)
        encoder.gate.set()
        return [*await asyncio.gather(*waiting), corrected]

    answers = asyncio.run(scenario())
    assert encoder.next_size() == 2
    assert [answer.concept("red_border").probability for answer in answers] == [0.1, 0.2, 0.3, 0.5]


def test_warm_up_runs_the_largest_batch_and_a_lone_image(gated):
    encoder, pipeline = gated
    encoder.gate.set()
    pipeline.warm_up()
    assert [encoder.next_size(), encoder.next_size()] == [6, 1]


def test_the_images_being_decoded_share_the_limit_of_pixels(predictor, monkeypatch):
    entered, gate = queue.SimpleQueue(), threading.Semaphore(0)

    def decode(self, source, max_pixels):
        entered.put(source)
        assert gate.acquire(timeout=PATIENCE)
        return source, None

    monkeypatch.setattr(type(predictor.manifest.preprocessing), "framed", decode)
    pipeline = Pipeline(predictor, Settings(threads=4, max_pixels=250), Metrics(CollectorRegistry()))

    async def scenario():
        decoding = asyncio.gather(*(pipeline.preprocess(np.zeros((10, 10, 3), np.uint8)) for _ in range(4)))
        try:
            for _ in range(2):
                await asyncio.to_thread(entered.get, timeout=PATIENCE)
            with pytest.raises(queue.Empty):
                await asyncio.to_thread(entered.get, timeout=0.2)
        finally:
            gate.release(4)
        await decoding

    asyncio.run(scenario())
