"""Variants of a bundle that exists already, which spare a test the tracing."""

import shutil

from export.bundle.equipping import plain_hashes, write_graphs
from export.checks.fidelity import LIMITS
from export.checks.images import ExportImages, read_sample
from export.graph.parts import ModelParts
from export.precision.variants import checked_variants
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.opening import open_bundle


def variant_of(bundle, folder, precision, images):
    shutil.copytree(bundle, folder, ignore=shutil.ignore_patterns("engines"))
    opened = open_bundle(folder)
    manifest, (head, encoders) = opened.manifest, ModelParts.read(opened)
    check, calibration = (read_sample(images[at::6], manifest.preprocessing, 32) for at in (0, 1))
    samples = ExportImages(check, calibration.pixels if precision == "int8" else None)
    # Barely trained models are full of near ties, so drift alone decides.
    limits = LIMITS[precision]._replace(top1_agreement=0)
    variants, fidelity = checked_variants(encoders["model.onnx"], head, manifest, samples, limits)
    parts = ModelParts(head, variants)
    changes = {"precision": precision, "fidelity": fidelity, "plain_files": plain_hashes(parts)}
    BUNDLE.write_index(folder, manifest.model_copy(update=changes | write_graphs(parts, manifest, folder)))
    return folder
