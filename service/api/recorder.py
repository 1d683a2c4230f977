"""Writing and reading the feedback store, without blocking the event loop."""

import asyncio
import hashlib
from concurrent.futures import ThreadPoolExecutor

from gcbm_serve.errors import ArtifactError
from gcbm_serve.images.regions import WHOLE
from gcbm_serve.inference.predictor import Predictor
from service.api.metrics import Metrics
from service.api.pipeline import Pipeline, on
from service.api.startup import log
from service.feedback.case import Standing
from service.feedback.correction import Correction, correction_of
from service.feedback.store import FeedbackStore, NotSaved, StoredImage
from service.http.messages import DecisionsRequest, FeedbackRequest
from service.http.refusals import InvalidRequest, Unavailable
from service.intake.settings import ServiceSettings


class Recorder:
    def __init__(
        self, predictor: Predictor, pipeline: Pipeline, settings: ServiceSettings, metrics: Metrics
    ) -> None:
        assert settings.feedback is not None
        self._predictor, self._pipeline = predictor, pipeline
        self._settings, self._metrics = settings, metrics
        self._store = FeedbackStore(settings.feedback)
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
            raise InvalidRequest(
                "Say which image this is about: upload it as `image`, or give both the `state` of its "
                "prediction and the file's `image_sha256`."
            )
        return await on(self._writer, self._record, request, state)

    async def standing(self, asked: DecisionsRequest) -> Standing:
        try:
            case = await asyncio.to_thread(self._store.case, asked.image_sha256.lower())
        except ArtifactError as error:
            log.error("%s", error)
            raise Unavailable("The feedback store can't be read. The server's log says why.") from error
        return case.seen_by(asked.reviewer, asked.blind)

    def _record(self, request: FeedbackRequest, state: str) -> Correction:
        with self._metrics.timing("feedback"):
            sha256, image = self._identify(request)
            schema = self._predictor.manifest
            correction = correction_of(
                request.decision(sha256, request.path, schema), state, self._predictor.explainer
            )
            kept = image if self._settings.feedback_images else None
            try:
                return self._store.add(correction, schema, kept, request.request_id, request.based_on)
            except NotSaved as error:
                log.error("%s: %s", self._store.file, error)
                raise

    def _identify(self, request: FeedbackRequest) -> tuple[str, StoredImage | None]:
        """The image's hash, and the image if it was uploaded."""
        claimed = (request.image_sha256 or "").lower()
        if request.image is None:
            return claimed, None
        request.image.file.seek(0)
        image = StoredImage.of(request.image.file.read())
        sha256 = hashlib.sha256(image.content).hexdigest()
        if claimed not in ("", sha256):
            raise InvalidRequest(f"image_sha256 is not the hash of the uploaded image, {sha256}.")
        return sha256, image
