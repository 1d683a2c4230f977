"""The steps that need no PyTorch: the machine, the CUDA runtime, each backend and each door."""

import time
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from export.checks.fidelity import check_backend
from export.checks.images import bundle_sample
from export.qualification.doors import DOORS
from export.qualification.doors.judging import check_door
from export.qualification.doors.site import Site
from export.qualification.report import Result, Timing
from gcbm_serve.backends import ON_CPU, open_backend, open_stage
from gcbm_serve.backends.base import Backend, NotSetUpError
from gcbm_serve.backends.cuda_runtime import Stream, current_gpu
from gcbm_serve.bundle.engines import engine_folders
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.commands.diagnosis import examine_machine
from gcbm_serve.errors import BackendError, GcbmError, MissingExtraError
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.inference.predictor import Predictor

ADVICE = "Don't use it on this machine."
_WARM_UP, _LEAST_ROUNDS, _MOST_ROUNDS = 3, 10, 500
_SECONDS = 2.0
_PHOTO_SIZE = (320, 240)
_DOOR_IMAGES, _FED_IMAGES = 6, 512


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
    with Site(folder, images) as site:
        bundle, sample = site.bundle, bundle_sample(site.bundle, images)
        try:
            if name == "tensorrt" and not engine_folders(bundle):
                bundle = open_bundle(site.with_engine)
            backend = open_backend(name, bundle)
        except NotSetUpError as error:
            return Result(status="skipped", detail=str(error))
        checks = []
        for stage in bundle.stages():
            alone = open_stage(name, stage) if bundle.manifest.cascade else backend
            # An engine's weighing is checked as it is built. The bundle may have been calibrated since.
            # An engine may be older than the bundle's last calibration.
            corrects: Any = None if name == "tensorrt" else "as head.onnx"
            checks.append(
                check_backend(alone, stage, sample, f"The {name} backend", ADVICE, corrects=corrects)
            )
        worst = max(checks, key=lambda fidelity: fidelity.concept_drift)
        timing = time_backend(backend, sample.pixels)
        if on_gpu := name not in ON_CPU:
            rate = _rate_from_files(Predictor(bundle, backend), _photos(site, sample.pixels, ".jpg"))
            timing = timing.model_copy(update={"files_per_second": rate})
        return Result(on_gpu=on_gpu, fidelity=worst, timing=timing)


def try_doors(folder: Path, images: Path | None) -> Result:
    """Each door that this machine has. Where an engine can be built, those that choose a backend get it."""
    passed, absent, faults = [], [], []
    with Site(folder, images) as site:
        photos = _photos(site, bundle_sample(site.bundle, images).pixels[:_DOOR_IMAGES], ".png")
        with suppress(NotSetUpError):
            site.folder = site.with_engine
        for name, door in DOORS.items():
            try:
                check_door(door, site, photos)
                passed.append(name)
            except (NotSetUpError, MissingExtraError):
                absent.append(name)
            except GcbmError as error:
                faults.append(f"{name}: {error}")
        on_gpu = site.predictor("auto").backend not in ON_CPU
    summary = f"The same answers from {', '.join(passed)}."
    if absent:
        summary += f" Not here: {', '.join(absent)}."
    return Result(status="failed" if faults else "passed", on_gpu=on_gpu, detail=" ".join([*faults, summary]))


def _photos(site: Site, pixels: Pixels, suffix: str) -> list[Path]:
    folder = site.new_folder()
    for number, image in enumerate(pixels):
        Image.fromarray(image).resize(_PHOTO_SIZE).save(folder / f"{number}{suffix}")
    return sorted(folder.iterdir())


def _rate_from_files(model: Predictor, photos: list[Path]) -> float:
    """Whether the host can feed the GPU. The first round starts the decoders."""
    for _ in range(2):
        start = time.perf_counter()
        model.predict_batch(islice(cycle(photos), _FED_IMAGES), roi=model.manifest.preprocessing.whole)
    return _FED_IMAGES / (time.perf_counter() - start)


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
