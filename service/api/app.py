"""The BentoML service: its routes, and the life of a worker."""

import asyncio
import os

import bentoml
from bentoml._internal.utils.analytics.usage_stats import do_not_track

from gcbm_serve.errors import GcbmError
from gcbm_serve.records.prediction import Prediction
from service.api.assembly import GuardedService, api
from service.api.bento import ChosenBundle, bento_options, bundle_inside
from service.api.loading import load_model
from service.api.metrics import Metrics
from service.api.open_inference import TensorModel, model_names
from service.api.pipeline import Pipeline
from service.api.recorder import Recorder
from service.api.startup import end_with_supervisor, exit_on_mistake, log, prepare_workers
from service.feedback.case import Standing
from service.feedback.correction import Correction
from service.http.messages import (
    AnnotationsRequest,
    BatchRequest,
    BatchResponse,
    DecisionsRequest,
    FeedbackRequest,
    InterveneRequest,
    ModelInfo,
    ModelRequest,
    Named,
    NamesRequest,
    Pictures,
    PicturesRequest,
    PredictRequest,
    Preview,
    PreviewRequest,
    TableRequest,
    TableResponse,
)
from service.intake.refusals import Failure, Refusal
from service.intake.settings import EXAMPLE_MODEL, Limits, ServiceSettings

# The `bentoml` command reads its telemetry switch, and remembers it, before importing us sets it.
do_not_track.cache_clear()

with exit_on_mistake():
    _SETTINGS = ServiceSettings.from_environment()


_NOT_KEPT = {
    404: "The service keeps no corrections.",
    503: "The store can't be written, and nothing was saved. Send it again later.",
}


def _keeps_corrections() -> None:
    if _SETTINGS.feedback is None:
        raise Refusal("This service keeps no corrections: GCBM_FEEDBACK is not set.", "feedback_off")


@bentoml.service(  # type: ignore[operator]  # mypy takes this for the module of the same name.
    name="gcbm", service_class=GuardedService, workers=_SETTINGS.workers, **bento_options(_SETTINGS)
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
        end_with_supervisor()
        settings = ServiceSettings.from_environment()
        threads = settings.threads_per_worker
        predictor, passes = load_model(settings)
        explainer, metrics = predictor.explainer, Metrics()
        self._pipeline = Pipeline(predictor, settings, metrics, passes)
        self._pipeline.warm_up()
        self._recorder = Recorder(explainer, self._pipeline, settings, metrics) if settings.feedback else None
        self.tensor_models = {
            name: TensorModel(name, encodes, predictor.manifest, self._pipeline)
            for name, encodes in model_names(settings).items()
        }
        self._manifest, self._explainer = predictor.manifest, explainer
        self._info = ModelInfo.of(
            predictor.manifest,
            precision=predictor.manifest.precision,
            backend=predictor.backend,
            example=None if settings.model else EXAMPLE_MODEL,
            workers=settings.workers,
            threads=threads,
            limits=Limits(**settings.model_dump()),
            feedback=self._recorder is not None,
        )
        log.info(
            "Warmed up model %s on %s with %d thread(s), for %d pass(es) at once.",
            *(predictor.model_id, predictor.backend, threads, passes),
        )

    @api()
    async def predict(self, asked: PredictRequest) -> Prediction:
        """Classify one image."""
        given = asked.image.file, asked.overrides, asked.roi, asked.box_format
        return await self._pipeline.predict(*given, **asked.keywords())

    @api()
    async def predict_batch(self, asked: BatchRequest) -> BatchResponse:
        """Classify several images. A bad image, or bad overrides for it, fail only its own result."""
        asked.check_maps(self._manifest, self._info.limits)
        if asked.case:
            return BatchResponse(
                results=[await self._pipeline.predict_case(asked.each(), **asked.keywords())]
            )
        results = await self._pipeline.predict_batch(asked.each(), **asked.keywords())
        return BatchResponse(
            results=[Failure.of(one) if isinstance(one, GcbmError) else one for one in results]
        )

    @api(refuses={409: "The state comes from another model. Predict the image again."})
    async def intervene(self, asked: InterveneRequest) -> Prediction:
        """Answer again for an earlier prediction's state, under new overrides, without the encoder."""
        return await self._pipeline.intervene(asked.state, asked.overrides, **asked.keywords())

    @api(
        guard=_keeps_corrections,
        outlasts_client=True,
        refuses=_NOT_KEPT
        | {409: "The state comes from another model, the request_id is used, or `based_on` is stale."},
    )
    async def feedback(self, asked: FeedbackRequest) -> Correction:
        """Keep a reviewer's correction of an image. It is on the disk when the answer comes."""
        assert self._recorder is not None
        return await self._recorder.record(asked)

    @api()
    async def model(self, asked: ModelRequest) -> ModelInfo:
        """Describe the model: its classes, concepts, groups, edges and metrics, and the backend in use."""
        return self._info

    @api(
        guard=_keeps_corrections,
        refuses={404: "The service keeps no corrections.", 503: "The store can't be read."},
    )
    async def decisions(self, asked: DecisionsRequest) -> Standing:
        """Say what each reviewer has decided about an image."""
        assert self._recorder is not None
        return await self._recorder.standing(asked)

    @api(guard=_keeps_corrections, outlasts_client=True, refuses=_NOT_KEPT)
    async def annotations(self, asked: AnnotationsRequest) -> Standing:
        """Keep single things that a reviewer says of an image, and say where it then stands."""
        assert self._recorder is not None
        return await self._recorder.annotate(asked)

    @api(guard=_keeps_corrections, outlasts_client=True, refuses=_NOT_KEPT)
    async def names(self, asked: NamesRequest) -> Named:
        """Give a name to a browser that has had none, and so to all that it has said."""
        assert self._recorder is not None
        return await self._recorder.name(asked)

    @api()
    async def pictures(self, asked: PicturesRequest) -> Pictures:
        """Give thumbnails of the training images that a prediction names as similar."""
        return await asyncio.to_thread(asked.answered, self._explainer)

    @api()
    async def preview(self, asked: PreviewRequest) -> Preview:
        """Give an image as the model decodes it, in a form that any browser shows, and its hash."""
        return await self._pipeline.preview(asked.image.file, asked.full)

    @api()
    async def table(self, asked: TableRequest) -> TableResponse:
        """Write decisions as a corrections table. Nothing is stored."""
        return await asyncio.to_thread(asked.written, self._manifest)
