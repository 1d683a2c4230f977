"""Backends: the ways to run a bundle's `model.onnx`."""

from pkgutil import resolve_name
from typing import Protocol

from gcbm_serve.bundle import Bundle
from gcbm_serve.contract import Floats, Outputs
from gcbm_serve.errors import BackendError, quoted
from gcbm_serve.preprocessing import Pixels

# Best first. Each is called with the bundle and a thread count, and raises BackendError if it can't run.
BACKENDS = {
    "cpu": "gcbm_serve.backends.cpu:CpuBackend",
}


class Backend(Protocol):
    """Runs batches of any size, from any thread, and returns arrays that are the caller's to keep."""

    name: str
    batch_size: int
    """The batch at which an image costs least."""

    def run(self, pixels: Pixels, override: Floats | None = None) -> Outputs:
        """`pixels` is uint8 `[B, H, W, 3]`; `override` is `[1, K]` or `[B, K]`."""


def open_backend(name: str, bundle: Bundle, threads: int | None = None) -> Backend:
    """The backend called `name`, or for "auto" the best that works here."""
    if name != "auto" and name not in BACKENDS:
        raise BackendError(f"There is no backend {quoted(name)}. Choose auto, {', '.join(BACKENDS)}.")
    backend: Backend = resolve_name(BACKENDS["cpu" if name == "auto" else name])(bundle, threads)
    return backend
