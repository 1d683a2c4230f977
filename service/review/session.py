"""One job under review: its images, the model's answers for them, and the saving of decisions."""

from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from pydantic import Field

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
from gcbm_serve.images.regions import Box
from gcbm_serve.inference.explainer import Explainer
from gcbm_serve.inference.feeding import marking_blanks
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.records.contract import Outputs
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.records.prediction import Prediction
from gcbm_serve.records.state import decode_state, encode_states
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables.cells import Names
from service.feedback.saving import save_annotations
from service.feedback.store import Dismissal, FeedbackStore, StoredImage
from service.feedback.table import check_table_name
from service.feedback.track_records import TrackRecords
from service.http.messages import AnnotationsRequest
from service.intake.decoding import Decoder
from service.review.image_locator import ImageLocator
from service.review.queue import Queue, QueuedRow
from service.review.tracker import Tracker

_TRIED_IMAGES = 200
_SAME_IMAGE = 1e-4
"""Of a state's length. Encoding one picture again moves it less."""


class RowPrediction(Prediction):
    """For the row's image as it is now."""

    image_sha256: str
    replaced: bool
    """Whether that is another image than the job scored."""
    region: Box | None = None
    """The row's box, or that round its mask, in fractions of the image's sides."""
    views: list[str] = Field([], description="The paths of its case's other images.")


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
        self.locator = ImageLocator(job, self.table, self.store)
        self.tracker = Tracker(self.store, self.table, self._model, queue, self.locator)
        self._check_decided()
        self.tracker.file.refresh()

    def predict(self, row: QueuedRow) -> RowPrediction:
        content, sha256 = self.locator.read(row.position, row.path)
        self.tracker.look_again(row)
        state = kept = self.job.state(row.position)
        replaced = not self.job.is_unchanged(row.position)
        if replaced or not state:
            state = encode_states(self._encode(content, row.position)[0], self._model.model_id)[0]
        if replaced and kept:  # A copy of the same image has another time too.
            now, then = (
                decode_state(one, self._model.model_id, self._model.state_size) for one in (state, kept)
            )
            replaced = bool(np.linalg.norm(now - then) > _SAME_IMAGE * np.linalg.norm(then))
        about = {"image_sha256": sha256, "replaced": replaced, "region": self.queue.region(row.position)}
        views = [view.path for view in self.job.other_views(row.position)]
        return RowPrediction(**dict(self.explainer.intervene(state, None)), **about, views=views)

    def locate(self, row: QueuedRow) -> Prediction:
        """With every question's map. No state holds those, so the image is encoded again."""
        model = self._model
        outputs, window = self._encode(self.locator.read(row.position, row.path)[0], row.position)
        names = [question.name for question in model.questions]
        return self.explainer.explain(outputs, parse_overrides(None, model)[None], [window], locate=names)[0]

    def annotate(self, said: AnnotationsRequest) -> QueuedRow | None:
        """They are kept for the picture that was on show, whatever has become of its file or of the job.

        Return its row, if this job has one where it still is.
        """
        origin, image, found = said.origin(), None, None
        rows = [self.queue.rows(number, 1)[0] for number in self.queue.numbers_of([said.path or ""])[0]]
        for row in rows:
            location = self.locator.location(row.path)
            origin = origin.model_copy(update={"location": location, "group": self._group_of(row)})
            with suppress(ImageError):
                content, sha256 = self.locator.read(row.position, row.path)
                if sha256 == origin.image_sha256:
                    # Training reads only local files, so `gcbm feedback` must be able to unpack any other.
                    found, image = row, None if self.locator.is_file(location) else StoredImage.of(content)
                    break
        save_annotations(
            self.store, self.explainer, origin, said.reviewer, said.annotations, said.state, image
        )
        return found

    def dismiss(self, row: QueuedRow, reviewer: str | None, dismissed: bool) -> None:
        location = self.locator.location(row.path)
        self.store.dismiss(Dismissal(row.path, location, reviewer, dismissed, self.queue.job_digest))

    def write_table(self) -> None:
        self._check_decided()
        self.tracker.file.write()

    def _check_decided(self) -> None:
        if lost := self.tracker.review_all():
            notice(
                f"Decisions left out of the table, as other images have their names: {len(lost):,}, "
                f"such as {min(lost)}"
            )

    def _group_of(self, row: QueuedRow) -> str | None:
        """Its cell in the job's input, in the column that the model's data was grouped by."""
        data, columns = self._model.provenance.settings.get("data"), self.job.record.table_columns
        name = data.get("group_by") or data.get("case_column") if isinstance(data, dict) else None
        column = Names(columns).find(name) if isinstance(name, str) else None
        return self.job.cells(row.position)[columns.index(column)] or None if column else None

    def _encode_anew(self, content: bytes, position: int) -> tuple[Outputs, Box]:
        roi = self.job.roi(position) or self._model.preprocessing.whole
        pixels, window = self.decoder.framed(content, roi)
        others = [
            self.decoder.framed(one.image, one.roi)[0]
            for one in map(self.job.region, self.job.other_views(position))
        ]
        outputs = marking_blanks(self._predictor.run, self._model.preprocessing, np.stack([pixels, *others]))
        return self.explainer.of_case(outputs) if others else outputs, window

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
    """Images that are gone are their rows' trouble. If all that are tried are, the folder has moved."""
    spread = np.unique(np.linspace(0, len(queue) - 1, _TRIED_IMAGES).astype(int))
    fault = None
    for row in (queue.rows(number, 1)[0] for number in np.random.default_rng(0).permutation(spread).tolist()):
        try:
            job.image(row.position)
            return
        except ImageError as error:
            fault = f"{row.path}: {error}"
    raise DataError(f"The job's images are not in {job.root} ({fault}) Say where they are, with --images.")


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
