"""The one place that loads TensorRT: release 10 or 11, or TensorRT-RTX, which has nearly the same API."""

import platform
from collections import deque
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from gcbm_serve.bundle.engines import RTX, Gpu, Host
from gcbm_serve.errors import BackendError, MissingExtraError, first_line

_OLDEST = (10, 3)  # That of JetPack 6.1.

Result = TypeVar("Result")


class Library:
    """The module, and the logger through which alone it says why a call failed."""

    def __init__(self, name: str, trt: Any) -> None:
        self.name, self.trt, self.is_rtx = name, trt, name == RTX
        self._errors = errors = deque[str](maxlen=3)

        class Logger(trt.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if severity in (trt.ILogger.Severity.ERROR, trt.ILogger.Severity.INTERNAL_ERROR):
                    errors.append(" ".join(message.split()).rstrip("."))

        self.logger = Logger()

    def host(self, gpu: Gpu | None) -> Host:
        system = f"{platform.system()} {platform.machine()}"
        return Host(library=self.name, version=self.trt.__version__, platform=system, gpu=gpu)

    def check_runs_on(self, gpu: Gpu) -> None:
        """TensorRT-RTX builds an engine on any GPU, and says only on loading it that it can't run there."""
        major, minor = gpu.capability
        if self.is_rtx and not hasattr(self.trt.ComputeCapability, f"SM{major}{minor}"):
            raise BackendError(
                f"TensorRT-RTX {self.trt.__version__} doesn't run on {gpu}. For this GPU, install TensorRT "
                'itself: pip install ".[tensorrt]"'
            )

    def checked(self, result: Result | None, action: str) -> Result:
        """TensorRT doesn't raise: it returns None or False."""
        if result is None or result is False:
            raise self.failure(action)
        self._errors.clear()
        return result

    def failure(self, action: str) -> BackendError:
        reasons = "; ".join(self._errors) or "it gave no reason"
        self._errors.clear()
        return BackendError(f"TensorRT can't {action}: {reasons}.")


@cache  # TensorRT keeps the first logger that it is given for the life of the process.
def load_tensorrt() -> Library:
    for name in ("tensorrt", RTX):
        try:
            library = Library(name, import_module(name))
        except (ImportError, OSError) as error:
            if isinstance(error, ModuleNotFoundError) and error.name == name:
                continue
            raise BackendError(f"{name} is installed but can't load: {first_line(error)}.") from error
        if not library.is_rtx and library.host(None).release < _OLDEST:
            raise BackendError(f"TensorRT {library.trt.__version__} is too old. Install 10.3 or later.")
        return library
    raise MissingExtraError.of("An engine", "tensorrt", "tensorrt")
