"""A TensorRT engine on an NVIDIA GPU."""

import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.backends.base import NotSetUpError
from gcbm_serve.backends.cuda_runtime import Stream, current_gpu
from gcbm_serve.backends.self_test import objection_to
from gcbm_serve.backends.tensorrt_library import load_tensorrt
from gcbm_serve.bundle.engines import PLAN_FILE, BuildOptions, Engine, choose_engine, engine_folders
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import BackendError
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import OVERRIDE, PIXELS, TRUST, TRUST_OUTPUTS, Floats, Outputs
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.records.trust import Trust, trust_input
from gcbm_serve.system.terminal import notice

_GRAPHED_BATCHES = 4  # A CUDA graph saves the time of launching kernels, which matters in small batches.


class _Buffer(NamedTuple):
    """Room for a tensor of the largest batch. A smaller batch uses its first rows."""

    host: NDArray[Any]
    device: int


class TensorRtBackend:
    """Everything is allocated at the start. Threads take turns with it, one batch at a time."""

    name = "tensorrt"

    def __init__(self, bundle: Bundle, threads: int | None = None, *, engine: Engine | None = None) -> None:
        """It tries the bundle's own engine on the test image. Whoever names an `engine` must check it."""
        if engine is None and not engine_folders(bundle):
            command = BuildOptions().command(bundle.folder)
            raise NotSetUpError(f"{bundle.folder} has no TensorRT engine. Build one with: {command}")
        self._library, gpu = load_tensorrt(), current_gpu()
        self._library.check_runs_on(gpu)
        chosen = engine or choose_engine(bundle, self._library.host(gpu))
        self.batch_size = chosen.index.options.max_batch
        self._lock, self._inputs = threading.Lock(), tuple(chosen.index.inputs)
        self._outputs = bundle.manifest.plain_outputs + (TRUST_OUTPUTS if TRUST in self._inputs else ())
        with ExitStack() as resources:
            try:
                self._load(chosen, resources)
                if engine is None and (objection := objection_to(self, bundle)):
                    raise BackendError(f"The engine {chosen.folder.name} is refused: {objection}.")
            except BackendError as error:
                command = chosen.index.options.command(bundle.folder)
                raise BackendError(
                    f"{error} If the engine is at fault, rebuild it with: {command}"
                ) from error
            weakref.finalize(self, resources.pop_all().close)

    def run(self, pixels: Pixels, override: Floats | None = None, trust: Trust = 1) -> Outputs:
        image, row = (self._buffers[name].host.shape[1:] for name in (PIXELS, OVERRIDE))
        if pixels.dtype != np.uint8 or pixels.shape[1:] != image or not len(pixels):
            raise ValueError(
                f"pixels must be uint8 images of shape {image}, not {pixels.dtype} {pixels.shape}"
            )
        rows = np.broadcast_to(LEAVE_ALONE if override is None else override, (len(pixels), *row))
        given: dict[str, NDArray[Any]] = {
            PIXELS: pixels,
            OVERRIDE: rows,
            TRUST: trust_input(trust, len(pixels)),
        }
        chunks = [slice(start, start + self.batch_size) for start in range(0, len(pixels), self.batch_size)]
        return Outputs.joined(
            [self._run_chunk({name: given[name][chunk] for name in self._inputs}) for chunk in chunks]
        )

    def _run_chunk(self, inputs: dict[str, NDArray[Any]]) -> Outputs:
        batch = len(inputs[PIXELS])
        with self._lock:
            self._stream.activate()
            for name, values in inputs.items():
                self._buffers[name].host[:batch] = values
            try:
                if batch in self._graphs:
                    self._graphs[batch]()
                else:
                    self._set_batch(self._context, batch)
                    self._enqueue(self._context, batch)
            finally:  # Even after a failure, no copy may be under way when the next caller fills the buffers.
                self._stream.wait()
            return Outputs.of({name: self._buffers[name].host[:batch].copy() for name in self._outputs})

    def _load(self, engine: Engine, resources: ExitStack) -> None:
        trt, checked = self._library.trt, self._library.checked
        self._runtime = runtime = trt.Runtime(self._library.logger)
        runtime.engine_host_code_allowed = engine.index.options.version_compatible
        plan = (engine.folder / PLAN_FILE).read_bytes()
        self._engine = checked(runtime.deserialize_cuda_engine(plan), "load the engine")
        self._stream = Stream(resources)
        self._buffers = {name: self._allocate(name) for name in (*self._inputs, *self._outputs)}
        for name in self._inputs:
            self._buffers[name].host[:] = 0
        self._graphs: dict[int, Callable[[], None]] = {}
        if self._library.is_rtx:
            self._context = self._self_graphing_context()
            self._warm_up(self._context, 1)
            return
        # A graph holds its context's state, so each has its own. They never run at once, and share scratch.
        size = self._engine.device_memory_size_v2
        scratch = self._stream.device_memory(size), size
        self._context = self._context_on(scratch)
        self._graphed_contexts = [
            self._context_on(scratch) for _ in range(min(_GRAPHED_BATCHES, self.batch_size))
        ]
        for batch, context in enumerate(self._graphed_contexts, start=1):
            self._warm_up(context, batch)
            try:
                self._graphs[batch] = self._stream.capture(partial(self._enqueue, context, batch))
            except BackendError as error:
                notice(f"Running without a CUDA graph from batches of {batch} up. {error}")
                break

    def _allocate(self, name: str) -> _Buffer:
        shape = (self.batch_size, *tuple(self._engine.get_tensor_shape(name))[1:])
        host = self._stream.pinned_array(shape, np.uint8 if name == PIXELS else np.float32)
        return _Buffer(host, self._stream.device_memory(host.nbytes))

    def _context_on(self, scratch: tuple[int, int]) -> Any:
        context = self._new_context(self._library.trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        context.set_device_memory(*scratch)
        return context

    def _self_graphing_context(self) -> Any:
        """TensorRT-RTX swaps in better kernels as it runs, so only it knows when to capture a graph."""
        runtime_config = self._library.checked(self._engine.create_runtime_config(), "configure the engine")
        runtime_config.cuda_graph_strategy = self._library.trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
        self._runtime_config = runtime_config  # It must outlive the context.
        return self._new_context(runtime_config)

    def _new_context(self, how: Any) -> Any:
        context = self._library.checked(self._engine.create_execution_context(how), "create a context")
        for name, buffer in self._buffers.items():
            self._library.checked(context.set_tensor_address(name, buffer.device), f"bind {name}")
        return context

    def _warm_up(self, context: Any, batch: int) -> None:
        """The first pass at a shape does work that a graph can't hold."""
        self._set_batch(context, batch)
        self._enqueue(context, batch)
        self._stream.wait()

    def _set_batch(self, context: Any, batch: int) -> None:
        for name in self._inputs:
            shape = self._buffers[name].host[:batch].shape
            self._library.checked(context.set_input_shape(name, shape), f"give {name} the shape {shape}")

    def _enqueue(self, context: Any, batch: int) -> None:
        for name in self._inputs:
            self._stream.upload(self._buffers[name].host[:batch], self._buffers[name].device)
        self._library.checked(context.execute_async_v3(self._stream.handle), "run the engine")
        for name in self._outputs:
            self._stream.download(self._buffers[name].device, self._buffers[name].host[:batch])
