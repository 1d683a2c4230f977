"""From an image or a state to a prediction, with all long work off the event loop.

    predict:    decode (a few threads) -> encoder (a thread a pass, in batches) -> explain (one thread)
    intervene:  the head, on threads of its own

The encoder runs without overrides. Each request's own are applied afterwards, by the tiny head.

Handing work to a thread costs a third of a millisecond, and the threads then compete for the interpreter. So
the loop itself decodes a light JPEG and builds a plain answer, each in about a millisecond or less.
"""

import asyncio
import base64
import hashlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, TypeVar

import numpy as np

from gcbm_serve.errors import StateError
from gcbm_serve.images.decoding import ImageSource
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.images.regions import Box, parse_box
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.model.contract import Floats, Outputs
from gcbm_serve.model.overrides import Overrides, parse_overrides
from gcbm_serve.model.prediction import Prediction
from gcbm_serve.model.state import encode_state
from gcbm_serve.model.trust import Trust
from service.decoding import FULL_SIDE, THUMBNAIL_SIDE, Decoder, is_plain_jpeg, light_jpeg
from service.http.messages import Preview
from service.settings import Settings
from service.worker.batcher import Batcher, Slot
from service.worker.metrics import Metrics

_MOST_DECODERS = 4

T = TypeVar("T")


def on(threads: ThreadPoolExecutor, work: Callable[..., T], *args: Any, **keywords: Any) -> Awaitable[T]:
    return asyncio.wrap_future(threads.submit(work, *args, **keywords))


class Pipeline:
    def __init__(self, predictor: Predictor, settings: Settings, metrics: Metrics, passes: int = 1) -> None:
        self._predictor, self._metrics = predictor, metrics
        self._decoder = Decoder(predictor.manifest.preprocessing, settings.max_pixels)
        self._decoders = ThreadPoolExecutor(min(settings.threads_per_worker, _MOST_DECODERS), "decode")
        self._batch_size = settings.batch_size or predictor.batch_size
        self._batcher = Batcher(predictor.run, self._batch_size, metrics, passes)
        self._explainer = ThreadPoolExecutor(1, "explain")
        self._correctors = ThreadPoolExecutor(2, "intervene")
        self._count_image = metrics.watch(predictor.manifest)

    def warm_up(self) -> None:
        """Pay the first passes' cost, and claim the largest batch's memory, before any request comes."""
        blank = np.zeros((self._batch_size, *self._predictor.manifest.preprocessing.shape), np.uint8)
        self._predictor.run(blank)
        self._predictor.intervene(self._predictor.predict(blank[0]), None, suggest=1)

    async def predict(
        self, image: IO[bytes], overrides: Overrides | None, roi: Any = None, **options: Any
    ) -> Prediction:
        """All that a client can get wrong fails before its image joins a batch."""
        override = parse_overrides(overrides, self._predictor.manifest)
        self._predictor.explainer.check(*map(options.get, ("trust", "versus", "locate")))
        pixels, window = await self._framed(image, roi)
        row = await self._encode(pixels)
        if overrides or any(map(options.get, ("suggest", "versus", "locate"))):
            return await on(self._explainer, self._explain, row, override, window=window, **options)
        return self._explain(row, override, **options)

    async def intervene(self, state: str, overrides: Overrides | None, **options: Any) -> Prediction:
        return await on(self._correctors, self._intervene, state, overrides, **options)

    async def state_of(self, image: IO[bytes], roi: Any = None) -> str:
        """The state alone, which counts as no prediction."""
        outputs, row = await self._encode(await self.preprocess(image, roi))
        return encode_state(outputs.state[row], self._predictor.model_id)

    async def preprocess(self, image: ImageSource | IO[bytes], roi: Any = None) -> Pixels:
        return (await self._framed(image, roi))[0]

    async def preview(self, image: IO[bytes], full: bool) -> Preview:
        return await on(self._decoders, self._preview, image, FULL_SIDE if full else THUMBNAIL_SIDE)

    async def answer_pixels(self, pixels: Iterable[Pixels], overrides: Floats, trust: Trust) -> Outputs:
        """As `predict`, but in arrays. `overrides` has a parsed row for each image."""
        rows = await asyncio.gather(*map(self._encode, pixels))
        return await on(self._explainer, self._answer_rows, rows, overrides, trust)

    async def answer_states(self, states: Floats, overrides: Floats, trust: Trust) -> Outputs:
        """As `intervene`, but in arrays."""
        return await on(self._correctors, self._answer_states, states, overrides, trust)

    async def _framed(self, image: ImageSource | IO[bytes], roi: Any) -> tuple[Pixels, Box]:
        box = None if roi is None else parse_box(roi)
        if light := light_jpeg(image):
            with self._metrics.timing("decode"):
                return self._decoder.framed_at_once(light, box)
        return await on(self._decoders, self._preprocess, image, box)

    def _encode(self, pixels: Pixels) -> Awaitable[Slot]:
        return asyncio.wrap_future(self._batcher.submit(pixels))

    def _answer_rows(self, rows: Sequence[Slot], overrides: Floats, trust: Trust) -> Outputs:
        for row, override in zip(rows, overrides, strict=True):
            self._explain(row, override, top_k=1, trust=trust)  # For the metrics.
        return self._predictor.explainer.head(
            np.stack([outputs.state[at] for outputs, at in rows]), overrides, trust
        )

    def _answer_states(self, states: Floats, overrides: Floats, trust: Trust) -> Outputs:
        with self._metrics.timing("intervene"):
            outputs = self._predictor.explainer.head(states, overrides, trust)
        if not outputs.is_finite():
            raise StateError("A state holds values that no image gives. Predict the image again.")
        for at, override in enumerate(overrides):
            self._metrics.count_answer(
                "intervene", self._predictor.explainer.explain(outputs, at, override, top_k=1, trust=trust)
            )
        return outputs

    def _preprocess(self, image: Any, box: Box | None) -> tuple[Pixels, Box]:
        """An upload is read only now, so that those in the queue wait on disk."""
        source = image.read() if hasattr(image, "read") else image
        with self._metrics.timing("decode"):
            return self._decoder.framed(source, box)

    def _preview(self, image: IO[bytes], side: int) -> Preview:
        content = image.read()
        shown, media_type = self._decoder.shown(content, side)
        return Preview(
            image_sha256=hashlib.sha256(content).hexdigest(),
            url=f"data:{media_type};base64,{base64.b64encode(shown).decode()}",
            is_plain=is_plain_jpeg(content),
        )

    def _explain(self, row: Slot, override: Floats, **options: Any) -> Prediction:
        with self._metrics.timing("explain"):
            prediction = self._predictor.explainer.explain(*row, override, **options)
        self._metrics.count_answer("predict", prediction)
        self._count_image(*row, prediction.novelty)
        return prediction

    def _intervene(self, state: str, overrides: Overrides | None, **options: Any) -> Prediction:
        with self._metrics.timing("intervene"):
            prediction = self._predictor.intervene(state, overrides, **options)
        self._metrics.count_answer("intervene", prediction)
        return prediction
