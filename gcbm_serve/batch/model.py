"""The bundle as a job sees it."""

import json

from gcbm_serve.artifacts import BUNDLE, locate
from gcbm_serve.batch.folder import JobFolder
from gcbm_serve.batch.items import digest_of
from gcbm_serve.batch.places import Place
from gcbm_serve.batch.results import FinishedJob
from gcbm_serve.bundle import Bundle, open_bundle
from gcbm_serve.contract import HEAD_FILE, Floats, Outputs
from gcbm_serve.errors import BackendError, ModelMismatchError
from gcbm_serve.manifest import Manifest
from gcbm_serve.preprocessing import Pixels
from gcbm_serve.storage import StrPath

_NO_EFFECT_ON_ROWS = ("provenance", "metrics", "fidelity", "baseline")


class NoBackend:
    """For a `Predictor` that answers from states alone, so that `model.onnx` is never loaded."""

    name = "none"
    batch_size = 1

    def run(self, pixels: Pixels, override: Floats | None = None) -> Outputs:
        raise BackendError("This predictor has no encoder.")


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
    """For the job's record. A packaged model keeps its name, as its bundle lies in a cache."""
    kind, folder = locate(source)
    return job.relative(Place.of(folder)) if kind is BUNDLE else folder.name


def bundle_digest(bundle: Bundle) -> str:
    """Of the manifest as written, with its graphs' hashes, so that a later release finds the same."""
    fields = json.loads((bundle.folder / BUNDLE.index_file).read_bytes())
    return digest_of([{name: value for name, value in fields.items() if name not in _NO_EFFECT_ON_ROWS}])
