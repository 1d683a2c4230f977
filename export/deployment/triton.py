"""A model repository for Triton's ONNX Runtime backend: the whole model, and the head."""

import shutil
from pathlib import Path
from typing import Any

import onnx

from export.deployment.whole import whole_model
from export.graph.finishing import save_graph
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import OutputError
from gcbm_serve.model.contract import (
    EXPLAINED,
    HEAD_FILE,
    HEAD_MODEL,
    MODEL_FILE,
    OVERRIDE,
    TRUST,
    WHOLE_MODEL,
)
from gcbm_serve.system.storage import atomic_folder, check_destination

_CONFIG_FILE = "config.pbtxt"
_MARKER = f"{WHOLE_MODEL}/{_CONFIG_FILE}"
_GRAPH_FILE = f"1/{MODEL_FILE}"
_MANIFEST = f"{WHOLE_MODEL}/{BUNDLE.index_file}"
_MOST_IMAGES, _MOST_STATES = 16, 256
_TYPES = {onnx.TensorProto.UINT8: "TYPE_UINT8", onnx.TensorProto.FLOAT: "TYPE_FP32"}


def check_repository(folder: Path, force: bool) -> None:
    """Even with `force`, other models and versions in a repository must not be lost."""
    check_destination(folder, _MARKER, force)
    ours = {f"{model}/{file}" for model in (WHOLE_MODEL, HEAD_MODEL) for file in (_CONFIG_FILE, _GRAPH_FILE)}
    held = {
        path.relative_to(folder).as_posix()
        for path in folder.rglob("*")
        if not path.is_dir() or path.is_symlink()
    }
    if others := {name for name in held - {*ours, _MANIFEST} if not name.endswith(".DS_Store")}:
        raise OutputError(f"{folder} holds {min(others)}. Write to a new folder, and copy from it.")


def write_repository(bundle: Bundle, folder: Path, force: bool) -> None:
    models = {
        WHOLE_MODEL: (whole_model(bundle), _MOST_IMAGES),
        HEAD_MODEL: (onnx.load(bundle.folder / HEAD_FILE), _MOST_STATES),
    }
    with atomic_folder(folder, _MARKER, force) as staged:
        for name, (model, most) in models.items():
            (staged / name / _GRAPH_FILE).parent.mkdir(parents=True)
            save_graph(model, staged / name / _GRAPH_FILE)
            config = _config(model.graph, most, bundle.manifest.model_id, on_cpu=name == HEAD_MODEL)
            (staged / name / _CONFIG_FILE).write_text(config, encoding="utf-8")
        shutil.copyfile(bundle.folder / BUNDLE.index_file, staged / _MANIFEST)


def _config(graph: onnx.GraphProto, most: int, model_id: str, on_cpu: bool) -> str:
    """It has no `name`, so the model takes that of its folder, which may be renamed."""
    lines = [
        'backend: "onnxruntime"',
        f"max_batch_size: {most}",
        *(f"input {{ {_tensor(value)} }}" for value in graph.input),
        *(f"output {{ {_tensor(value)} }}" for value in graph.output),
        "dynamic_batching { }",
        *(["instance_group { kind: KIND_CPU }"] if on_cpu else []),
        f'parameters {{ key: "model_id" value {{ string_value: "{model_id}" }} }}',
    ]
    return "\n".join(lines) + "\n"


def _tensor(value: Any) -> str:
    tensor = value.type.tensor_type
    dims = [dim.dim_value for dim in tensor.shape.dim[1:]]
    # Triton wants a dimension besides the batch, so it gives `[B]` as `[B, 1]`.
    shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"
    optional = " optional: true" if value.name in (OVERRIDE, TRUST, EXPLAINED) else ""
    return f'name: "{value.name}" data_type: {_TYPES[tensor.elem_type]} {shape}{optional}'
