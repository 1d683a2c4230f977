"""The one place that calls the CUDA runtime, so that no return code goes unchecked."""

import ctypes
import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gcbm_serve.bundle.engines import Gpu
from gcbm_serve.errors import BackendError, MissingExtraError, first_line


def import_cudart() -> Any:
    try:
        return import_module("cuda.bindings.runtime")
    except ModuleNotFoundError as error:
        raise MissingExtraError.of("Using a GPU through TensorRT", "tensorrt", "cuda-bindings") from error


def _call(cudart: Any, function: str, *args: object) -> Any:
    """The bindings return `(status, *values)`. This returns the first value, or raises."""
    status, *values = getattr(cudart, function)(*args)
    if status != cudart.cudaError_t.cudaSuccess:
        cudart.cudaGetLastError()  # Clears it, or TensorRT would find it and blame its own next call.
        raise BackendError(f"{function} failed: {cudart.cudaGetErrorString(status)[1].decode()}.")
    return values[0] if values else None


def current_gpu() -> Gpu:
    """The GPU that this thread uses: the first of `CUDA_VISIBLE_DEVICES`, unless it chose another."""
    call = partial(_call, import_cudart())
    try:
        properties = call("cudaGetDeviceProperties", call("cudaGetDevice"))
    except (BackendError, RuntimeError) as error:  # The bindings raise if a library of theirs is missing.
        raise BackendError(
            f"No NVIDIA GPU can be used ({first_line(error)}). See whether nvidia-smi shows one."
        ) from error
    name = properties.name.partition(b"\0")[0].decode()
    return Gpu(name=name, capability=(properties.major, properties.minor))


class Stream:
    """A CUDA stream with the memory and graphs that it uses, all released when `resources` closes."""

    def __init__(self, resources: ExitStack) -> None:
        self._cudart, self._resources = import_cudart(), resources
        self._call = partial(_call, self._cudart)
        self._device = self._call("cudaGetDevice")
        self._stream = self._own(
            "cudaStreamDestroy", "cudaStreamCreateWithFlags", self._cudart.cudaStreamNonBlocking
        )
        self.handle = int(self._stream)

    def activate(self) -> None:
        """Each thread has a current GPU of its own."""
        self._call("cudaSetDevice", self._device)

    def device_memory(self, size: int) -> int:
        return int(self._own("cudaFree", "cudaMalloc", max(size, 1)))

    def pinned_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        address = int(self._own("cudaFreeHost", "cudaMallocHost", size))
        return np.frombuffer(memoryview((ctypes.c_byte * size).from_address(address)), dtype).reshape(shape)

    def upload(self, array: NDArray[Any], address: int) -> None:
        direction = self._cudart.cudaMemcpyKind.cudaMemcpyHostToDevice
        self._call("cudaMemcpyAsync", address, array.ctypes.data, array.nbytes, direction, self._stream)

    def download(self, address: int, array: NDArray[Any]) -> None:
        direction = self._cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost
        self._call("cudaMemcpyAsync", array.ctypes.data, address, array.nbytes, direction, self._stream)

    def wait(self) -> None:
        self._call("cudaStreamSynchronize", self._stream)

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Record what `enqueue` puts on the stream as a CUDA graph, and return its launcher."""
        mode = self._cudart.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        self._call("cudaStreamBeginCapture", self._stream, mode)
        try:
            enqueue()
        finally:  # A stream that is left capturing runs nothing.
            graph = self._own("cudaGraphDestroy", "cudaStreamEndCapture", self._stream)
        executable = self._own("cudaGraphExecDestroy", "cudaGraphInstantiate", graph, 0)
        return partial(self._call, "cudaGraphLaunch", executable, self._stream)

    def _own(self, release: str, acquire: str, *args: object) -> Any:
        resource = self._call(acquire, *args)
        self._resources.callback(self._call, release, resource)
        return resource
