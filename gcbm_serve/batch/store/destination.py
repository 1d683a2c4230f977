"""Whether a job may write to its `--out`."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from gcbm_serve.batch.inputs.places import Place
from gcbm_serve.batch.store.folder import FORMATS, JobFolder
from gcbm_serve.batch.store.record import Completion
from gcbm_serve.errors import OutputError
from gcbm_serve.system.storage import StrPath


def check_output(folder: JobFolder, out: StrPath, sources: Iterable[StrPath], force: bool) -> None:
    """Refuse to write over anything but an earlier job or, with `force`, a file that isn't being read."""
    output, suffix = folder.output, PurePosixPath(folder.output.name).suffix
    if not folder.format and suffix[1:].isalpha() and not (str(out).endswith("/") or output.is_folder()):
        raise OutputError(
            f"Can't write {suffix} files. End --out with {', '.join(FORMATS)}, or with / for a folder."
        )
    if any(_same(output, Place.of(source)) for source in sources):
        raise OutputError(f"{output} is read by this job, so it can't be its output. Choose another --out.")
    if folder.place.is_file():
        raise OutputError(f"Can't write the folder {folder.place}: it is a file.")
    names = folder.place.names() - {".DS_Store"}
    if names and folder.private.name not in names:
        raise OutputError(f"{folder.place} holds other files. Choose a new or empty folder.")
    is_ours = folder.index.is_file() or folder.carried.is_file()
    if folder.format and output.is_file() and not (is_ours or force):
        raise OutputError(f"{output} already exists. Choose another name, or replace it with --force.")


def check_unedited(folder: JobFolder, completion: Completion) -> None:
    """Someone may have worked on the single file since. Its job knows nothing of that."""
    if folder.format and folder.output.size() not in (None, completion.merged_size):
        raise OutputError(
            f"{folder.output} has been changed since its job wrote it. "
            "Give it another name, or delete it, and the job's command will write it again."
        )


def _same(one: Place, other: Place) -> bool:
    if one.is_local and other.is_local:
        return Path(one.path).resolve() == Path(other.path).resolve()
    return (one.fs, one.path) == (other.fs, other.path)
