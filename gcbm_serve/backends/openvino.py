"""OpenVINO on the CPU. It runs `model.onnx` as far as the state, and `head.onnx` does the rest."""

import sys
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from gcbm_serve.backends.base import NotSetUpError
from gcbm_serve.backends.head import Head
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import BackendError, MissingExtraError
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import (
    HEAD_FILE,
    HEAD_OUTPUTS,
    MAPS,
    MODEL_FILE,
    PIXELS,
    STATE,
    Floats,
    Outputs,
)
from gcbm_serve.records.trust import Trust
from gcbm_serve.system.processes import usable_cores

_OPTIONS = {
    "INFERENCE_PRECISION_HINT": "f32",  # By default it would take bf16 or fp16, which no gate has judged.
    "ENABLE_CPU_PINNING": False,  # Workers would all take the first cores.
}


class OpenVinoBackend:
    """It is compiled for a lone image, which is a tenth faster than for any number."""

    name = "openvino"
    batch_size = 1

    def __init__(self, bundle: Bundle, threads: int | None = None) -> None:
        openvino, graph = import_openvino(), bundle.graphs / MODEL_FILE
        self._names = [name for name in bundle.manifest.plain_outputs if name not in HEAD_OUTPUTS]
        self._head, threads = Head(bundle.folder / HEAD_FILE), threads or usable_cores()
        streams = max(1, usable_cores() // threads)  # Each runs one caller's image, on `threads` threads.
        options = {**_OPTIONS, "NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": streams * threads}
        try:
            reader = openvino.frontend.FrontEndManager().load_by_framework("onnx")
            source = reader.load(str(graph))  # Cut first: some releases can't convert the weighing's If.
            source.override_all_outputs([source.get_place_by_tensor_name(name) for name in self._names])
            encoder = reader.convert(source)
            encoder.reshape({PIXELS: [1, *bundle.manifest.preprocessing.shape]})
            self._compiled = shared_core().compile_model(encoder, "CPU", options)
        except Exception as error:  # Its exceptions share no base class, and give their cause last.
            raise BackendError(f"OpenVINO can't load {graph}: {' '.join(str(error).split())}") from error

    def run(self, pixels: Pixels, override: Floats | None = None, trust: Trust = 1) -> Outputs:
        request = self._compiled.create_infer_request()  # Threads may share a model, but not a request.
        rows = [request.infer([image[None]]).to_tuple() for image in pixels]
        found = dict(zip(self._names, map(np.concatenate, zip(*rows, strict=True)), strict=True))
        return replace(self._head(found[STATE], override, trust), concept_maps=found.get(MAPS))


@cache
def shared_core() -> Any:
    """Each core swaps in a signal stack. If two end out of order, the next signal crashes the process."""
    return import_openvino().Core()


def import_openvino() -> Any:
    """Importing it would report to its makers, unless its telemetry package can't be imported."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        return import_module("openvino")
    except ModuleNotFoundError as error:
        missing = MissingExtraError.of("The openvino backend", "openvino", error.name)
        raise NotSetUpError(str(missing)) from error
