"""One ONNX file that takes a decoded image of any size, and answers as `Predictor` does."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from export.checks import GateError
from export.checks.fidelity import random_overrides
from export.graph.defaults import declare_optional
from export.graph.finishing import save_graph
from export.targets.assessing import add_assessing
from export.targets.cropping import add_framing
from export.targets.whole import whole_model
from gcbm_serve.backends import open_backend
from gcbm_serve.backends.head import Head
from gcbm_serve.backends.onnx_runtime import cpu_session, run_graph
from gcbm_serve.bundle.example import draw_image
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.bundle.tensors import AnswerTensors
from gcbm_serve.errors import OutputError
from gcbm_serve.images.regions import Box, Region
from gcbm_serve.records.contract import HEAD_FILE, IMAGE, OVERRIDE, ROI
from gcbm_serve.system.storage import atomic_file

_TOLERANCE = 1e-3
_BOX = Box(0.3, 0.2, 0.7, 0.9)


def check_portable_destination(path: Path, force: bool) -> None:
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise OutputError(f"--portable takes the name of a file that ends in .onnx, not {path}.")
    if path.exists() and not force:
        raise OutputError(f"{path} already exists. Choose another file, or replace it with --force.")


def write_portable(bundle: Bundle, path: Path) -> None:
    with atomic_file(path) as staged:
        save_graph(portable_model(bundle), staged)
        _check(staged, bundle)


def portable_model(bundle: Bundle) -> onnx.ModelProto:
    manifest, model = bundle.manifest, whole_model(bundle)
    add_assessing(model.graph, manifest)
    declare_optional(model.graph)
    pixels, *others = model.graph.input
    graph = helper.make_graph([], "portable", others, model.graph.output)
    add_framing(graph, manifest.preprocessing)
    graph.node.extend(model.graph.node)
    graph.initializer.extend(model.graph.initializer)
    # The rewrites of ONNX Runtime need these shapes, which it can't infer through the resizing.
    graph.value_info.extend([*model.graph.value_info, pixels])
    portable = helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)
    names = {"classes": json.dumps(manifest.classes), "concepts": json.dumps(manifest.concepts)}
    helper.set_model_props(portable, {"model_id": manifest.model_id, **names})
    return portable


def _check(path: Path, bundle: Bundle) -> None:
    """Against the runtime: on a wide image, and with overrides on a small and tall one."""
    manifest, session = bundle.manifest, cpu_session(path)
    backend, head = open_backend("cpu", bundle), Head(bundle.folder / HEAD_FILE)
    wide, roi = (
        np.asarray(draw_image(manifest.preprocessing)),
        _BOX if manifest.preprocessing.needs_roi else None,
    )
    boxes = None if roi is None else np.array([roi], np.float32)
    override = random_overrides(manifest, 1, np.random.default_rng(0))
    for image, given in ((wide, None), (wide[::2, ::3].copy(), override)):
        state = backend.run(manifest.preprocessing(Region(image, roi))[None]).state
        found = run_graph(session, {IMAGE: image[None], OVERRIDE: given, ROI: boxes})
        for name, theirs in AnswerTensors(manifest)(head(state, given, manifest.trust)).items():
            ours, is_number = found[name], theirs.dtype == np.float32
            if not (np.allclose(ours, theirs, _TOLERANCE, _TOLERANCE) if is_number else ours == theirs):
                raise GateError(f"The portable graph is refused: its {name} differs from the bundle's.")
