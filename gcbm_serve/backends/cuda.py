"""ONNX Runtime on an NVIDIA GPU."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_serve.backends.base import NotSetUpError
from gcbm_serve.backends.onnx_runtime import import_onnxruntime, open_session, takes
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import BackendError, MissingExtraError, first_line
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import MODEL_FILE, OVERRIDE, PIXELS, TRUST, Floats, Outputs
from gcbm_serve.records.trust import Trust, trust_input

_PROVIDER = "CUDAExecutionProvider"
_OPTIONS = {
    "use_tf32": "0",  # It would round the concept head's products to 10 bits.
    "cudnn_conv_algo_search": "HEURISTIC",  # The default times every algorithm anew for each batch size.
}


class CudaBackend:
    name = "cuda"
    batch_size = 16

    def __init__(self, bundle: Bundle, threads: int | None = None) -> None:
        self._session = cuda_session(bundle.graphs / MODEL_FILE, threads)
        self._wrap = import_onnxruntime().OrtValue.ortvalue_from_numpy
        self._weighs = takes(self._session, TRUST)
        shape, self._outputs = bundle.manifest.preprocessing.shape, bundle.manifest.plain_outputs
        self.run(np.zeros((1, *shape), np.uint8))  # A missing cuDNN shows only at the first run.

    def run(self, pixels: Pixels, override: Floats | None = None, trust: Trust = 1) -> Outputs:
        inputs = {PIXELS: pixels, OVERRIDE: override, TRUST: trust_input(trust) if self._weighs else None}
        values = {
            name: self._wrap(np.ascontiguousarray(array))
            for name, array in inputs.items()
            if array is not None
        }
        try:
            binding = self._session.io_binding()  # Threads may share a session, but not a binding.
            for name, value in values.items():  # bind_cpu_input doesn't know of optional inputs.
                binding.bind_ortvalue_input(name, value)
            for name in self._outputs:
                binding.bind_output(name, "cuda")
            self._session.run_with_iobinding(binding)
            return Outputs.of(dict(zip(self._outputs, binding.copy_outputs_to_cpu(), strict=True)))
        except Exception as error:  # Its exceptions share no base class.
            raise BackendError(f"ONNX Runtime failed on the GPU: {first_line(error)}.") from error


def cuda_session(graph: Path, threads: int | None = None) -> Any:
    """A session that really is on the GPU. Left alone, ONNX Runtime would slide to the CPU."""
    try:
        onnxruntime = import_onnxruntime()
    except MissingExtraError as error:
        raise NotSetUpError(
            str(MissingExtraError.of("The cuda backend", "gpu", "onnxruntime-gpu"))
        ) from error
    if _PROVIDER not in onnxruntime.get_available_providers():
        raise NotSetUpError(
            "The cuda backend needs onnxruntime-gpu in place of onnxruntime. In the gcbm-serve checkout, "
            'run: pip uninstall -y onnxruntime onnxruntime-gpu && pip install ".[gpu]"'
        )
    with redirect_stdout(sys.stderr):  # It prints its troubles where our results go.
        if hasattr(onnxruntime, "preload_dlls"):  # From 1.21, it can find CUDA and cuDNN in their wheels.
            onnxruntime.preload_dlls()
        session = open_session(graph, [(_PROVIDER, _OPTIONS)], threads)
    if session.get_providers()[0] != _PROVIDER:
        raise BackendError(
            "onnxruntime-gpu can't start CUDA. It needs an NVIDIA GPU that nvidia-smi shows, and the CUDA "
            'and cuDNN libraries: pip install "onnxruntime-gpu[cuda,cudnn]"'
        )
    session.disable_fallback()
    return session
