"""A model repository for Triton's ONNX Runtime backend.

That backend batches no model with an optional input, so every input is required. It batches only requests of
one shape, so resizing is a model of its own, which an ensemble puts before the whole one.
"""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

from export.graph.defaults import require_inputs
from export.graph.finishing import save_graph
from export.graph.weighing import load_plain, weighed
from export.targets.assessing import add_assessing
from export.targets.cropping import add_framing
from export.targets.whole import whole_model
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.records.contract import (
    HEAD_FILE,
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
_TYPES = {
    TensorProto.UINT8: "TYPE_UINT8",
    TensorProto.FLOAT: "TYPE_FP32",
    TensorProto.BOOL: "TYPE_BOOL",
    TensorProto.STRING: "TYPE_STRING",
}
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
    manifest, whole = bundle.manifest, whole_model(bundle)
    head = weighed(load_plain(bundle.folder / HEAD_FILE), bundle)
    for model in (whole, head):
        add_assessing(model.graph, manifest)
        require_inputs(model.graph)
    framing = helper.make_graph([], "resize", [], whole.graph.input[:1])
    add_framing(framing, manifest.preprocessing)
    resize = helper.make_model(framing, ir_version=head.ir_version, opset_imports=head.opset_import)
    identity = f'parameters {{ key: "model_id" value {{ string_value: "{manifest.model_id}" }} }}'
    models = {
        WHOLE_MODEL: (whole, _MOST_IMAGES, [_BATCHED, *_ON_GPU, identity]),
        HEAD_MODEL: (head, _MOST_STATES, [_BATCHED, _ON_CPU, identity]),
        RESIZE_MODEL: (resize, _MOST_IMAGES, [_ON_CPU]),
    }
    with atomic_folder(folder, _MARKER, force, _foreign) as staged:
        for name, (model, most, settings) in models.items():
            (staged / name / _GRAPH_FILE).parent.mkdir(parents=True)
            save_graph(model, staged / name / _GRAPH_FILE)
            tensors = _tensors(most, model.graph.input, model.graph.output)
            _write(staged / name / _CONFIG_FILE, ['backend: "onnxruntime"', *tensors, *settings])
        _write(staged / _PLACEHOLDER, ["Triton needs this folder, and an object store keeps no empty one."])
        _write(staged / IMAGE_MODEL / _CONFIG_FILE, _ensemble(framing, whole.graph))
        shutil.copyfile(bundle.folder / BUNDLE.index_file, staged / _MANIFEST)


def _write(path: Path, lines: Iterable[str]) -> None:
    """A configuration has no `name`, so its model takes that of the folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _ensemble(framing: onnx.GraphProto, whole: onnx.GraphProto) -> Iterator[str]:
    inputs = [*framing.input, *(value for value in whole.input if value.name != PIXELS)]
    yield from [
        'platform: "ensemble"',
        *_tensors(_MOST_IMAGES, inputs, whole.output, reshapes=False),
        "ensemble_scheduling {",
    ]
    for name, graph in ((RESIZE_MODEL, framing), (WHOLE_MODEL, whole)):
        yield f'  step {{\n    model_name: "{name}"\n    model_version: -1'
        for side, values in (("input", graph.input), ("output", graph.output)):
            yield from (f'    {side}_map {{ key: "{one.name}" value: "{one.name}" }}' for one in values)
        yield "  }"
    yield "}"


def _tensors(
    most: int, inputs: Iterable[Any], outputs: Iterable[Any], reshapes: bool = True
) -> Iterator[str]:
    """Triton wants a dimension besides the batch, so it has `[B]` as `[B, 1]`, and `reshapes` for a graph."""
    yield f"max_batch_size: {most}"
    for side, values in (("input", inputs), ("output", outputs)):
        for value in values:
            tensor = value.type.tensor_type
            dims = [dim.dim_value or -1 for dim in tensor.shape.dim[1:]]
            shape = f"dims: {dims or [1]}" + (" reshape { shape: [] }" if reshapes and not dims else "")
            yield f'{side} {{ name: "{value.name}" data_type: {_TYPES[tensor.elem_type]} {shape} }}'
