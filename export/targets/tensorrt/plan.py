"""Driving TensorRT's parser and builder."""

import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from gcbm_serve.backends.tensorrt_library import Library
from gcbm_serve.bundle.engines import BuildOptions, Hardware, Host, Tensor
from gcbm_serve.errors import BackendError, ExportError, SettingsError, first_line
from gcbm_serve.system.storage import atomic_file
from gcbm_serve.system.terminal import notice, stderr


class BuiltEngine(NamedTuple):
    serialized: memoryview
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


def compile_plan(
    library: Library, graph: bytes, options: BuildOptions, host: Host, timings: Path
) -> BuiltEngine:
    trt = library.trt
    try:
        builder = trt.Builder(library.logger)
    except TypeError as error:  # How the bindings report a constructor that failed.
        raise library.failure("start") from error
    flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = library.checked(builder.create_network(flags), "create a network")
    parser = trt.OnnxParser(network, library.logger)  # It owns the weights until the build ends.
    if not parser.parse(graph):
        raise ExportError(f"TensorRT can't read the bundle's graph: {_complaints(parser)}.")
    inputs = _described(trt, [network.get_input(at) for at in range(network.num_inputs)])
    outputs = _described(trt, [network.get_output(at) for at in range(network.num_outputs)])

    config = _configured(library, builder, options, host)
    profile = builder.create_optimization_profile()
    for name, tensor in inputs.items():
        shapes = [(batch, *tensor.shape[1:]) for batch in (1, options.opt_batch, options.max_batch)]
        profile.set_shape(name, *shapes)
    library.checked(config.add_optimization_profile(profile) >= 0, "use the batch sizes")
    cache = None if library.is_rtx else _attach_timings(library, config, timings)  # RTX times nothing.
    has_lean_runtime = options.version_compatible and _load_lean_runtime(trt.__version__)
    with _monitored(trt) as monitor:
        config.progress_monitor = monitor
        serialized = builder.build_serialized_network(network, config)
    if serialized is None and options.version_compatible and not has_lean_runtime:
        raise BackendError(
            f"{library.failure('build the engine')} --version-compatible needs libnvinfer_lean, which is not "
            f"installed. Run: pip install tensorrt-lean=={trt.__version__}"
        )
    library.checked(serialized, "build the engine")
    if cache is not None:
        with atomic_file(timings) as staged:
            staged.write_bytes(cache.serialize())
    return BuiltEngine(memoryview(serialized), inputs, outputs)


def _load_lean_runtime(version: str) -> bool:
    """The builder copies it into a version-compatible engine, and looks only where the loader does."""
    with suppress(ImportError):
        import_module("tensorrt_lean_libs")  # This loads pip's copy, which lies elsewhere.
        return True
    with suppress(OSError):
        ctypes.CDLL(f"libnvinfer_lean.so.{version.partition('.')[0]}")
        return True
    return False


def _complaints(parser: Any) -> str:
    problems = [parser.get_error(at) for at in range(parser.num_errors)]
    return "; ".join(
        f"{problem.node_operator()} node {problem.node_name()!r}: {' '.join(problem.desc().split())}"
        for problem in problems
    )


def _described(trt: Any, tensors: list[Any]) -> dict[str, Tensor]:
    return {
        tensor.name: Tensor(dtype=np.dtype(trt.nptype(tensor.dtype)).name, shape=tuple(tensor.shape))
        for tensor in tensors
    }


def _configured(library: Library, builder: Any, options: BuildOptions, host: Host) -> Any:
    trt, config = library.trt, builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # It would round the concept head's products to 10 bits.
    if options.workspace_mb:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, options.workspace_mb * 2**20)
    if options.version_compatible:
        config.set_flag(trt.BuilderFlag.VERSION_COMPATIBLE)
    if library.is_rtx:  # It ignores compatibility levels, and by default builds for Ampere and later.
        if host.gpu and options.hardware is not Hardware.AMPERE_PLUS:
            config.num_compute_capabilities = 1
            library.checked(
                config.set_compute_capability(trt.ComputeCapability.CURRENT, 0), "target this GPU"
            )
    elif options.hardware is Hardware.AMPERE_PLUS:
        config.hardware_compatibility_level = trt.HardwareCompatibilityLevel.AMPERE_PLUS
    elif options.hardware is Hardware.SAME_CAPABILITY:
        config.hardware_compatibility_level = trt.HardwareCompatibilityLevel.SAME_COMPUTE_CAPABILITY
    return config


def _attach_timings(library: Library, config: Any, path: Path) -> Any:
    try:
        saved = path.read_bytes() if path.exists() else b""
    except OSError as error:
        raise SettingsError(f"Can't read the timing cache {path}: {first_line(error)}.") from error
    cache = config.create_timing_cache(saved)
    if cache is None or not config.set_timing_cache(cache, False):
        raise SettingsError(f"{path} is not a timing cache of this GPU and TensorRT. Delete it.")
    return cache


@contextmanager
def _monitored(trt: Any) -> Iterator[Any]:
    """Yield a monitor for the builder. An exception can't pass through it, so Ctrl-C asks it to stop."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(24), MofNCompleteColumn()
    bars = Progress(
        *columns, TimeElapsedColumn(), console=stderr, transient=True, disable=not stderr.is_terminal
    )
    phases: dict[str, TaskID] = {}
    interrupted = threading.Event()

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            phases[phase] = bars.add_task(phase, total=steps)
            if bars.disable and not parent:
                notice(phase)

        def step_complete(self, phase: str, step: int) -> bool:
            if phase in phases:
                bars.update(phases[phase], completed=step + 1)
            return not interrupted.is_set()

        def phase_finish(self, phase: str) -> None:
            if phase in phases:
                bars.remove_task(phases.pop(phase))

    with bars, ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            usual = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
            stack.callback(signal.signal, signal.SIGINT, usual)
        yield Monitor()
    if interrupted.is_set():
        raise KeyboardInterrupt
