"""From an earlier job's states to the model's outputs, without the images or the encoder."""

from collections.abc import Generator, Iterable

from gcbm_serve.batch.execution.encoding import Encoded
from gcbm_serve.batch.inputs.items import Item, digest_of
from gcbm_serve.batch.inputs.listing import JobInput
from gcbm_serve.batch.inputs.paths import FsPath
from gcbm_serve.batch.store.folder import JobFolder
from gcbm_serve.batch.store.planning import check_unedited
from gcbm_serve.batch.store.results import FinishedJob, open_job
from gcbm_serve.errors import DataError
from gcbm_serve.inference.explainer import Explainer
from gcbm_serve.system.storage import StrPath

_BATCH = 64


def find_kept(source: StrPath) -> FinishedJob | None:
    """The job whose output `source` is, if it is one."""
    if not JobFolder(source).index.is_file():
        return None
    job = open_job(source)
    check_unedited(job.folder, job.completion)
    if not job.record.keep_state:
        advice = (
            "Repeat its command with --keep-state and --force. The images alone lack its corrections."
            if job.record.overrides_digest
            else "Give its images as INPUT, and add --keep-state to be able to do without them next time."
        )
        raise DataError(f"{job.folder.output} is a job that kept no states. {advice}")
    return job


def encode_kept(
    explainer: Explainer, job: FinishedJob, _items: Iterable[Item | None], start: int
) -> Generator[Encoded, None, None]:
    """An `Encoder` for the items of `job`. What failed then has the same error now."""
    for table in job.tables(["error", "state"], start):
        for batch in table.to_batches(max_chunksize=_BATCH):
            tokens = list(filter(None, batch["state"].to_pylist()))
            yield Encoded(batch["error"].to_pylist(), explainer.recalled(tokens) if tokens else None)


def list_job(job: FinishedJob, images: StrPath | None) -> JobInput:
    """The items of an earlier job, with people's answers. The digest leaves those out."""
    root, record = job.root if images is None else FsPath.of(images), job.record
    digest = digest_of([record.input_digest, record.bundle_digest, job.completion.failed])
    return JobInput(root, digest, lambda: job.folder.items(record), record.table_columns)
