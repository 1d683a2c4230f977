"""The bundle as a job sees it."""

from typing import Any

from gcbm_serve.batch.inputs.items import digest_of
from gcbm_serve.batch.inputs.paths import FsPath
from gcbm_serve.batch.store.folder import JobFolder
from gcbm_serve.batch.store.results import FinishedJob
from gcbm_serve.bundle.artifacts import BUNDLE, locate, maker_of, packaged_runs
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.bundle.model_store import is_tag, stored_tag
from gcbm_serve.bundle.opening import Bundle, open_bundle
from gcbm_serve.errors import ModelMismatchError
from gcbm_serve.records.contract import HEAD_FILE
from gcbm_serve.system.storage import StrPath

_DECIDING: dict[str, Any] = {
    "temperature": True,
    "novelty": True,
    "uncalibrated": True,
    "threshold": {"confidence": True, "bands": True},
    "rule": {"__all__": {"position", "offset"}},
}
"""Of a calibration. The rest is evidence."""


def open_head(source: StrPath, kept: FinishedJob) -> Bundle:
    """The bundle that answers from the states in `kept`. It need have no more than its manifest and head."""
    source = maker_of(source, kept.record.model_id)
    kind, folder = locate(source)
    if kind is BUNDLE:
        bundle = Bundle(folder, BUNDLE.read_index(folder, Manifest))
        BUNDLE.verify(folder, {HEAD_FILE: bundle.manifest.files.get(HEAD_FILE, "")}, required=())
    else:
        bundle = open_bundle(source)
    if kept.record.model_id != bundle.manifest.model_id:
        raise ModelMismatchError(
            f"The states in {kept.folder.output} come from another model ({kept.record.model_id}, not "
            f"{bundle.manifest.model_id}). Give the images as INPUT."
        )
    return bundle


def bundle_name(source: StrPath, job: JobFolder) -> str:
    """For the job's record. A packaged model keeps its name, as its bundle lies in a cache.

    A tag gets its version, as `latest` moves on.
    """
    _, folder = locate(source)
    if is_tag(source) and (tag := stored_tag(folder)):
        return tag
    return job.relative(FsPath.of(folder)) if folder not in packaged_runs().values() else folder.name


def bundle_digest(model: Manifest) -> str:
    """Of what decides a row without overrides, so that a job outlasts a new export of its model.

    Only rounded graphs count by their bytes: int8's answers depend on the images that set its ranges.
    """
    graphs = None if model.precision == "fp32" else model.plain_files
    return digest_of([model.model_id, graphs, model.calibration.model_dump(mode="json", include=_DECIDING)])


def weighing_digest(model: Manifest) -> str:
    """Of what else decides a row with overrides."""
    return digest_of([model.model_dump(mode="json", include={"weighing", "edges", "reviewers"})])
