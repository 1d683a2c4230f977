"""From a job's output to the desk at which it is reviewed."""

from pathlib import Path

from gcbm_serve.batch.store.model import open_head
from gcbm_serve.batch.store.results import FinishedJob
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import ArtifactError, DataError, ImageError, ModelMismatchError, SettingsError
from service.feedback.table import check_table_name
from service.review.queue import Queue
from service.review.session import Desk

_TRIED_IMAGES = 5


def open_desk(job: FinishedJob, queue: Queue, bundle: str | None, table: Path | None) -> Desk:
    table = table or _table_beside(job)
    check_table_name(table)
    _check_images(job, queue)
    return Desk(job, queue, _open_bundle(job, bundle), table)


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
