"""One job under review: its images, the model's answers for them, and the saving of decisions."""

import hashlib
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from gcbm_serve.batch.store.model import open_head
from gcbm_serve.batch.store.results import FinishedJob
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import (
    ArtifactError,
    DataError,
    ImageError,
    ModelMismatchError,
    OutputError,
    SettingsError,
)
from gcbm_serve.images.decoding import image_size
from gcbm_serve.images.regions import Box, pixel_box
from gcbm_serve.inference.explainer import Explainer
from gcbm_serve.inference.feeding import marking_blanks
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.records.contract import Outputs
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.records.prediction import Prediction
from gcbm_serve.records.state import encode_states
from gcbm_serve.system.terminal import notice
from service.feedback.correction import Correction, correction_of
from service.feedback.store import Dismissal, FeedbackStore, StoredImage
from service.feedback.table import check_table_name
from service.feedback.track_records import TrackRecords
from service.http.messages import Remark
from service.intake.decoding import Decoder
from service.intake.refusals import Refusal
from service.review.image_locator import ImageLocator
from service.review.queue import Queue, QueuedRow
from service.review.tracker import Tracker

_TRIED_IMAGES = 5
_SAME_IMAGE = 0.05
"""Another backend or precision moves no concept's probability by as much as this."""


class RowPrediction(Prediction):
    """For the row's image as it is now."""

    image_sha256: str
    replaced: bool
    """Whether that is another image than the job scored."""
    region: list[float] | None = None
    """The row's box, or that round its mask, in fractions of the image's sides."""


class ReviewSession:
    def __init__(self, job: FinishedJob, queue: Queue, bundle: str | None, table: Path | None) -> None:
        """By default, `bundle` is the job's own, and the corrections `table` lies beside the job."""
        self.job, self.queue, self.table = job, queue, table or _table_beside(job)
        check_table_name(self.table)
        _check_images(job, queue)
        self._bundle = _open_bundle(job, bundle)
        self._model, self.explainer = self._bundle.manifest, Explainer(self._bundle)
        self.decoder = Decoder(self._model.preprocessing)
        if not job.record.keep_state:
            notice(
                "The job kept no states, so each image is encoded again. gcbm score --keep-state spares that."
            )
            self._predictor = Predictor.load(self._bundle.folder)
        file = self.table.with_suffix(".sqlite")
        if self.table.exists() and not file.exists():
            raise OutputError(
                f"{self.table} exists, and is not from gcbm review. Move it, or choose another --out."
            )
        self.store = FeedbackStore.for_writing(file)
        self.explainer.track_record = TrackRecords(self.store, self.explainer.rule)
        # Every save needs its row's state, which may cost a pass of the encoder.
        self._encode = lru_cache(maxsize=4)(self._encode_anew)
        self.locator = ImageLocator(job, self.table)
        self.tracker = Tracker(self.store, self.table, self._model, queue, self.locator)
        self.write_table()

    def predict(self, row: QueuedRow) -> RowPrediction:
        content, prediction = self._open(row)
        with suppress(ImageError):  # A mask that has gone is no reason to withhold a kept answer.
            roi = self.job.roi(row.position)
            if roi is not None or self._model.preprocessing.needs_roi:
                size = image_size(content, upright=True)
                region = np.divide(pixel_box(roi, size), size * 2).tolist()
                return prediction.model_copy(update={"region": region})
        return prediction

    def locate(self, row: QueuedRow) -> Prediction:
        """With every question's map. No state holds those, so the image is encoded again."""
        model = self._model
        outputs, window = self._encode(self.locator.read(row.position, row.path), row.position)
        names = [question.name for question in model.questions]
        return self.explainer.explain(outputs, parse_overrides(None, model)[None], [window], locate=names)[0]

    def decide(self, row: QueuedRow, remark: Remark, seen: str | None = None) -> Correction:
        """Return once the decision is on the disk. `seen` is the hash of the image that the reviewer saw."""
        (content, prediction), location = self._open(row), self.locator.location(row.path)
        if seen not in (None, prediction.image_sha256):
            raise Refusal(
                f"{row.path} was replaced while it was on show, so the edit was not saved.", "image_changed"
            )
        schema = self._model
        decision = remark.decision(prediction.image_sha256, row.path, schema, location)
        correction = correction_of(decision, prediction.state, self.explainer)
        # Training reads only local files, so `gcbm feedback` must be able to unpack any other image.
        image = None if self.locator.is_file(location) else StoredImage.of(self.decoder.checked(content))
        return self.store.add(correction, schema, image, based_on=remark.based_on)

    def dismiss(self, row: QueuedRow, reviewer: str | None, dismissed: bool) -> None:
        self.store.dismiss(Dismissal(row.path, self.locator.location(row.path), reviewer, dismissed))

    def write_table(self) -> None:
        if lost := self.tracker.review_all():
            notice(
                "Decisions left out of the table, as their images have changed or can't be found: "
                f"{len(lost):,}, such as {min(lost)}"
            )

    def _open(self, row: QueuedRow) -> tuple[bytes, RowPrediction]:
        content = self.locator.read(row.position, row.path)
        sha256, kept = hashlib.sha256(content).hexdigest(), self.job.state(row.position)
        self.tracker.found(self.locator.location(row.path), sha256)
        replaced = not self.job.is_unchanged(row.position)
        state = kept
        if replaced or not state:
            state = encode_states(self._encode(content, row.position)[0], self._model.model_id)[0]
        answer = self.explainer.intervene(state, None)
        if replaced and kept:  # A copy of the same image has another time too.
            scored = self.explainer.intervene(kept, None)
            moves = [
                now.probability - then.probability
                for now, then in zip(answer.concepts, scored.concepts, strict=True)
            ]
            replaced = bool(np.abs(moves).max() > _SAME_IMAGE)
        return content, RowPrediction(**dict(answer), image_sha256=sha256, replaced=replaced)

    def _encode_anew(self, content: bytes, position: int) -> tuple[Outputs, Box]:
        roi = self.job.roi(position) or self._model.preprocessing.whole
        pixels, window = self.decoder.framed(content, roi)
        return marking_blanks(self._predictor.run, self._model.preprocessing, pixels[None]), window

    @cached_property
    def _predictor(self) -> Predictor:
        try:
            return Predictor.load(self._bundle.folder)
        except ArtifactError as error:
            raise ArtifactError(
                f"The file has changed since it was scored, and it can't be encoded again. {error}"
            ) from error


def _table_beside(job: FinishedJob) -> Path:
    output = job.folder.output
    if not output.is_local:
        raise SettingsError(
            f"{output} is not on this machine. Say where the corrections go, with --out TABLE."
        )
    path = Path(output.path)
    return path.with_name(f"{path.stem if job.folder.format else path.name}.corrections.csv")


def _check_images(job: FinishedJob, queue: Queue) -> None:
    """One image that is gone is that row's trouble. Several are a folder that has moved."""
    rows = queue.rows(0, _TRIED_IMAGES)
    for row in rows:
        try:
            job.image(row.position)
        except ImageError as error:
            if row is rows[-1]:
                raise DataError(
                    f"The job's images are not in {job.root} ({row.path}: {error}) "
                    "Say where they are, with --images."
                ) from error
        else:
            return


def _open_bundle(job: FinishedJob, bundle: str | None) -> Bundle:
    try:
        return open_head(bundle or job.bundle, job)
    except ArtifactError as error:
        if bundle:
            raise
        raise ArtifactError(f"{error} If the job's bundle has moved, name it with --bundle.") from error
    except ModelMismatchError as error:
        raise ModelMismatchError(
            f"{bundle or job.bundle} is not the model that scored the job, {job.record.model_id}. "
            "Name that one with --bundle, or score the images again."
        ) from error
