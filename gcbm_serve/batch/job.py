"""`score`: a batch job from its input to its summary."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from gcbm_serve.backends import open_backend
from gcbm_serve.batch.execution.corrections import Corrections
from gcbm_serve.batch.execution.encoding import Encoder, ThreadedEncoder, default_readers, usable_cores
from gcbm_serve.batch.execution.kept_states import encode_kept, find_kept
from gcbm_serve.batch.execution.listing import JobInput, list_input, list_job
from gcbm_serve.batch.execution.options import Options
from gcbm_serve.batch.execution.rows import RowBuilder
from gcbm_serve.batch.execution.running import finish, run
from gcbm_serve.batch.inputs.items import Item
from gcbm_serve.batch.inputs.spool import Spool, scratch_database
from gcbm_serve.batch.store.carried import carry_over
from gcbm_serve.batch.store.destination import check_output
from gcbm_serve.batch.store.folder import JobFolder
from gcbm_serve.batch.store.model import bundle_digest, bundle_name, open_head
from gcbm_serve.batch.store.planning import Step, next_step, part_rows, write_plan
from gcbm_serve.batch.store.record import Completion, JobRecord
from gcbm_serve.batch.store.summary import JobSummary
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.errors import ArtifactError, DataError, OutputError
from gcbm_serve.inference.explainer import TOP_CLASSES, Explainer
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.system.storage import StrPath
from gcbm_serve.system.terminal import notice


def score(
    bundle: StrPath,
    input: StrPath,
    out: StrPath,
    *,
    overrides: StrPath | None = None,
    images: StrPath | None = None,
    image_column: str | None = None,
    top_k: int = TOP_CLASSES,
    keep_state: bool = False,
    incremental: bool = False,
    force: bool = False,
    max_error_rate: float = 0.0,
    backend: str = "auto",
    threads: int | None = None,
    readers: int | None = None,
    ray: str | None = None,
    actors: int | None = None,
) -> JobSummary:
    """Score a folder, a glob, a table, tar shards or an earlier job's states, as `gcbm score` does.

    An image that can't be read raises nothing: its row has an `error`, and the summary counts it.
    """
    began = time.monotonic()
    options = Options.checked(
        overrides=overrides,
        images=images,
        image_column=image_column,
        top_k=top_k,
        keep_state=keep_state,
        incremental=incremental,
        force=force,
        max_error_rate=max_error_rate,
        backend=backend,
        threads=threads,
        readers=readers,
        ray=ray,
        actors=actors,
    )
    folder = JobFolder(out)
    check_output(folder, out, [input, overrides] if overrides else [input], force)
    with folder.locked(), scratch_database() as database:
        job = _Job(bundle, input, folder, options, database)
        completion, scored, scoring_seconds = job.complete()
    return JobSummary(
        out=str(folder.output),
        rows=completion.rows,
        failed=completion.failed,
        needs_review=completion.needs_review,
        calibrated=job.calibrated,
        passed=completion.failed / completion.rows <= max_error_rate,
        scored=scored,
        seconds=time.monotonic() - began,
        scoring_seconds=scoring_seconds,
    )


class _Job:
    """Making one reads and checks all that it is given. Nothing is written before `complete`."""

    def __init__(
        self,
        bundle: StrPath,
        source: StrPath,
        folder: JobFolder,
        options: Options,
        database: sqlite3.Connection,
    ) -> None:
        self._source, self._folder, self._options, self._database = source, folder, options, database
        self._kept = find_kept(source)
        self._bundle = open_head(bundle, self._kept) if self._kept else open_bundle(bundle)
        manifest = self._bundle.manifest
        self.calibrated = manifest.triage is not None
        self._explainer = Explainer(self._bundle)
        self._corrections = Corrections(options.overrides, manifest, database) if options.overrides else None
        self._listing: JobInput = (
            list_job(self._kept, options.images)
            if self._kept
            else list_input(source, database, options.images, options.image_column)
        )
        self._builder = RowBuilder(
            self._explainer, options.top_k, options.keep_state, self._listing.table_columns
        )
        self._wanted = JobRecord(
            bundle=bundle_name(bundle, folder),
            root=folder.relative(self._listing.root),
            model_id=manifest.model_id,
            bundle_digest=bundle_digest(self._bundle),
            input_digest=self._listing.digest,
            overrides_digest=self._corrections.digest if self._corrections else None,
            top_k=options.top_k,
            keep_state=options.keep_state,
            table_columns=self._listing.table_columns,
            columns=tuple(self._builder.schema.names),
            rows=0,  # Known once the shards have been opened, which a resume is spared.
            part_rows=part_rows(self._builder.row_bytes),
        )

    def complete(self) -> tuple[Completion, int, float]:
        """Also returns how many answers were computed, and in how many seconds."""
        folder, options, stored = self._folder, self._options, self._stored()
        step = next_step(folder, stored, self._wanted, incremental=options.incremental, force=options.force)
        if step is Step.NONE and stored and (completion := folder.completion(stored)):
            notice(f"{folder.output} is finished already: there is nothing to score.")
            return completion, 0, 0
        if step is Step.RESUME and stored:
            record, items = stored, None if folder.count_inputs() >= stored.parts else self._plan()[1]
        else:
            record, items = self._plan()
        with self._encoder() as encoder, _resumable():
            if step is Step.UPDATE and stored and not self._kept:
                carry_over(folder, stored, self._builder.answer_schema)
            elif self._kept or (step is Step.START and options.force):
                folder.carried.remove()
            if step is not Step.RESUME:
                folder.clear()
            if items is not None:
                write_plan(folder, record, items)
            began = time.monotonic()
            scored = run(folder, record, self._builder, encoder)
            return finish(folder, record), scored, time.monotonic() - began

    def _stored(self) -> JobRecord | None:
        try:
            return self._folder.record()
        except ArtifactError:
            # A record without items may be a torn upload, and there is nothing to lose.
            if self._options.force or not self._folder.inputs.names():
                return None
            raise

    def _plan(self) -> tuple[JobRecord, Iterable[Item]]:
        items = Spool(self._database, "items", self._listing.items())
        if not items:
            raise DataError(f"There are no images in {self._source}.")
        record = self._wanted.model_copy(update={"rows": len(items)})
        return record, self._corrections.applied(items, self._listing.root) if self._corrections else items

    @contextmanager
    def _encoder(self) -> Iterator[Encoder]:
        options = self._options
        if self._kept:
            if options.ray:
                notice("Kept states are scored here, without Ray: there is no encoder to run.")
            yield partial(encode_kept, self._explainer, self._kept)
        elif options.ray:
            from gcbm_serve.batch.execution.cluster import ClusterEncoder, connected

            with connected(options.ray):
                yield ClusterEncoder(self._bundle, self._listing, options)
        else:
            cores = options.threads or usable_cores()
            predictor = Predictor(self._bundle, open_backend(options.backend, self._bundle, threads=1))
            readers = options.readers or default_readers(self._listing, cores)
            yield ThreadedEncoder(predictor, self._listing.root, cores, readers)


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except OutputError as error:
        raise OutputError(f"{error} Nothing is lost: mend that, and the same command resumes.") from error
