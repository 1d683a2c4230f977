"""From an image or a state to a prediction, with all long work off the event loop.

    predict:    decode (a few threads) -> encoder (a thread a pass, in batches) -> explain (one thread)
    intervene:  the head, on threads of its own

The encoder runs without overrides. Each request's own are applied afterwards, by the tiny head.

Handing work to a thread costs a third of a millisecond, and the threads then compete for the interpreter. So
for a lone image, the loop itself decodes a light JPEG and builds a plain answer, each in about a millisecond
or less. The plain answers of one request are built at once.
"""

import asyncio
import base64
import hashlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np

from gcbm_serve.bundle.tensors import AnswerTensors, Tensors
from gcbm_serve.errors import GcbmError, OverrideError, StateError
from gcbm_serve.images.decoding import ImageSource, image_size
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.images.regions import Box, parse_box, with_edges
from gcbm_serve.inference.feeding import marking_blanks
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.inference.similar import has_training_images
from gcbm_serve.records.boxes import BoxFormat
from gcbm_serve.records.contract import Floats, Outputs
from gcbm_serve.records.overrides import Overrides, parse_overrides
from gcbm_serve.records.prediction import Prediction
from gcbm_serve.records.state import encode_states
from gcbm_serve.records.trust import Trust
from service.api.batcher import Batcher
from service.api.metrics import Kind, Metrics
from service.http.messages import Preview
from service.intake.decoding import FULL_SIDE, THUMBNAIL_SIDE, Decoder, light_jpeg
from service.intake.settings import ServiceSettings
from service.intake.uploads import Clock, Upload

_MOST_DECODERS = 4
_MASK_PIXELS = 4_200_000  # No room is kept for decoding a mask. A smaller copy of one will do.

T = TypeVar("T")


def on(threads: ThreadPoolExecutor, work: Callable[..., T], *args: Any, **keywords: Any) -> Awaitable[T]:
    return asyncio.wrap_future(threads.submit(work, *args, **keywords))


async def _or_mistake(work: Awaitable[T]) -> T | GcbmError:
    try:
        return await work
    except GcbmError as error:
        return error


def _is_elaborate(options: dict[str, Any]) -> bool:
    """Whether each image's answer takes work of its own, which counts against the request's time."""
    return any(map(options.get, ("suggest", "versus", "locate", "similar")))


class _Encoded(NamedTuple):
    outputs: Outputs
    override: Floats
    window: Box


class Pipeline:
    def __init__(
        self, predictor: Predictor, settings: ServiceSettings, metrics: Metrics, passes: int = 1
    ) -> None:
        self._predictor, self._model, self._metrics = predictor, predictor.manifest, metrics
        self._tensors, self._work_seconds = AnswerTensors(self._model), settings.work_seconds
        self._decoder = Decoder(self._model.preprocessing, settings)
        self._decoders = ThreadPoolExecutor(min(settings.threads_per_worker, _MOST_DECODERS), "decode")
        self._batch_size = settings.batch_size or predictor.batch_size
        encode = partial(marking_blanks, predictor.run, self._model.preprocessing)
        self._batcher = Batcher(encode, self._batch_size, metrics, passes)
        self._explainer = ThreadPoolExecutor(1, "explain")
        self._correctors = ThreadPoolExecutor(2, "intervene")
        self._count_images = metrics.watch(predictor.manifest)

    def warm_up(self) -> None:
        """Pay the first passes' cost, and claim the largest batch's memory, before any request comes."""
        blank = np.zeros((self._batch_size, *self._predictor.manifest.preprocessing.shape), np.uint8)
        self._predictor.run(blank)
        first = self._predictor.predict(blank[0], roi=self._model.preprocessing.whole)
        self._predictor.intervene(first, None, suggest=1, similar=has_training_images(self._model))

    async def predict(
        self,
        image: IO[bytes],
        overrides: Overrides | None,
        roi: Any = None,
        box_format: BoxFormat = "xyxy",
        **options: Any,
    ) -> Prediction:
        encoded = await self._encoded(image, overrides, roi, box_format, options, alone=True)
        if overrides or options.get("reviewer") or _is_elaborate(options):
            return await on(
                self._explainer, self._explain_in_time, Upload.of(image).clock, encoded, **options
            )
        return self._explain([encoded], **options)[0]

    async def predict_batch(
        self, asked: Iterable[tuple[IO[bytes], Overrides | None, Any, BoxFormat]], **options: Any
    ) -> list[Prediction | GcbmError]:
        """For each image with its overrides and its box, the prediction or the client's mistake."""
        if _is_elaborate(options):
            return await asyncio.gather(*(_or_mistake(self.predict(*one, **options)) for one in asked))
        results = await asyncio.gather(*(_or_mistake(self._encoded(*one, options)) for one in asked))
        sound = [one for one in results if isinstance(one, _Encoded)]
        answers = iter(await on(self._explainer, self._explain, sound, **options) if sound else ())
        return [next(answers) if isinstance(one, _Encoded) else one for one in results]

    async def predict_case(
        self, asked: Iterable[tuple[IO[bytes], Overrides | None, Any, BoxFormat]], **options: Any
    ) -> Prediction:
        """One answer for all the images, which fails if any does."""
        results = await asyncio.gather(*(_or_mistake(self._encoded(*one, options)) for one in asked))
        views = [one for one in results if isinstance(one, _Encoded)]
        if mistakes := [one for one in results if isinstance(one, GcbmError)]:
            raise mistakes[0]
        if any((one.override != views[0].override).any() for one in views):
            raise OverrideError("A case takes one set of overrides for all its images.")
        case = self._predictor.explainer.of_case(Outputs.joined(one.outputs for one in views))
        return (await on(self._explainer, self._explain, [views[0]._replace(outputs=case)], **options))[0]

    async def intervene(self, state: str, overrides: Overrides | None, **options: Any) -> Prediction:
        return await on(self._correctors, self._intervene, state, overrides, **options)

    async def state_of(self, image: IO[bytes], roi: Any = None) -> str:
        """The state alone, which counts as no prediction."""
        outputs = await self._encode(await self.preprocess(image, roi))
        return encode_states(outputs, self._predictor.model_id)[0]

    async def preprocess(self, image: ImageSource | IO[bytes], roi: Any = None) -> Pixels:
        return (await self._framed(image, roi))[0]

    async def preview(self, image: IO[bytes], full: bool) -> Preview:
        return await on(self._decoders, self._preview, image, FULL_SIDE if full else THUMBNAIL_SIDE)

    async def answer_pixels(
        self, pixels: Iterable[Pixels], overrides: Floats, trusts: Sequence[Trust], reviewer: str | None
    ) -> Tensors:
        """As `predict`, but in arrays. Each image has a parsed row of `overrides`, and a trust."""
        plain = Outputs.joined(await asyncio.gather(*map(self._encode, pixels)))
        tensors = await on(self._explainer, self._in_tensors, "predict", plain, overrides, trusts, reviewer)
        self._count_images(plain, tensors.get("novelty"))
        return tensors

    async def answer_states(
        self, states: Floats, overrides: Floats, trusts: Sequence[Trust], reviewer: str | None
    ) -> Tensors:
        """As `intervene`, but in arrays."""
        plain = await on(self._correctors, self._predictor.explainer.head, states)
        return await on(self._correctors, self._in_tensors, "intervene", plain, overrides, trusts, reviewer)

    async def _encoded(
        self,
        image: IO[bytes],
        overrides: Overrides | None,
        roi: Any,
        box_format: BoxFormat,
        options: dict[str, Any],
        alone: bool = False,
    ) -> _Encoded:
        """All that a client can get wrong fails before its image joins a batch."""
        override = parse_overrides(overrides, self._model)
        self._predictor.explainer.check(*map(options.get, ("trust", "versus", "locate", "similar")))
        pixels, window = await self._framed(image, with_edges(roi, box_format), alone)
        return _Encoded(await self._encode(pixels), override, window)

    async def _framed(
        self, image: ImageSource | IO[bytes], roi: Any, alone: bool = False
    ) -> tuple[Pixels, Box]:
        box = roi if roi is None or isinstance(roi, bytes) else parse_box(roi)
        if alone and not isinstance(box, bytes) and (light := light_jpeg(image)):
            with self._metrics.timing("decode"):
                return self._decoder.framed_at_once(light, box)
        return await on(self._decoders, self._preprocess, image, box)

    def _encode(self, pixels: Pixels) -> Awaitable[Outputs]:
        return asyncio.wrap_future(self._batcher.submit(pixels))

    def _in_tensors(
        self, kind: Kind, plain: Outputs, overrides: Floats, trusts: Sequence[Trust], reviewer: str | None
    ) -> Tensors:
        plain, parts, by = (
            replace(plain, concept_maps=None),
            [],
            self._predictor.explainer.track_record(reviewer),
        )
        with self._metrics.timing("intervene" if kind == "intervene" else "explain"):
            for trust, alike in groupby(range(len(trusts)), trusts.__getitem__):
                rows = np.array([*alike])
                parts.append(
                    self._predictor.explainer.rule.apply(plain.take(rows), overrides[rows], trust, by)
                )
            outputs = Outputs.joined(parts)
            if not outputs.is_finite():
                raise StateError("A state holds values that no image gives. Predict the image again.")
            tensors = self._tensors(outputs)
        self._metrics.count_answers(kind, tensors["label"], overrides, self._model.concepts)
        return tensors

    def _preprocess(self, image: Any, box: Box | bytes | None) -> tuple[Pixels, Box]:
        if isinstance(box, bytes):
            image_size(box, _MASK_PIXELS)
        with self._metrics.timing("decode"):
            return self._decoder.framed(image, box)

    def _preview(self, image: IO[bytes], side: int) -> Preview:
        sha256 = hashlib.sha256(image.read()).hexdigest()
        shown, media_type = self._decoder.shown(image, side)
        return Preview(
            image_sha256=sha256,
            url=f"data:{media_type};base64,{base64.b64encode(shown).decode()}",
            is_plain=self._decoder.is_plain(image),
        )

    def _explain(self, encoded: Sequence[_Encoded], **options: Any) -> list[Prediction]:
        rows, given, windows = zip(*encoded, strict=True)
        plain, overrides = Outputs.joined(rows), np.array(given)
        with self._metrics.timing("explain"):
            predictions = self._predictor.explainer.explain(plain, overrides, windows, **options)
        labels = [one.label for one in predictions]
        self._metrics.count_answers("predict", labels, overrides, self._model.concepts)
        self._count_images(plain, np.array([one.novelty for one in predictions], float))
        return predictions

    def _explain_in_time(self, clock: Clock, encoded: _Encoded, **options: Any) -> Prediction:
        with clock.running(self._work_seconds):
            return self._explain([encoded], **options)[0]

    def _intervene(self, state: str, overrides: Overrides | None, **options: Any) -> Prediction:
        with self._metrics.timing("intervene"):
            prediction = self._predictor.intervene(state, overrides, **options)
        given = parse_overrides(overrides, self._model)[None]
        self._metrics.count_answers("intervene", [prediction.label], given, self._model.concepts)
        return prediction
