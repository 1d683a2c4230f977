"""`score`: a batch job from its input to its summary."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from gcbm_serve.backends import check_backend_name, open_backend
from gcbm_serve.batch.execution.cases import case_columns, encode_cases, with_facts
from gcbm_serve.batch.execution.corrections import Corrections
from gcbm_serve.batch.execution.earlier_answers import check_none_dropped
from gcbm_serve.batch.execution.encoding import Encoder, ThreadedEncoder
from gcbm_serve.batch.execution.kept_states import encode_kept, find_kept, list_job
from gcbm_serve.batch.execution.rows import RowBuilder
from gcbm_serve.batch.execution.running import finish, run
from gcbm_serve.batch.inputs.items import Item, Spool, digest_of, scratch_database
from gcbm_serve.batch.inputs.listing import list_input
from gcbm_serve.batch.inputs.views import views_in
from gcbm_serve.batch.store.carried import carry_over
from gcbm_serve.batch.store.folder import JobFolder
from gcbm_serve.batch.store.lease import OutputTaken
from gcbm_serve.batch.store.model import bundle_digest, bundle_name, open_head, weighing_digest
from gcbm_serve.batch.store.planning import Step, check_output, next_step, part_rows, write_plan
from gcbm_serve.batch.store.record import Completion, JobRecord, JobSummary
from gcbm_serve.batch.store.upgrades import recognised
from gcbm_serve.bundle.artifacts import maker_of
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.errors import ArtifactError, DataError, OutputError, SettingsError
from gcbm_serve.inference.explainer import Explainer
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.options.runtime import ScoreOptions
from gcbm_serve.records.trust import Trust
from gcbm_serve.system.processes import usable_cores
from gcbm_serve.system.terminal import notice


def score(options: ScoreOptions) -> JobSummary:
    began = time.monotonic()
    check_backend_name(options.backend)
    if options.actors and not options.ray:
        raise SettingsError("--actors is for a job on Ray. Add --ray ADDRESS.")
    folder = JobFolder(options.out)
    check_output(folder, options)
    with folder.locked(), scratch_database() as database:
        job = _Job(options, folder, database)
        completion, scored, scoring_seconds = job.complete()
    return JobSummary(
        **completion.model_dump(exclude={"merged_size"}),
        out=str(folder.output),
        calibrated=job.calibrated,
        passed=completion.failed / completion.rows <= options.max_error_rate,
        scored=scored,
        seconds=time.monotonic() - began,
        scoring_seconds=scoring_seconds,
    )


class _Job:
    """Making one reads and checks all that it is given. Nothing is written before `complete`."""

    def __init__(self, options: ScoreOptions, folder: JobFolder, database: sqlite3.Connection) -> None:
        self._options, self._folder, self._database = options, folder, database
        self._kept = kept = find_kept(options.input)
        stored = self._read_record()
        earlier = kept.record if kept else None if options.force else stored
        source = maker_of(options.bundle, earlier.model_id) if earlier else options.bundle
        self._bundle = open_head(source, kept) if kept else open_bundle(source)
        model = self._bundle.manifest
        self.calibrated = model.calibration.is_fitted
        self._explainer = Explainer(self._bundle)
        self._corrections = table = (
            Corrections(options.overrides, model, database) if options.overrides else None
        )
        said = digest_of(table.answers()) if table else None
        if kept and kept.record.overrides_digest:
            said = digest_of([kept.record.overrides_digest, said])
        trust = self._trust(stored, is_needed=said is not None)
        if kept and options.roi:
            raise SettingsError("Kept states were made with their job's regions. Leave out --roi.")
        self._listing = listing = (
            list_job(kept, options.images)
            if kept
            else list_input(
                options,
                database,
                model.preprocessing.needs_roi,
                model.cases.image_columns[1:] if model.cases else (),
            )
        )
        self._cases = None if kept else case_columns(model.cases, options.case_column, listing.table_columns)
        if self._cases and (options.incremental or options.ray):
            raise SettingsError("A job on cases takes neither --incremental nor --ray.")
        self._builder = RowBuilder(self._explainer, options, listing.table_columns, trust, said is not None)
        self._wanted = JobRecord(
            bundle=bundle_name(source, folder),
            root=folder.relative(listing.root),
            model_id=model.model_id,
            bundle_digest=bundle_digest(model),
            input_digest=listing.digest,
            cases=kept.record.cases if kept else self._cases,
            overrides_digest=said,
            trust=trust,
            weighing_digest=said and weighing_digest(model),
            top_k=options.top_k,
            similar=options.similar,
            keep_state=options.keep_state,
            table_columns=listing.table_columns,
            columns=tuple(self._builder.schema.names),
            rows=0,  # Known once the shards have been opened, which a resume is spared.
            part_rows=part_rows(self._builder.row_bytes),
        )
        self._is_planned = stored is not None and folder.inputs.count() >= stored.parts
        goes_on = self._is_planned and not (options.incremental or options.force)
        answers = table.answers() if table else None
        self._stored = stored and recognised(stored, self._wanted, self._bundle, answers, goes_on)

    def complete(self) -> tuple[Completion, int, float]:
        """Also returns how many answers were computed, and in how many seconds."""
        folder, options, stored = self._folder, self._options, self._stored
        step = next_step(folder, stored, self._wanted, options)
        if step is Step.NONE and stored and (completion := folder.completion(stored)):
            notice(f"{folder.output} is finished already: there is nothing to score.")
            return completion, 0, 0
        if step is Step.RESUME and stored:
            record, items = stored, None if self._is_planned else self._plan()[1]
        else:
            record, items = self._plan(replaces_answers=bool(stored and stored.overrides_digest))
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

    def _read_record(self) -> JobRecord | None:
        try:
            return self._folder.record()
        except ArtifactError:
            # A record without items may be a torn upload, and there is nothing to lose.
            if self._options.force or not self._folder.inputs.numbers():
                return None
            raise

    def _trust(self, stored: JobRecord | None, is_needed: bool) -> Trust:
        """Unless one is asked for, answers are weighed as they were, whatever the bundle's has become."""
        options = self._options
        jobs = (None if options.force else stored, self._kept and self._kept.record)
        earlier = next((job.trust for job in jobs if job and job.overrides_digest), None)
        trust = self._bundle.manifest.trust_for(earlier if options.trust is None else options.trust)
        return trust if is_needed else 1

    def _plan(self, replaces_answers: bool = False) -> tuple[JobRecord, Iterable[Item]]:
        items = Spool(self._database, "items", self._listing.items())
        if not items:
            raise DataError(f"There are no images in {self._options.input}.")
        if self._kept and self._kept.record.overrides_digest:
            notice(f"People's answers in {self._kept.folder.output} carry over.")
        record = self._wanted.model_copy(update={"rows": len(items)})
        planned = self._corrections.applied(items, self._listing.root) if self._corrections else items
        if any((model := self._bundle.manifest).is_fact) and not self._kept:
            planned = map(with_facts(model, self._listing.table_columns), planned)
        if replaces_answers:
            planned = Spool(self._database, "planned", planned)
            pairs = zip(items, planned, strict=True)
            check_none_dropped(self._folder, pairs, self._bundle.manifest, self._options, self._database)
        return record, planned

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
            readers = options.readers or self._listing.default_readers(cores)
            encoder: Encoder = ThreadedEncoder(predictor, self._listing.root, cores, readers)
            if self._cases:
                views = views_in(
                    self._listing.items(), self._cases, self._listing.table_columns, self._database
                )
                encoder = partial(encode_cases, encoder, self._explainer, views)
            yield encoder


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except OutputTaken:
        raise
    except OutputError as error:
        raise OutputError(f"{error} Nothing is lost: mend that, and the same command resumes.") from error
