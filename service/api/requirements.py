"""What a bento's container installs: the package's own requirements, for one backend."""

import re
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, requires

from gcbm_serve.backends import BACKENDS, check_backend_name
from gcbm_serve.bundle.engines import ENGINE, BuildOptions, EngineIndex, engine_folders
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import BackendError, SettingsError

_OF_AN_EXTRA = re.compile(r"(?P<needed>[^;]+); (?:(?P<marker>.+) and )?extra == ['\"](?P<extra>.+)['\"]")


def requirements(bundle: Bundle, backend: str) -> list[str]:
    """Their markers stay, since the container need not be like the machine that builds the bento."""
    check_backend_name(backend)
    needed = list(_declared(None, "serve", "dicom", *BACKENDS.get(backend, BACKENDS["cpu"]).extras))
    if backend == "tensorrt":
        package, version = _engines_library(bundle)
        needed += [line for line in _declared(package) if not line.startswith("tensorrt")]
        needed.append(f"{package}=={version}")  # An engine runs on the release that built it.
    return needed


def _declared(*extras: str | None) -> Iterator[str]:
    """None stands for the requirements that belong to no extra."""
    try:
        lines = requires("gcbm-serve") or []
    except PackageNotFoundError:
        raise SettingsError('A bento needs gcbm-serve installed. Run: pip install ".[cpu,serve]"') from None
    for line in lines:
        found = _OF_AN_EXTRA.fullmatch(line)
        if (found["extra"] if found else None) in extras:
            yield "; ".join(filter(None, found.group("needed", "marker"))) if found else line


def _engines_library(bundle: Bundle) -> tuple[str, str]:
    """The package that built the engines, whose extra has the same name, and its version."""
    libraries = {}
    for stage in bundle.stages():
        if not (folders := engine_folders(stage)):
            raise BackendError(
                f"A bento for TensorRT needs an engine, and {stage.graphs} has none. On a GPU like the one "
                f"that will serve it, run: {BuildOptions().command(bundle.folder)}"
            )
        for folder in folders:
            host = ENGINE.read_index(folder, EngineIndex).host
            libraries[host.library.replace("_", "-"), host.version] = folder
    if len(libraries) > 1:
        listed = ", ".join(f"{folder} ({' '.join(library)})" for library, folder in libraries.items())
        raise BackendError(
            f"A container has one TensorRT, and these engines need several: {listed}. Build the bento from "
            "a copy of the bundle that has the engines of only one."
        )
    return next(iter(libraries))
