"""What overlaps with what. The tests hold the encoder shut, so none depends on timing."""

import asyncio
import io
import os
import queue
import sys
import threading

import numpy as np
import pytest
from PIL import Image
from prometheus_client import CollectorRegistry

from gcbm_serve import ImageError, Predictor
from gcbm_serve.records.contract import Outputs
from service.api.batcher import Batcher
from service.api.metrics import Metrics
from service.api.pipeline import Pipeline
from service.intake.settings import ServiceSettings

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


def outputs_of(values):
    return Outputs(*[np.array(values)] * 5)


def test_a_lone_image_goes_at_once_and_those_behind_it_are_merged():
    encoder = GatedEncoder(lambda batch: outputs_of(batch[:, 0, 0, 0]))
    batcher = Batcher(encoder.run, 4, Metrics(CollectorRegistry()))
    answers = [batcher.submit(pixels(0))]
    assert encoder.next_size() == 1
    answers += [batcher.submit(pixels(value)) for value in range(1, 7)]
    encoder.gate.set()
    assert [encoder.next_size(), encoder.next_size()] == [4, 2]
    assert [answer.result(PATIENCE).state.item() for answer in answers] == [*range(7)]


def test_the_batcher_outlives_a_failed_pass_and_skips_cancelled_work():
    encoder = GatedEncoder(lambda batch: outputs_of([1 / int(value) for value in batch[:, 0, 0, 0]]))
    batcher = Batcher(encoder.run, 4, Metrics(CollectorRegistry()))
    failing = batcher.submit(pixels(0))
    assert encoder.next_size() == 1
    assert batcher.submit(pixels(0)).cancel()
    sound = batcher.submit(pixels(2))
    encoder.gate.set()
    assert isinstance(failing.exception(PATIENCE), ZeroDivisionError)
    assert sound.result(PATIENCE).state.item() == 0.5


def test_several_passes_run_at_once_and_each_image_gets_its_own_answer():
    encoder = GatedEncoder(lambda batch: outputs_of(batch[:, 0, 0, 0]))
    batcher, answers = Batcher(encoder.run, 4, Metrics(CollectorRegistry()), passes=2), []
    for value in range(2):
        answers.append(batcher.submit(pixels(value)))
        assert encoder.next_size() == 1
    answers += [batcher.submit(pixels(value)) for value in range(2, 12)]
    assert encoder.sizes.empty()
    encoder.gate.set()
    assert [answer.result(PATIENCE).state.item() for answer in answers] == [*range(12)]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux gives each thread a priority.")
@pytest.mark.parametrize(("passes", "step"), [(1, 0), (2, 5)])
def test_only_several_passes_give_way_to_the_event_loop(passes, step):
    own = os.nice(0)
    batcher = Batcher(lambda batch: outputs_of([os.nice(0)]), 1, Metrics(CollectorRegistry()), passes)
    assert batcher.submit(pixels(0)).result(PATIENCE).state.item() == min(own + step, 19)
    assert os.nice(0) == own


@pytest.fixture
def gated(tiny_bundle):
    predictor = Predictor.load(tiny_bundle, threads=1)
    encoder = GatedEncoder(predictor.run)
    predictor.run, predictor.batch_size = encoder.run, encoder.batch_size
    yield encoder, Pipeline(predictor, ServiceSettings(batch_size=6, threads=1), Metrics(CollectorRegistry()))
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


def test_the_images_being_decoded_share_the_limit_of_memory(predictor, monkeypatch):
    entered, gate = queue.SimpleQueue(), threading.Semaphore(0)

    def decode(self, source, max_pixels):
        entered.put(source)
        assert gate.acquire(timeout=PATIENCE)
        return source, None

    monkeypatch.setattr(type(predictor.manifest.preprocessing), "framed", decode)
    pipeline = Pipeline(
        predictor, ServiceSettings(threads=4, max_decode_bytes=10_000_000), Metrics(CollectorRegistry())
    )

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


def saved(side=64, kind="JPEG", mode="RGB", **options):
    file = io.BytesIO()
    Image.radial_gradient("L").resize((side, side)).convert(mode).save(file, kind, **options)
    return file.getvalue()


def with_many_scans(progressive):
    last_scan = progressive[progressive.rindex(b"\xff\xda") : -2]
    return progressive[:-2] + 50 * last_scan + progressive[-2:]


@pytest.fixture
def on_the_loop(predictor, monkeypatch):
    """Predict, and say which stages the event loop did itself."""
    pipeline, stages = Pipeline(predictor, ServiceSettings(threads=1), Metrics(CollectorRegistry())), set()

    def watch(owner, name):
        original = getattr(owner, name)

        def watched(*args, **keywords):
            if threading.current_thread() is threading.main_thread():
                stages.add(name)
            return original(*args, **keywords)

        monkeypatch.setattr(owner, name, watched)

    def predict(content, overrides=None, **options):
        expected = predictor.predict(content, overrides, **options)
        watch(type(predictor.manifest.preprocessing), "framed")
        watch(type(predictor.explainer), "explain")
        assert asyncio.run(pipeline.predict(io.BytesIO(content), overrides, **options)) == expected
        return stages

    return predict


@pytest.mark.parametrize(
    ("content", "is_light"),
    [
        pytest.param(saved(), True, id="small"),
        pytest.param(saved(mode="L", progressive=True), True, id="grey and progressive"),
        pytest.param(saved(401), False, id="many pixels"),
        pytest.param(saved() + bytes(200_000), False, id="many bytes"),
        pytest.param(with_many_scans(saved(progressive=True)), False, id="many scans"),
        pytest.param(saved(mode="CMYK"), False, id="colours to convert"),
        pytest.param(saved(kind="TIFF"), False, id="another format"),
    ],
)
def test_the_loop_decodes_only_a_light_jpeg(on_the_loop, content, is_light):
    assert on_the_loop(content, roi=[0, 0, 0.5, 1]) == ({"framed", "explain"} if is_light else {"explain"})


@pytest.mark.parametrize("asked", [{"suggest": 1}, {"overrides": {"red_border": True}}])
def test_an_answer_that_needs_the_head_is_built_off_the_loop(on_the_loop, asked):
    assert on_the_loop(saved(), **asked) == {"framed"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [(saved()[:30], "Can't read the image"), (saved()[:-200], "truncated"), (saved(101), "10,000")],
    ids=["cut in the header", "cut in the data", "past the limit"],
)
def test_a_small_jpeg_is_refused_like_any_other_image(predictor, content, cause):
    pipeline = Pipeline(predictor, ServiceSettings(max_pixels=10_000), Metrics(CollectorRegistry()))
    with pytest.raises(ImageError, match=cause):
        asyncio.run(pipeline.predict(io.BytesIO(content), None))
