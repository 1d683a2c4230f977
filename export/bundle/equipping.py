"""Writing a bundle's graphs from its parts, so that they hold the rule of its manifest."""

import hashlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import onnx_ir as ir

from export.graph.composing import save_graph, serialized
from export.graph.model import head_graph, model_graph
from export.graph.parts import ModelParts
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.records.contract import HEAD_FILE, MODEL_FILE
from gcbm_serve.system.storage import file_sha256


def equip(bundle: Bundle) -> dict[str, Any]:
    """Write a staged bundle's graphs anew, and return the fields of its manifest that change."""
    return write_graphs(ModelParts.read(bundle), bundle.manifest, bundle.folder)


def write_graphs(parts: ModelParts, manifest: Manifest, folder: Path) -> dict[str, Any]:
    """Return the fields of the manifest that change."""
    files = dict(manifest.files)
    for file, graph in _graphs(parts, manifest):
        save_graph(graph, folder / file)
        files[file] = file_sha256(folder / file)
    return {"files": files}


def plain_hashes(parts: ModelParts) -> dict[str, str]:
    """Of each graph without the rule. They are taken once, at export, so no calibration changes them."""
    return {file: hashlib.sha256(serialized(graph)).hexdigest() for file, graph in _graphs(parts, None)}


def _graphs(parts: ModelParts, manifest: Manifest | None) -> Iterator[tuple[str, ir.Graph]]:
    head = head_graph(parts.head, manifest)
    for file, encoder in parts.encoders.items():
        if PurePosixPath(file).name == MODEL_FILE:
            yield PurePosixPath(file).with_name(HEAD_FILE).as_posix(), head
            yield file, model_graph(encoder, parts.head, manifest)
        else:  # TensorRT's form gets the rule when an engine is built from it.
            yield file, model_graph(encoder, parts.head)
