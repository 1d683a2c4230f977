"""`gcbm doctor`: what is installed here, what of it works, and how to mend the rest."""

import json
import platform
import subprocess
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from rich.text import Text

from gcbm_serve import __version__
from gcbm_serve.backends import BACKENDS, open_backend
from gcbm_serve.backends.base import NotSetUpError
from gcbm_serve.backends.cuda import cuda_session
from gcbm_serve.backends.cuda_runtime import current_gpu
from gcbm_serve.backends.onnx_runtime import cpu_session, import_onnxruntime
from gcbm_serve.backends.self_test import example_of
from gcbm_serve.backends.tensorrt_library import load_tensorrt
from gcbm_serve.bundle.example import IMAGE_FILE, TOLERANCE, digest
from gcbm_serve.bundle.opening import Bundle, open_bundle
from gcbm_serve.commands.flags import AsJson
from gcbm_serve.errors import BackendError, GcbmError, MissingExtraError, first_line
from gcbm_serve.options.runtime import DoctorOptions
from gcbm_serve.records.contract import Outputs
from gcbm_serve.system.terminal import say

_LEAST_DRIVER = 580  # For CUDA 13, which the wheels of PyTorch, ONNX Runtime and TensorRT are built for.
_CUDA_PACKAGES = ("nvidia-cuda-runtime", "cuda-bindings")  # Their versions are CUDA's.
_RUNTIMES = {"onnxruntime": "cpu", "onnxruntime-gpu": "gpu"}
_EXTRAS = {
    "train": ("torch", "transformers", "timm", "open-clip-torch", "onnxscript"),
    "serve": ("bentoml",),
    "dicom": ("pydicom", "imagecodecs"),
    "openvino": ("openvino",),
    "batch": ("pyarrow", "fsspec"),
    "ray": ("ray", "pandas", "pyarrow", "fsspec"),  # A plain `pip install ray` leaves out Ray Data's needs.
}
_STYLES = {"ok": "green", "absent": "dim", "broken": "bold red"}


class Finding(NamedTuple):
    subject: str
    status: Literal["ok", "absent", "broken"]
    """Something that is merely absent is no fault."""
    detail: str


_NOT_LOOKED_FOR = Finding("GPU", "absent", "Not looked for, since cuda-bindings is not installed.")


def doctor(options: DoctorOptions, as_json: AsJson = False) -> bool:
    """If anything is broken, the exit code is 1."""
    opened = None if options.bundle is None else open_bundle(options.bundle)
    findings = [*examine_machine(), *(examine_bundle(opened) if opened else ())]
    if as_json:
        print(json.dumps([finding._asdict() for finding in findings], indent=1))
    else:
        say(f"gcbm-serve {__version__}, Python {platform.python_version()}, {platform.platform()}")
        for subject, status, detail in findings:  # Not a table: a command that is wrapped can't be pasted.
            say(Text.assemble((f"{status:<7}", _STYLES[status]), f"{subject:<22}{detail}"))
    return all(finding.status != "broken" for finding in findings)


def examine_machine() -> Iterator[Finding]:
    yield _onnx_runtime()
    gpu = _gpu()
    yield from (_driver(), gpu, _cuda_provider(), _tensorrt(gpu))
    for extra, packages in _EXTRAS.items():
        if missing := [package for package in packages if not installed_version(package)]:
            yield Finding(extra, "absent", f'No {missing[0]}. To add it, run: pip install ".[{extra}]"')
        else:
            yield Finding(extra, "ok", ", ".join(f"{name} {installed_version(name)}" for name in packages))


def examine_bundle(bundle: Bundle) -> Iterator[Finding]:
    """Run the test image through each backend."""
    example = example_of(bundle)
    pixels = bundle.manifest.preprocessing(example.image)[None]
    if digest(pixels) != example.pixels_sha256:
        yield Finding("preprocessing", "broken", f"{IMAGE_FILE} gives other pixels than it did at export.")
    for name in BACKENDS:
        subject = f"{name} backend"
        try:
            outputs = open_backend(name, bundle).run(pixels)
        except GcbmError as error:
            yield Finding(subject, "absent" if isinstance(error, NotSetUpError) else "broken", str(error))
            continue
        yield _judge(subject, bundle, outputs, example.outputs)


def _judge(subject: str, bundle: Bundle, outputs: Outputs, expected: Outputs) -> Finding:
    if not outputs.is_finite():
        return Finding(subject, "broken", "Its answers are not finite. Export in a higher precision.")
    precision, cascade = bundle.manifest.precision, bundle.manifest.cascade
    runs = f"It runs {bundle.folder} in {precision}"
    off = np.abs(outputs.concept_probs - expected.concept_probs).max()
    # What int8 gives depends on the processor, and most for an image unlike those it was calibrated on.
    is_int8 = "int8" in (precision, cascade and cascade.first.precision)
    status: Literal["ok", "broken"] = "ok" if is_int8 or off <= TOLERANCE else "broken"
    return Finding(subject, status, f"{runs}. On the test image, a concept is off by up to {off:.1g}.")


def _onnx_runtime() -> Finding:
    subject, found = "ONNX Runtime", [name for name in _RUNTIMES if installed_version(name)]
    if not found:
        return Finding(subject, "broken", 'Not installed. Run: pip install ".[cpu]", or ".[gpu]" for CUDA')
    reinstall = f'Run: pip uninstall -y {" ".join(_RUNTIMES)} && pip install ".[{_RUNTIMES[found[-1]]}]"'
    if len(found) > 1:
        both = " and ".join(found)
        return Finding(subject, "broken", f"{both} are both installed, and overwrite each other. {reinstall}")
    try:
        cpu_session(_example_graph())
    except Exception as error:  # Uninstalling one of the two leaves the other without its files.
        return Finding(subject, "broken", f"{found[0]} can't load ({first_line(error)}). {reinstall}")
    return Finding(subject, "ok", f"{found[0]} {installed_version(found[0])}")


def _driver() -> Finding:
    subject, needed = "NVIDIA driver", f"GPU wheels for CUDA 13 need {_LEAST_DRIVER} or later"
    try:
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        version = subprocess.run(
            query, capture_output=True, text=True, check=True, timeout=20
        ).stdout.split()[0]
        is_old = int(version.partition(".")[0]) < _LEAST_DRIVER
    except (OSError, subprocess.SubprocessError, IndexError, ValueError):
        return Finding(subject, "absent", f"nvidia-smi shows none. {needed}.")
    if is_old and any((installed_version(package) or "").startswith("13.") for package in _CUDA_PACKAGES):
        advice = "Upgrade it, or install wheels for CUDA 12"
        return Finding(subject, "broken", f"{version} is too old: the installed {needed}. {advice}.")
    return Finding(subject, "ok", f"{version}. {needed}." if is_old else version)


def _gpu() -> Finding:
    try:
        return Finding("GPU", "ok", str(current_gpu()))
    except MissingExtraError:
        return _NOT_LOOKED_FOR
    except BackendError as error:
        return Finding("GPU", "absent", str(error))


def _cuda_provider() -> Finding:
    subject = "ONNX Runtime on CUDA"
    if not installed_version("onnxruntime-gpu"):
        return Finding(subject, "absent", "It needs the 'gpu' extra in place of 'cpu'.")
    try:
        cuda_session(_example_graph())
    except Exception as error:
        return Finding(subject, "broken", first_line(error))
    return Finding(subject, "ok", "A session starts on the GPU.")


def _tensorrt(gpu: Finding) -> Finding:
    try:
        library = load_tensorrt()
    except GcbmError as error:
        return Finding("TensorRT", "absent" if isinstance(error, MissingExtraError) else "broken", str(error))
    name = f"{library.name} {library.trt.__version__}"
    if gpu is _NOT_LOOKED_FOR or not installed_version("onnx-ir"):
        return Finding("TensorRT", "broken", f"{name} is not enough. Run: pip install onnx-ir cuda-bindings")
    if gpu.status == "ok":
        try:
            library.check_runs_on(current_gpu())
        except BackendError as error:
            return Finding("TensorRT", "broken", str(error))
        return Finding("TensorRT", "ok", name)
    if library.is_rtx:
        return Finding("TensorRT", "ok", f"{name} can build engines here, but not run them.")
    return Finding("TensorRT", "broken", f"{name} has no GPU to build or run on.")


def _example_graph() -> Path:
    """A graph of one node, which comes with ONNX Runtime."""
    return Path(import_onnxruntime().__file__).with_name("datasets") / "sigmoid.onnx"


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
