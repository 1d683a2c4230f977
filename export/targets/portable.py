"""One ONNX file that takes a decoded image of any size, and answers as `Predictor` does."""

import json
from pathlib import Path

import numpy as np
import onnx_ir as ir

from export.checks import GateError
from export.checks.fidelity import random_overrides
from export.graph.composing import Tensors, branch, call, compose, save_graph
from export.graph.framing import framing_graph
from export.graph.parts import ModelParts
from export.graph.symbols import constant, op
from export.graph.whole import assessed, whole_graph
from gcbm_serve.backends import open_backend
from gcbm_serve.backends.head import Head
from gcbm_serve.backends.onnx_runtime import cpu_session, run_graph
from gcbm_serve.bundle.example import draw_image
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.bundle.tensors import AnswerTensors
from gcbm_serve.decision.rule import Rule
from gcbm_serve.errors import OutputError
from gcbm_serve.images.regions import Box, Region
from gcbm_serve.records.contract import HEAD_FILE, IMAGE, OVERRIDE, ROI, Array
from gcbm_serve.system.storage import atomic_file

_TOLERANCE = 1e-3
_BOX = Box(0.3, 0.2, 0.7, 0.9)


def check_portable_destination(path: Path, force: bool) -> None:
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise OutputError(f"--portable takes the name of a file that ends in .onnx, not {path}.")
    if path.exists() and not force:
        raise OutputError(f"{path} already exists. Choose another file, or replace it with --force.")


def write_portable(bundle: Bundle, path: Path) -> None:
    manifest = bundle.manifest
    names = {"classes": json.dumps(manifest.classes), "concepts": json.dumps(manifest.concepts)}
    with atomic_file(path) as staged:
        save_graph(_portable_graph(bundle), staged, model_id=manifest.model_id, **names)
        _check(staged, bundle)


def _portable_graph(bundle: Bundle) -> ir.Graph:
    """ONNX Runtime for Node.js drops what is fed to an input that has a default, without a word.

    So those inputs get ONNX's own optional type. A binding that lets one be left out applies its default,
    and one that doesn't says so.
    """
    manifest = bundle.manifest
    framing = framing_graph(manifest.preprocessing)
    whole = assessed(whole_graph(ModelParts.read(bundle), manifest), manifest)
    (image, *roi), (_, *defaulted) = framing.inputs, whole.inputs

    def answer(**given: Array) -> Tensors:
        chosen = {str(one.name): _given_or(given[str(one.name)], one.const_value) for one in defaulted}
        return call(whole, **call(framing, **given), **chosen)

    floats = ir.OptionalType(ir.TensorType(ir.DataType.FLOAT))
    optional = [ir.Value(name=one.name, type=floats, shape=one.shape) for one in defaulted]
    return compose(answer, [image, *optional, *roi], whole.outputs)


def _given_or(given: Array, default: ir.TensorProtocol | None) -> Array:
    is_given = op("OptionalHasElement", given, dtype=bool)
    return branch(is_given, lambda: [op("OptionalGetElement", given)], lambda: [constant(default)])[0]


def _check(path: Path, bundle: Bundle) -> None:
    """Against the runtime: on a wide image, and with overrides on a small and tall one."""
    manifest, session = bundle.manifest, cpu_session(path)
    backend, rule = open_backend("cpu", bundle), Rule(manifest, Head(bundle.folder / HEAD_FILE))
    wide = np.asarray(draw_image(manifest.preprocessing))
    roi = _BOX if manifest.preprocessing.needs_roi else None
    boxes = None if roi is None else np.array([roi], np.float32)
    override = random_overrides(manifest, 1, np.random.default_rng(0))
    for image, given in ((wide, None), (wide[::2, ::3].copy(), override)):
        state = backend.run(manifest.preprocessing(Region(image, roi))[None]).state
        found = run_graph(session, {IMAGE: image[None], OVERRIDE: given, ROI: boxes})
        for name, theirs in AnswerTensors(manifest)(rule(state, given, manifest.trust)).items():
            ours, is_number = found[name], theirs.dtype == np.float32
            if not (np.allclose(ours, theirs, _TOLERANCE, _TOLERANCE) if is_number else ours == theirs):
                raise GateError(f"The portable graph is refused: its {name} differs from the bundle's.")
