"""The bundle as a job sees it."""

import json

from gcbm_serve.batch.inputs.items import digest_of
from gcbm_serve.batch.inputs.places import Place
from gcbm_serve.batch.store.folder import JobFolder
from gcbm_serve.batch.store.results import FinishedJob
from gcbm_serve.bundle.artifacts import BUNDLE, locate
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.bundle.model_store import is_tag, stored_tag
from gcbm_serve.bundle.opening import Bundle, open_bundle
from gcbm_serve.errors import ModelMismatchError
from gcbm_serve.records.contract import HEAD_FILE
from gcbm_serve.records.trust import Trust
from gcbm_serve.system.storage import StrPath

_NO_EFFECT_ON_ROWS = ("provenance", "metrics", "fidelity", "baseline", "trust", "weighing")


def open_head(source: StrPath, kept: FinishedJob) -> Bundle:
    """The bundle that answers from the states in `kept`. It need have no more than its manifest and head."""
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
    kind, folder = locate(source)
    if is_tag(source) and (tag := stored_tag(folder)):
        return tag
    return job.relative(Place.of(folder)) if kind is BUNDLE else folder.name


def bundle_digest(bundle: Bundle) -> str:
    """Of the manifest as written, with its graphs' hashes, so that a later release finds the same.

    The weighing is left out, so that a job goes on with a bundle that has gained one.
    """
    fields = json.loads((bundle.folder / BUNDLE.index_file).read_bytes())
    fields["files"] |= fields.pop("plain_files", {})
    fields["format_version"] = 1  # Format 2 differs in the weighing alone.
    return digest_of([{name: value for name, value in fields.items() if name not in _NO_EFFECT_ON_ROWS}])


def weighing_digest(bundle: Bundle, trust: Trust) -> str | None:
    weighing = bundle.manifest.weighing
    return None if trust == 1 else digest_of([weighing.model_dump(mode="json")])
