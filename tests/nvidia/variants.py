"""Variants of a bundle that exists already, which spare a test the tracing."""

import shutil

import onnx

from export.checks.fidelity import LIMITS
from export.checks.images import read_sample
from export.precision.variants import half_graphs, int8_graphs, write_variant
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.system.storage import file_sha256


def variant_of(bundle, folder, precision, images):
    shutil.copytree(bundle, folder, ignore=shutil.ignore_patterns("engines"))
    manifest, model = open_bundle(folder).manifest, onnx.load(folder / "model.onnx")
    check, calibration = (read_sample(images[at::6], manifest.preprocessing, 32) for at in (0, 1))
    graphs = half_graphs(model) if precision == "fp16" else int8_graphs(model, calibration.pixels)
    # Barely trained models are full of near ties, so drift alone decides.
    fidelity = write_variant(folder, graphs, LIMITS[precision]._replace(top1_agreement=0), manifest, check)
    files = {path.name: file_sha256(path) for path in folder.glob("*.onnx")}
    changes = {"precision": precision, "fidelity": fidelity, "files": files}
    BUNDLE.write_index(folder, manifest.model_copy(update=changes))
    return folder
