"""Backends: the ways to run a bundle's `model.onnx`."""

from pkgutil import resolve_name

from gcbm_serve.backends.base import Backend, NotSetUpError
from gcbm_serve.backends.cascade import CascadeBackend
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import BackendError, MissingExtraError, quoted
from gcbm_serve.system.terminal import notice

# Each is called with the bundle and a thread count, and raises BackendError if it can't run.
BACKENDS = {
    "tensorrt": "gcbm_serve.backends.tensorrt:TensorRtBackend",
    "cuda": "gcbm_serve.backends.cuda:CudaBackend",
    "cpu": "gcbm_serve.backends.cpu:CpuBackend",
    "openvino": "gcbm_serve.backends.openvino:OpenVinoBackend",
}
ON_CPU = ("cpu", "openvino")
_AUTO = ("tensorrt", "cuda", "cpu")  # Best first. OpenVINO wins on some processors only, so it must be named.


def check_backend_name(name: str) -> None:
    if name not in ("auto", *BACKENDS):
        raise BackendError(f"There is no backend {quoted(name)}. Choose auto, {', '.join(BACKENDS)}.")


def open_backend(name: str, bundle: Bundle, threads: int | None = None) -> Backend:
    """The backend called `name` and no other, or for "auto" the best that works here."""
    check_backend_name(name)
    if name == "auto":
        return _best(bundle, threads)
    stages = [open_stage(name, stage, threads) for stage in bundle.stages()]
    return stages[0] if len(stages) == 1 else CascadeBackend(bundle, *stages)


def open_stage(name: str, stage: Bundle, threads: int | None = None) -> Backend:
    """The backend called `name` on one `model.onnx`, even if that is part of a cascade."""
    backend: Backend = resolve_name(BACKENDS[name])(stage, threads)
    return backend


def _best(bundle: Bundle, threads: int | None) -> Backend:
    *preferred, last_resort = _AUTO
    passed_over = []
    for name in preferred:
        try:
            backend = open_backend(name, bundle, threads)
            break
        except NotSetUpError:
            continue
        except (BackendError, MissingExtraError) as error:
            passed_over.append(f"Not using the {name} backend. {error}")
    else:
        backend = open_backend(last_resort, bundle, threads)
    if passed_over or backend.name != last_resort:
        notice("\n".join([*passed_over, f"Using the {backend.name} backend."]))
    return backend
