"""Backends: the ways to run a bundle's `model.onnx`."""

from pkgutil import resolve_name
from typing import NamedTuple

from gcbm_serve.backends.base import Backend, NotSetUpError
from gcbm_serve.backends.cascade import CascadeBackend
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import BackendError, MissingExtraError, quoted
from gcbm_serve.system.terminal import notice


class Listed(NamedTuple):
    """All that the rest needs to know of a backend, without loading its library."""

    opener: str
    """Takes the bundle and a thread count. Raises `NotSetUpError` without its library, and `BackendError`."""
    on_cpu: bool = False
    automatic: bool = False
    """Whether `auto` tries it."""
    extras: tuple[str, ...] = ("cpu",)
    """What a container installs for it. Corrections need one of the two ONNX Runtimes under every backend."""


# Best first. OpenVINO wins on some processors only, so it must be named.
BACKENDS = {
    "tensorrt": Listed(f"{__name__}.tensorrt:TensorRtBackend", automatic=True),
    "cuda": Listed(f"{__name__}.cuda:CudaBackend", automatic=True, extras=("gpu",)),
    "cpu": Listed(f"{__name__}.cpu:CpuBackend", on_cpu=True, automatic=True),
    "openvino": Listed(f"{__name__}.openvino:OpenVinoBackend", on_cpu=True, extras=("cpu", "openvino")),
}
ON_CPU = [name for name, backend in BACKENDS.items() if backend.on_cpu]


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
    backend: Backend = resolve_name(BACKENDS[name].opener)(stage, threads)
    return backend


def _best(bundle: Bundle, threads: int | None) -> Backend:
    *preferred, last_resort = (name for name, listed in BACKENDS.items() if listed.automatic)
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
