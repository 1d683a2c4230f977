"""The BentoML service: its routes, and the life of a worker."""

import asyncio
import os
from typing import Any

import bentoml
from bentoml._internal.utils.analytics.usage_stats import do_not_track
from starlette.datastructures import UploadFile

from gcbm_serve.errors import GcbmError, OverrideError
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.model.overrides import Overrides
from gcbm_serve.model.prediction import Prediction
from service.assembly import GuardedService
from service.bento import ChosenBundle, bundle_inside, container_image
from service.cores import threads_per_worker
from service.feedback.correction import Correction
from service.messages import (
    BatchRequest,
    BatchResponse,
    FeedbackRequest,
    InterveneRequest,
    Message,
    PredictRequest,
)
from service.metrics import Metrics
from service.model_info import ModelInfo
from service.open_inference.models import TensorModel
from service.open_inference.routes import model_names
from service.pipeline import Pipeline
from service.recorder import Recorder
from service.refusals import Failure
from service.route import route
from service.settings import EXAMPLE_MODEL, Limits, Settings
from service.startup import exit_on_mistake, log, prepare_workers

# The `bentoml` command reads its telemetry switch, and remembers it, before importing us sets it.
do_not_track.cache_clear()

with exit_on_mistake():
    _SETTINGS = Settings.from_environment()


@bentoml.service(  # type: ignore[operator]  # mypy takes this for the module of the same name.
    name="gcbm", service_class=GuardedService, workers=_SETTINGS.workers, image=container_image(_SETTINGS)
)
class ConceptService:
    """Classifies an image, says why in named concepts, and answers again when a person corrects them."""

    bundle = ChosenBundle()

    @bentoml.on_deployment
    @staticmethod
    def check_before_workers_start() -> None:
        if bento := ConceptService.bento:  # type: ignore[attr-defined]  # The decorator made it a Service.
            os.environ.setdefault("GCBM_MODEL", bundle_inside(bento))
        with exit_on_mistake():
            prepare_workers()

    def __init__(self) -> None:
        """A worker answers nothing, not even `/readyz`, until this returns."""
        settings = Settings.from_environment()
        threads = threads_per_worker(settings)
        predictor = Predictor.load(settings.model_source, settings.backend, threads=threads)
        metrics = Metrics()
        self._pipeline = Pipeline(predictor, settings, threads, metrics)
        self._pipeline.warm_up()
        self._recorder = Recorder(predictor, self._pipeline, settings, metrics) if settings.feedback else None
        self.tensor_models = {
            name: TensorModel(name, encodes, predictor.manifest, self._pipeline)
            for name, encodes in model_names(settings).items()
        }
        self._info = ModelInfo.of(
            predictor.manifest,
            backend=predictor.backend,
            example=None if settings.model else EXAMPLE_MODEL,
            workers=settings.workers,
            threads=threads,
            limits=Limits(**settings.model_dump()),
            feedback=self._recorder is not None,
        )
        log.info(
            "Warmed up model %s on %s with %d thread(s).", predictor.model_id, predictor.backend, threads
        )

    @route(PredictRequest)
    async def predict(
        self, image: UploadFile, overrides: Overrides | None, suggest: int, top_k: int
    ) -> Prediction:
        """Classify one image."""
        return await self._pipeline.predict(image.file, overrides, suggest, top_k)

    @route(BatchRequest)
    async def predict_batch(
        self,
        images: list[UploadFile],
        overrides: list[Overrides | None] | Overrides | None,
        suggest: int,
        top_k: int,
    ) -> BatchResponse:
        """Classify several images. A bad image, or bad overrides for it, fail only its own result."""
        each = overrides if isinstance(overrides, list) else [overrides] * len(images)
        if len(each) != len(images):
            raise OverrideError(f"There are {len(images)} images but {len(each)} sets of overrides.")

        async def result(image: UploadFile, own: Overrides | None) -> Prediction | Failure:
            try:
                return await self._pipeline.predict(image.file, own, suggest, top_k)
            except GcbmError as error:
                return Failure.of(error)

        return BatchResponse(results=await asyncio.gather(*map(result, images, each)))

    @route(InterveneRequest)
    async def intervene(
        self, state: str, overrides: Overrides | None, suggest: int, top_k: int
    ) -> Prediction:
        """Answer again for an earlier prediction's state, under new overrides, without the encoder."""
        return await self._pipeline.intervene(state, overrides, suggest, top_k)

    @route(FeedbackRequest)
    async def feedback(self, **fields: Any) -> Correction:
        """Keep a reviewer's correction of an image. It is on the disk when the answer comes."""
        assert self._recorder is not None  # Otherwise `GuardedService` answers in this route's place.
        return await self._recorder.record(FeedbackRequest.model_construct(**fields))

    @route(Message)
    async def model(self) -> ModelInfo:
        """Describe the model: its classes, concepts, groups, edges and metrics, and the backend in use."""
        return self._info
