"""Writing and reading the feedback store, without blocking the event loop."""

import asyncio
import hashlib
from concurrent.futures import ThreadPoolExecutor

from gcbm_serve.errors import ArtifactError
from gcbm_serve.images.regions import WHOLE
from gcbm_serve.inference.explainer import Explainer
from service.api.metrics import Metrics
from service.api.pipeline import Pipeline, on
from service.api.startup import log
from service.feedback.case import Standing
from service.feedback.correction import Correction, correction_of
from service.feedback.store import FeedbackStore, NotSaved, StoredImage
from service.feedback.track_records import TrackRecords
from service.http.messages import DecisionsRequest, FeedbackRequest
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

    async def standing(self, asked: DecisionsRequest) -> Standing:
        try:
            case = await asyncio.to_thread(self._store.case, asked.image_sha256)
        except ArtifactError as error:
            log.error("%s", error)
            raise Refusal("The store can't be read. The server's log says why.", "unavailable") from error
        return case.seen_by(asked.reviewer, asked.blind)

    def _record(self, request: FeedbackRequest, state: str) -> Correction:
        with self._metrics.timing("feedback"):
            sha256, image = request.image_sha256 or "", None
            if request.image is not None:
                request.image.file.seek(0)
                content = request.image.file.read()
                sha256 = hashlib.sha256(content).hexdigest()
                image = StoredImage.of(content) if self._keeps_images else None
            if request.image_sha256 not in (None, sha256):
                raise Refusal(f"image_sha256 is not the hash of the uploaded image, {sha256}.")
            schema = self._explainer.manifest
            correction = correction_of(request.decision(sha256, request.path, schema), state, self._explainer)
            try:
                return self._store.add(correction, schema, image, request.request_id, request.based_on)
            except NotSaved as error:
                log.error("%s: %s", self._store.file, error)
                raise
