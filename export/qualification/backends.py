"""The steps that need no PyTorch: the machine, the CUDA runtime and each backend."""

import shutil
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from export.checks.fidelity import check_backend
from export.checks.images import bundle_sample
from export.qualification.report import Result, Timing
from gcbm_serve.backends import ON_CPU, open_backend, open_stage
from gcbm_serve.backends.base import Backend, NotSetUpError
from gcbm_serve.backends.cuda_runtime import Stream, current_gpu
from gcbm_serve.backends.tensorrt_library import load_tensorrt
from gcbm_serve.bundle.engines import BuildOptions, engine_folders
from gcbm_serve.bundle.opening import Bundle, open_bundle
from gcbm_serve.commands.diagnosis import examine_machine
from gcbm_serve.errors import BackendError, MissingExtraError
from gcbm_serve.images.preprocessing import Pixels

ADVICE = "Don't use it on this machine."
_WARM_UP, _LEAST_ROUNDS, _MOST_ROUNDS = 3, 10, 500
_SECONDS = 2.0


def examine() -> Result:
    findings = list(examine_machine())
    if broken := [finding for finding in findings if finding.status == "broken"]:
        return Result(status="failed", detail=" ".join(f"{f.subject}: {f.detail}" for f in broken))
    return Result(detail=next(f"GPU: {f.detail}" for f in findings if f.subject == "GPU"))


def try_cuda_runtime() -> Result:
    """All that the tensorrt backend asks of CUDA itself: pinned memory, copies, and a captured graph."""
    try:
        current_gpu()
    except (BackendError, MissingExtraError):
        return Result(status="skipped")  # `examine` has said why.
    with ExitStack() as resources:
        stream = Stream(resources)
        stream.activate()
        sent, returned = (stream.pinned_array((2**20,), np.uint8) for _ in range(2))
        device = stream.device_memory(sent.nbytes)

        def there_and_back() -> None:
            stream.upload(sent, device)
            stream.download(device, returned)

        replay = stream.capture(there_and_back)
        for seed, launch in enumerate((there_and_back, replay, replay)):
            sent[:] = np.random.default_rng(seed).integers(256, size=len(sent))
            launch()
            stream.wait()
            if not np.array_equal(sent, returned):
                raise BackendError("What was copied to the GPU came back changed.")
    return Result(on_gpu=True)


def try_backend(name: str, folder: Path, images: Path | None) -> Result:
    bundle = open_bundle(folder)
    sample = bundle_sample(bundle, images)
    with ExitStack() as resources:
        try:
            if name == "tensorrt" and not engine_folders(bundle):
                bundle = _with_engine(bundle, Path(resources.enter_context(TemporaryDirectory())), images)
            backend = open_backend(name, bundle)
        except NotSetUpError as error:
            return Result(status="skipped", detail=str(error))
        checks = []
        for stage in bundle.stages():
            alone = open_stage(name, stage) if bundle.manifest.cascade else backend
            # An engine's weighing is checked as it is built. The bundle may have been calibrated since.
            subject, weighs = f"The {name} backend", name != "tensorrt"
            checks.append(check_backend(alone, stage, sample, subject, ADVICE, weighs=weighs))
        worst = max(checks, key=lambda fidelity: fidelity.concept_drift)
        return Result(on_gpu=name not in ON_CPU, fidelity=worst, timing=time_backend(backend, sample.pixels))


def time_backend(backend: Backend, pixels: Pixels) -> Timing:
    single, batched = _seconds(backend, pixels, 1), _seconds(backend, pixels, backend.batch_size)
    median, tail = 1000 * np.percentile(single, [50, 99])
    return Timing(
        p50_ms=median,
        p99_ms=tail,
        rounds=len(single),
        batch_size=backend.batch_size,
        images_per_second=backend.batch_size / np.mean(batched),
    )


def _seconds(backend: Backend, pixels: Pixels, batch_size: int) -> list[float]:
    """The time of each pass. The images take turns, since a cascade's time depends on them."""
    times: list[float] = []
    for turn in range(_WARM_UP + _MOST_ROUNDS):
        batch = pixels.take(range(turn * batch_size, (turn + 1) * batch_size), axis=0, mode="wrap")
        start = time.perf_counter()
        backend.run(batch)
        if turn >= _WARM_UP:
            times.append(time.perf_counter() - start)
        if len(times) >= _LEAST_ROUNDS and sum(times) > _SECONDS:
            break
    return times


def _with_engine(bundle: Bundle, scratch: Path, images: Path | None) -> Bundle:
    """A copy of the bundle with an engine, which leaves the user's own as it was."""
    try:
        load_tensorrt()
    except MissingExtraError as error:
        raise NotSetUpError(str(error)) from error
    try:
        current_gpu()
    except BackendError as error:
        raise NotSetUpError(str(error)) from error
    from export.engine.build import build  # It needs onnx, which comes with TensorRT's extra.

    copy = shutil.copytree(bundle.folder, scratch / "bundle")
    build(copy, BuildOptions(), images=images)
    return open_bundle(copy)
