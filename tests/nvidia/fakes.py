"""A fake GPU and a fake TensorRT, to test our own logic. They say nothing of how the real ones behave.

Device memory is host memory, a "plan" is an ONNX graph that ONNX Runtime runs, and work waits on the
stream until it is synchronised. test_bindings.py checks the names that we use against the real libraries.
"""

import ctypes
import time
from collections import Counter
from functools import partial
from itertools import count
from types import SimpleNamespace

import numpy as np
import onnx

from gcbm_serve.backends.onnx_runtime import cpu_session, open_session, run_graph

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def names(*members):
    return SimpleNamespace(**{member: value for value, member in enumerate(members)})


def at(address, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_byte * size).from_address(address), dtype).reshape(shape)


class FakeCudart:
    cudaError_t = names("cudaSuccess", "cudaErrorUnknown")
    cudaMemcpyKind = names("cudaMemcpyHostToDevice", "cudaMemcpyDeviceToHost")
    cudaStreamCaptureMode = names("cudaStreamCaptureModeThreadLocal")
    cudaStreamNonBlocking = 1

    def __init__(self):
        self.gpu = SimpleNamespace(name=b"Fake GPU\0\0", major=8, minor=7)
        self.calls, self.failing = Counter(), set()
        self.held, self.handles = {}, count(1)
        self.queue, self.recording = [], None

    def __getattr__(self, name):
        function = object.__getattribute__(self, f"_{name.removeprefix('cuda')}")
        return lambda *args: (1, None) if self.fails(name) else (0, function(*args))

    def fails(self, name):
        self.calls[name] += 1
        return name in self.failing

    def enqueue(self, work):
        (self.queue if self.recording is None else self.recording).append(work)

    def cudaGetErrorString(self, status):
        return 0, b"a fake fault"

    def _hold(self, kind, value, handle=None):
        handle = handle or next(self.handles)
        self.held[kind, handle] = value
        return handle

    def _allocate(self, kind, size):
        memory = np.full(size, 0xFF, np.uint8)  # NaN, to any float that is read before it is written.
        return self._hold(kind, memory, memory.ctypes.data)

    def _GetLastError(self):
        return None

    def _GetDevice(self):
        return 0

    def _SetDevice(self, device):
        assert device == 0

    def _GetDeviceProperties(self, device):
        return self.gpu

    def _Malloc(self, size):
        return self._allocate("device", size)

    def _MallocHost(self, size):
        return self._allocate("pinned", size)

    def _Free(self, address):
        del self.held["device", address]

    def _FreeHost(self, address):
        del self.held["pinned", address]

    def _StreamCreateWithFlags(self, flags):
        return self._hold("stream", None)

    def _StreamDestroy(self, stream):
        del self.held["stream", stream]

    def _MemcpyAsync(self, target, source, size, direction, stream):
        upload = direction == self.cudaMemcpyKind.cudaMemcpyHostToDevice
        device, pinned = (target, source) if upload else (source, target)
        assert size <= min(len(self.held["device", device]), len(self.held["pinned", pinned]))
        self.enqueue(partial(ctypes.memmove, target, source, size))

    def _StreamSynchronize(self, stream):
        assert self.recording is None
        time.sleep(0.001)  # Lets another thread in, if nothing keeps it out.
        while self.queue:
            self.queue.pop(0)()

    def _StreamBeginCapture(self, stream, mode):
        self.recording = []

    def _StreamEndCapture(self, stream):
        recorded, self.recording = self.recording, None
        return self._hold("graph", recorded)

    def _GraphInstantiate(self, graph, flags):
        return self._hold("executable", self.held["graph", graph])

    def _GraphLaunch(self, executable, stream):
        self.queue += self.held["executable", executable]

    def _GraphDestroy(self, graph):
        del self.held["graph", graph]

    def _GraphExecDestroy(self, executable):
        del self.held["executable", executable]


class FakeContext:
    def __init__(self, engine, needs_memory):
        self.engine, self.gpu, self.needs_memory = engine, engine.trt.gpu, needs_memory
        self.shapes, self.addresses, self.warm_for = {}, {}, None

    def set_device_memory(self, address, size):
        assert len(self.gpu.held["device", address]) >= size >= self.engine.device_memory_size_v2
        self.needs_memory = False

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return not self.gpu.fails("set_tensor_address")

    def set_input_shape(self, name, shape):
        self.shapes[name] = shape
        return shape[0] <= self.engine.max_batch and not self.gpu.fails("set_input_shape")

    def execute_async_v3(self, stream):
        assert ("stream", stream) in self.gpu.held
        assert not self.needs_memory
        capturing = self.gpu.recording is not None
        assert not capturing or self.warm_for == self.shapes
        if self.gpu.fails("execute_async_v3") or (capturing and self.gpu.fails("capture")):
            return False
        self.warm_for = dict(self.shapes)
        self.gpu.enqueue(self._compute)  # With the shapes of that later time, as a graph would have it.
        return True

    def _compute(self):
        inputs = {
            name: at(self.addresses[name], shape, np.uint8 if name == "pixels" else np.float32)
            for name, shape in self.shapes.items()
        }
        outputs = run_graph(self.engine.session, inputs)
        for name, values in outputs.items():
            at(self.addresses[name], values.shape, np.float32)[:] = values + self.engine.trt.errors.get(
                name, 0
            )


class FakeEngine:
    device_memory_size_v2 = 64

    def __init__(self, trt, plan):
        self.trt, self.max_batch = trt, plan[0]
        self.session = open_session(plan[1:], [CPU], 1, integer_kernels=False)  # A GPU's don't saturate.

    def get_tensor_shape(self, name):
        (tensor,) = (t for t in (*self.session.get_inputs(), *self.session.get_outputs()) if t.name == name)
        return -1, *tensor.shape[1:]

    def create_runtime_config(self):
        return SimpleNamespace()

    def create_execution_context(self, how):
        if self.trt.gpu.fails("create_execution_context"):
            return None
        return FakeContext(self, needs_memory=how == self.trt.ExecutionContextAllocationStrategy.USER_MANAGED)


class FakeConfig:
    def __init__(self):
        self.flags, self.limits, self.shapes = {FakeTensorRt.BuilderFlag.TF32}, {}, {}
        self.set_flag, self.clear_flag = self.flags.add, self.flags.discard
        self.set_memory_pool_limit = self.limits.__setitem__

    def set_shape(self, name, *shapes):
        self.shapes[name] = shapes

    def add_optimization_profile(self, profile):
        return 0

    def set_compute_capability(self, capability, index):
        return True

    def create_timing_cache(self, saved):
        return None if saved.strip(b"t") else SimpleNamespace(serialize=lambda: saved + b"t")

    def set_timing_cache(self, cache, ignore_mismatch):
        return True


class FakeTensorRt:
    BuilderFlag = names("TF32", "VERSION_COMPATIBLE")
    ComputeCapability = names("CURRENT", "SM87")
    CudaGraphStrategy = names("WHOLE_GRAPH_CAPTURE")
    ExecutionContextAllocationStrategy = names("STATIC", "USER_MANAGED")
    HardwareCompatibilityLevel = names("NONE", "AMPERE_PLUS", "SAME_COMPUTE_CAPABILITY")
    MemoryPoolType = names("WORKSPACE")
    NetworkDefinitionCreationFlag = names("STRONGLY_TYPED")
    IProgressMonitor = object

    class ILogger:
        Severity = names("INTERNAL_ERROR", "ERROR", "WARNING")

    def __init__(self, gpu):
        self.__version__, self.gpu = "10.3.0", gpu
        self.errors = {}
        """What to add to each output, to make a bad engine."""
        self.during_build = lambda: None

    def Runtime(self, logger):
        def deserialize(plan):
            if self.gpu.fails("deserialize_cuda_engine"):
                return logger.log(self.ILogger.Severity.ERROR, "a fake\nfault")
            return FakeEngine(self, plan)

        return SimpleNamespace(deserialize_cuda_engine=deserialize)

    def OnnxParser(self, network, logger):
        def parse(graph):
            network.graph = graph
            session = cpu_session(graph, 1)  # Like the real parser, it omits an input that has a default.
            inputs, outputs = (
                [SimpleNamespace(name=t.name, dtype=t.type, shape=(-1, *t.shape[1:])) for t in side]
                for side in (session.get_inputs(), session.get_outputs())
            )
            network.num_outputs, network.get_output = len(outputs), outputs.__getitem__
            network.num_inputs, network.get_input = len(inputs), inputs.__getitem__
            return bool(onnx.load_from_string(graph).graph.node)

        return SimpleNamespace(parse=parse)

    def nptype(self, dtype):
        return np.uint8 if "uint8" in dtype else np.float32

    def Builder(self, logger):
        self.config = FakeConfig()

        def build(network, config):
            self.during_build()
            if self.gpu.fails("build_serialized_network") or not config.progress_monitor.step_complete("", 0):
                return logger.log(self.ILogger.Severity.ERROR, "a fake fault")
            return bytes([config.shapes["pixels"][-1][0]]) + network.graph

        return SimpleNamespace(
            create_network=lambda flags: SimpleNamespace(),
            create_builder_config=lambda: self.config,
            create_optimization_profile=lambda: self.config,
            build_serialized_network=build,
        )
