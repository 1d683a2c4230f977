"""One job under review: its images, the model's answers for them, and the saving of decisions."""

import hashlib
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from gcbm_serve.batch.store.results import FinishedJob
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import ArtifactError, ImageError, OutputError
from gcbm_serve.images.decoding import image_size
from gcbm_serve.images.regions import Box, pixel_box
from gcbm_serve.inference.explainer import Explainer
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.records.contract import Outputs
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.records.prediction import Prediction
from gcbm_serve.records.state import encode_state
from gcbm_serve.system.terminal import notice
from service.feedback.correction import Correction, correction_of
from service.feedback.store import Dismissal, FeedbackStore, StoredImage
from service.http.messages import Remark
from service.http.refusals import ImageChanged
from service.intake.decoding import Decoder
from service.review.image_locator import Whereabouts
from service.review.ledger import Ledger
from service.review.queue import Queue, QueuedRow

_SAME_IMAGE = 0.05
"""Another backend or precision moves no concept's probability by as much as this."""


class RowPrediction(Prediction):
    """For the row's image as it is now."""

    image_sha256: str
    replaced: bool
    """Whether that is another image than the job scored."""
    region: list[float] | None = None
    """The row's box, or that round its mask, in fractions of the image's sides."""


class Desk:
    def __init__(self, job: FinishedJob, queue: Queue, bundle: Bundle, table: Path) -> None:
        self.job, self.queue, self.table, self._bundle = job, queue, table, bundle
        self.explainer = Explainer(bundle)
        self.decoder = Decoder(bundle.manifest.preprocessing)
        if not job.record.keep_state:
            notice(
                "The job kept no states, so each image is encoded again. gcbm score --keep-state spares that."
            )
            self._predictor = Predictor.load(bundle.folder)
        file = table.with_suffix(".sqlite")
        if table.exists() and not file.exists():
            raise OutputError(
                f"{table} exists, and is not from gcbm review. Move it, or choose another --out."
            )
        self.store = FeedbackStore.for_writing(file)
        # Every save needs its row's state, which may cost a pass of the encoder.
        self._encode = lru_cache(maxsize=4)(self._encode_anew)
        self.whereabouts = Whereabouts(job, table)
        self.ledger = Ledger(self.store, table, bundle.manifest, queue, self.whereabouts)
        self.write_table()

    def predict(self, row: QueuedRow) -> RowPrediction:
        content, prediction = self._open(row)
        with suppress(ImageError):  # A mask that has gone is no reason to withhold a kept answer.
            roi = self.job.roi(row.position)
            if roi is not None or self.explainer.manifest.preprocessing.needs_roi:
                size = image_size(content, upright=True)
                region = np.divide(pixel_box(roi, size), size * 2).tolist()
                return prediction.model_copy(update={"region": region})
        return prediction

    def locate(self, row: QueuedRow) -> Prediction:
        """With every question's map. No state holds those, so the image is encoded again."""
        model = self.explainer.manifest
        outputs, window = self._encode(self.whereabouts.read(row.position, row.path), row.position)
        names = [question.name for question in model.questions]
        return self.explainer.explain(outputs, parse_overrides(None, model)[None], [window], locate=names)[0]

    def decide(self, row: QueuedRow, remark: Remark, seen: str | None = None) -> Correction:
        """Return once the decision is on the disk. `seen` is the hash of the image that the reviewer saw."""
        (content, prediction), location = self._open(row), self.whereabouts.location(row.path)
        if seen not in (None, prediction.image_sha256):
            raise ImageChanged(f"{row.path} was replaced while it was on show, so the edit was not saved.")
        schema = self.explainer.manifest
        decision = remark.decision(prediction.image_sha256, row.path, schema, location)
        correction = correction_of(decision, prediction.state, self.explainer)
        # Training reads only local files, so `gcbm feedback` must be able to unpack any other image.
        image = None if self.whereabouts.is_file(location) else StoredImage.of(self.decoder.checked(content))
        return self.store.add(correction, schema, image, based_on=remark.based_on)

    def dismiss(self, row: QueuedRow, reviewer: str | None, dismissed: bool) -> None:
        self.store.dismiss(Dismissal(row.path, self.whereabouts.location(row.path), reviewer, dismissed))

    def write_table(self) -> None:
        if lost := self.ledger.review_all():
            notice(
                "Decisions left out of the table, as their images have changed or can't be found: "
                f"{len(lost):,}, such as {min(lost)}"
            )

    def _open(self, row: QueuedRow) -> tuple[bytes, RowPrediction]:
        content = self.whereabouts.read(row.position, row.path)
        sha256, kept = hashlib.sha256(content).hexdigest(), self.job.state(row.position)
        self.ledger.found(self.whereabouts.location(row.path), sha256)
        replaced = not self.job.is_unchanged(row.position)
        state = kept
        if replaced or not state:
            state = encode_state(
                self._encode(content, row.position)[0].state[0], self.explainer.manifest.model_id
            )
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
        roi = self.job.roi(position) or self.explainer.manifest.preprocessing.whole
        pixels, window = self.decoder.framed(content, roi)
        return self._predictor.run(pixels[None]), window

    @cached_property
    def _predictor(self) -> Predictor:
        try:
            return Predictor.load(self._bundle.folder)
        except ArtifactError as error:
            raise ArtifactError(
                f"The file has changed since it was scored, and it can't be encoded again. {error}"
            ) from error
