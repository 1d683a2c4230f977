"""A model repository for Triton's ONNX Runtime backend.

That backend batches no model with an optional input, so every input is required. It batches only requests of
one shape, so resizing is a model of its own, which an ensemble puts before the whole one.
"""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx_ir as ir

from export.graph.composing import require_inputs, row_shape, save_graph
from export.graph.framing import framing_graph
from export.graph.model import head_graph
from export.graph.parts import ModelParts
from export.graph.whole import assessed, whole_graph
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.records.contract import (
    HEAD_MODEL,
    IMAGE_MODEL,
    MODEL_FILE,
    PIXELS,
    RESIZE_MODEL,
    WHOLE_MODEL,
)
from gcbm_serve.system.folders import atomic_folder, check_destination

_CONFIG_FILE, _GRAPH_FILE = "config.pbtxt", f"1/{MODEL_FILE}"

_MARKER = f"{WHOLE_MODEL}/{_CONFIG_FILE}"
_MANIFEST = f"{WHOLE_MODEL}/{BUNDLE.index_file}"
_PLACEHOLDER = f"{IMAGE_MODEL}/1/README"
_MOST_IMAGES, _MOST_STATES = 16, 256
_TYPES = {"FLOAT": "FP32"}  # The others that occur have the same name in ONNX and in Triton.
_BATCHED, _ON_CPU = "dynamic_batching { }", "instance_group { kind: KIND_CPU }"
# As in the cuda backend. Given any `parameters`, Triton takes the search from there. 1 is HEURISTIC.
_ON_GPU = (
    "optimization { execution_accelerators { gpu_execution_accelerator "
    '{ name: "cuda" parameters { key: "use_tf32" value: "0" } } } }',
    'parameters { key: "cudnn_conv_algo_search" value { string_value: "1" } }',
)


def check_repository(folder: Path, force: bool) -> None:
    check_destination(folder, _MARKER, force, _foreign)


def _foreign(folder: Path) -> set[str]:
    """Even with `force`, other models and versions in a repository must not be lost."""
    ours = {
        f"{model}/{file}"
        for model in (WHOLE_MODEL, HEAD_MODEL, RESIZE_MODEL, IMAGE_MODEL)
        for file in (_CONFIG_FILE, _GRAPH_FILE)
    }
    held = {
        path.relative_to(folder).as_posix()
        for path in folder.rglob("*")
        if not path.is_dir() or path.is_symlink()
    }
    return held - {*ours, _MANIFEST, _PLACEHOLDER}


def write_repository(bundle: Bundle, folder: Path, force: bool) -> None:
    manifest, parts = bundle.manifest, ModelParts.read(bundle)
    whole = require_inputs(assessed(whole_graph(parts, manifest), manifest))
    head = require_inputs(assessed(head_graph(parts.head, manifest, any_class=False), manifest))
    framing = framing_graph(manifest.preprocessing)
    identity = f'parameters {{ key: "model_id" value {{ string_value: "{manifest.model_id}" }} }}'
    models = {
        WHOLE_MODEL: (whole, _MOST_IMAGES, [_BATCHED, *_ON_GPU, identity]),
        HEAD_MODEL: (head, _MOST_STATES, [_BATCHED, _ON_CPU, identity]),
        RESIZE_MODEL: (framing, _MOST_IMAGES, [_ON_CPU]),
    }
    with atomic_folder(folder, _MARKER, force, _foreign) as staged:
        for name, (graph, most, settings) in models.items():
            save_graph(graph, staged / name / _GRAPH_FILE)
            tensors = _tensors(most, graph.inputs, graph.outputs)
            _write(staged / name / _CONFIG_FILE, ['backend: "onnxruntime"', *tensors, *settings])
        _write(staged / _PLACEHOLDER, ["Triton needs this folder, and an object store keeps no empty one."])
        _write(staged / IMAGE_MODEL / _CONFIG_FILE, _ensemble(framing, whole))
        shutil.copyfile(bundle.folder / BUNDLE.index_file, staged / _MANIFEST)


def _write(path: Path, lines: Iterable[str]) -> None:
    """A configuration has no `name`, so its model takes that of the folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _ensemble(framing: ir.Graph, whole: ir.Graph) -> Iterator[str]:
    inputs = [*framing.inputs, *(value for value in whole.inputs if value.name != PIXELS)]
    yield from [
        'platform: "ensemble"',
        *_tensors(_MOST_IMAGES, inputs, whole.outputs, reshapes=False),
        "ensemble_scheduling {",
    ]
    for name, graph in ((RESIZE_MODEL, framing), (WHOLE_MODEL, whole)):
        yield f'  step {{\n    model_name: "{name}"\n    model_version: -1'
        for side, values in (("input", graph.inputs), ("output", graph.outputs)):
            yield from (f'    {side}_map {{ key: "{one.name}" value: "{one.name}" }}' for one in values)
        yield "  }"
    yield "}"


def _tensors(
    most: int, inputs: Iterable[ir.Value], outputs: Iterable[ir.Value], reshapes: bool = True
) -> Iterator[str]:
    """Triton wants a dimension besides the batch, so it has `[B]` as `[B, 1]`, and `reshapes` for a graph."""
    yield f"max_batch_size: {most}"
    for side, values in (("input", inputs), ("output", outputs)):
        for value in values:
            dims = [size if isinstance(size, int) else -1 for size in row_shape(value)]
            shape = f"dims: {dims or [1]}" + (" reshape { shape: [] }" if reshapes and not dims else "")
            kind = _TYPES.get(str(value.dtype), value.dtype)
            yield f'{side} {{ name: "{value.name}" data_type: TYPE_{kind} {shape} }}'
