"""Writing and reading the feedback store, without blocking the event loop."""

import asyncio
import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from starlette.datastructures import UploadFile

from gcbm_serve.errors import ArtifactError
from gcbm_serve.images.decoding import image_size
from gcbm_serve.images.regions import WHOLE, in_fractions, parse_box
from gcbm_serve.inference.explainer import Explainer
from service.api.metrics import Metrics
from service.api.pipeline import Pipeline, on
from service.api.startup import log
from service.feedback.case import Standing
from service.feedback.correction import Correction, correction_of
from service.feedback.saving import save_annotations
from service.feedback.store import FeedbackStore, NotSaved, StoredImage
from service.feedback.track_records import TrackRecords
from service.http.messages import AnnotationsRequest, DecisionsRequest, FeedbackRequest, Named, NamesRequest
from service.intake.refusals import Refusal
from service.intake.settings import ServiceSettings


class Recorder:
    def __init__(
        self, explainer: Explainer, pipeline: Pipeline, settings: ServiceSettings, metrics: Metrics
    ) -> None:
        assert settings.feedback is not None
        self._explainer, self._pipeline, self._metrics = explainer, pipeline, metrics
        self._store, self._keeps_images = FeedbackStore(settings.feedback), settings.feedback_images
        explainer.track_record = TrackRecords(self._store, explainer.rule)
        # SQLite takes one writer at a time, and a slow disk must not hold up the other routes' threads.
        self._writer = ThreadPoolExecutor(1, "feedback")

    async def record(self, request: FeedbackRequest) -> Correction:
        if request.image is not None and request.state:
            await self._pipeline.preprocess(request.image.file, WHOLE)  # Only a sound image is kept.
            state = request.state
        elif request.image is not None:
            state = await self._pipeline.state_of(request.image.file, request.roi)
        elif request.state and request.image_sha256:
            state = request.state
        else:
            raise Refusal(
                "Say which image this is about: upload it as `image`, or give both the `state` of its "
                "prediction and the file's `image_sha256`."
            )
        return await on(self._writer, self._record, request, state)

    async def annotate(self, said: AnnotationsRequest) -> Standing:
        if said.image is not None:
            await self._pipeline.preprocess(said.image.file, WHOLE)
        await on(self._writer, self._annotate, said)
        return await self.standing(said)

    async def name(self, asked: NamesRequest) -> Named:
        await on(self._writer, self._store.name, asked.unnamed, asked.reviewer)
        return Named(reviewer=await asyncio.to_thread(self._store.present_name, asked.unnamed))

    async def standing(self, asked: DecisionsRequest) -> Standing:
        whose = asked.image_sha256, asked.region, asked.reviewer, asked.blind
        try:
            return await asyncio.to_thread(self._store.standing, *whose)
        except ArtifactError as error:
            log.error("%s", error)
            raise Refusal("The store can't be read. The server's log says why.", "unavailable") from error

    def _annotate(self, said: AnnotationsRequest) -> None:
        with self._saving():
            _, image = self._uploaded(said.image, said.image_sha256)
            given = said.reviewer, said.annotations, said.state, image
            save_annotations(self._store, self._explainer, said.origin(), *given)

    def _record(self, request: FeedbackRequest, state: str) -> Correction:
        with self._saving():
            model, (sha256, image) = (
                self._explainer.manifest,
                self._uploaded(request.image, request.image_sha256),
            )
            region = None if request.roi is None else parse_box(request.roi)
            if region and request.image is not None:
                request.image.file.seek(0)
                region = in_fractions(region, image_size(request.image.file.read(), upright=True))
            correction = correction_of(request.decision(sha256, region, model), state, self._explainer)
            return self._store.add(correction, model, image, request.request_id, request.based_on)

    def _uploaded(self, upload: UploadFile | None, named: str | None) -> tuple[str, StoredImage | None]:
        """The image's hash, and the image if it is to be kept."""
        if upload is None:
            return named or "", None
        upload.file.seek(0)
        sha256 = hashlib.sha256(content := upload.file.read()).hexdigest()
        if named not in (None, sha256):
            raise Refusal(f"image_sha256 is not the hash of the uploaded image, {sha256}.")
        return sha256, StoredImage.of(content) if self._keeps_images else None

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            with self._metrics.timing("feedback"):
                yield
        except NotSaved as error:
            log.error("%s: %s", self._store.file, error)
            raise
