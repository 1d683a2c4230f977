"""Opening a bundle."""

import hashlib
import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

from filelock import FileLock

from gcbm_serve.bundle.artifacts import BUNDLE, RUN, locate, packaged_runs
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.bundle.tuning import FIRST_STAGE
from gcbm_serve.errors import ArtifactError, ExportError, MissingExtraError
from gcbm_serve.records.contract import HEAD_FILE, MODEL_FILE
from gcbm_serve.system.processes import gcbm_command, last_words
from gcbm_serve.system.storage import StrPath, cache_folder, file_sha256
from gcbm_serve.system.terminal import notice


@dataclass(frozen=True)
class Bundle:
    """A bundle whose files have been checked against its manifest."""

    folder: Path
    manifest: Manifest
    stage: str = ""
    """The subfolder whose graphs and engines are meant."""
    source: StrPath = ""
    """What it was opened as."""

    @property
    def graphs(self) -> Path:
        return self.folder / self.stage

    def stages(self) -> list["Bundle"]:
        """The bundle once for each `model.onnx`, in the order in which an image meets them."""
        return [replace(self, stage=FIRST_STAGE), self] if self.manifest.cascade else [self]

    def sha256(self, file: str) -> str | None:
        """The hash of this stage's `file`, if it has one, less the weighing, which calibration replaces."""
        return self.manifest.plain_files.get(self.listed(file))

    def listed(self, file: str) -> str:
        """What the manifest calls this stage's `file`."""
        return PurePosixPath(self.stage, file).as_posix()


def open_bundle(source: StrPath) -> Bundle:
    """Open a bundle by path. A run, or a packaged model by name, is exported into the cache on first use."""
    kind, folder = locate(source)
    return replace(_verified(folder) if kind is BUNDLE else _exported(folder), source=source)


def _verified(folder: Path) -> Bundle:
    manifest = BUNDLE.read_index(folder, Manifest)
    first = [f"{FIRST_STAGE}/{MODEL_FILE}"] if manifest.cascade else []
    BUNDLE.verify(folder, manifest.files, required=(MODEL_FILE, HEAD_FILE, *first))
    return Bundle(folder, manifest)


def _exported(run: Path) -> Bundle:
    is_own = run not in packaged_runs().values()
    origin = f"run-{hashlib.sha256(os.fsencode(run.resolve())).hexdigest()[:12]}" if is_own else run.name
    name = f"{origin}-{file_sha256(run / RUN.index_file)[:12]}-format{BUNDLE.format_version}"
    folder = cache_folder("bundles") / name
    with suppress(ArtifactError):
        return _verified(folder)
    # Workers that start together queue here: the first exports, and the others find its bundle.
    with FileLock(folder.with_name(f"{name}.lock")):
        with suppress(ArtifactError):
            return _verified(folder)
        for outdated in folder.parent.glob(f"{origin}-*/") if is_own else ():
            shutil.rmtree(outdated, ignore_errors=True)
        _export_apart(run, folder)
        return _verified(folder)


def _export_apart(run: Path, folder: Path) -> None:
    """Export in a process of its own, so that this one never holds PyTorch."""
    for module in ("torch", "transformers", "onnxscript"):
        if find_spec(module) is None:
            raise MissingExtraError.of(f"The first use of {run.name!r}", "train", module)
    notice(f"First use of {run.name!r}: exporting it to {folder}")
    shutil.rmtree(folder, ignore_errors=True)  # A damaged copy, which is ours to replace.
    command = gcbm_command("export", str(run), "--out", str(folder), "--precision", "fp32")
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise ExportError(f"Can't export {run.name!r}. {last_words(result)}")
