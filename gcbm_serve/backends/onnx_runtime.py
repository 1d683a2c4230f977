"""The one place that loads ONNX Runtime."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gcbm_serve.errors import BackendError, MissingExtraError, first_line
from gcbm_serve.system.processes import usable_cores

CPU_PROVIDER = "CPUExecutionProvider"
_ERRORS_ONLY = 3  # At the default level, every load warns that the optional input has a default.


def import_onnxruntime() -> Any:
    try:
        import onnxruntime
    except ModuleNotFoundError as error:
        raise MissingExtraError.of("Running a model", "cpu", error.name) from error
    return onnxruntime


def cpu_session(graph: Path | bytes, threads: int | None = None) -> Any:
    """A session on `threads` cores, or on all that this process may use."""
    return open_session(graph, [CPU_PROVIDER], threads)


def run_graph(session: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Every output, by name. An input that is None is left out, and so has its default."""
    arrays = session.run(None, {name: array for name, array in inputs.items() if array is not None})
    return {output.name: array for output, array in zip(session.get_outputs(), arrays, strict=True)}


def takes(session: Any, optional: str) -> bool:
    return any(one.name == optional for one in session.get_overridable_initializers())


def open_session(
    graph: Path | bytes, providers: list[Any], threads: int | None = None, *, integer_kernels: bool = True
) -> Any:
    """Without `integer_kernels`, Q/DQ nodes are computed in floats, just as they are written."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    cores = threads or usable_cores()  # Left to itself, by 0, ONNX Runtime ignores a CPU set or a quota.
    options.intra_op_num_threads = cores if threads or cores != os.cpu_count() else 0
    # Idle threads would go on spinning after a run, on cores that decoding and other workers need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.disable_quant_qdq", "0" if integer_kernels else "1")
    try:
        return onnxruntime.InferenceSession(graph, options, providers=providers)
    except Exception as error:  # Its exceptions share no base class.
        name = graph if isinstance(graph, Path) else "the graph"
        raise BackendError(f"ONNX Runtime can't load {name}: {first_line(error)}.") from error
