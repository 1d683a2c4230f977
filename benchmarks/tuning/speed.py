"""Images a second, from the files to the answers. The contenders take turns, a few images at a time."""

import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

import gcbm_serve
from benchmarks.batch.data_loader import TorchLoop
from benchmarks.checks import Check
from benchmarks.tuning.peers import (
    Classifier,
    Peer,
    has_bf16,
    in_onnx_runtime,
    in_openvino,
    in_pytorch,
    plain_export,
)
from benchmarks.tuning.processor import show_floor
from gcbm_serve import Predictor
from gcbm_serve.backends.cascade import sureness
from gcbm_serve.backends.cpu import CpuBackend
from gcbm_serve.bundle.opening import open_bundle
from training.runs.run import open_run

EAGER, UNTUNED, TUNED = "PyTorch eager", "The plain export", "The tuned bundle"
_PEERS = (EAGER, "torch.compile", "Plain ONNX Runtime", "OpenVINO")
_REDUCED = "PyTorch eager, on the tuned plan in fp32"
_SAME_IN_OPENVINO = "The tuned bundle in OpenVINO"
_BF16 = "OpenVINO in bf16"
_BATCH = 4
_TURN = 20
_PAUSE_S = 0.15  # For the last contender's threads to stop spinning.

Contender = Callable[[Sequence[Path]], object]


def compare_speeds(
    run: str, tuned: str, files: Sequence[Path], target: float, tail_target: float, scratch: Path
) -> list[Check]:
    untuned = str(gcbm_serve.export(run, scratch / "untuned"))
    lone, batched = _contenders(run, tuned, files, scratch)
    ours = {UNTUNED: (untuned, "cpu"), TUNED: (tuned, "cpu"), _SAME_IN_OPENVINO: (tuned, "openvino")}
    for name, (bundle, backend) in ours.items():
        model = Predictor.load(bundle, backend)
        lone[name] = lambda some, model=model: model.predict(some[0])  # type: ignore[misc]
    times = take_turns(lone, files, 1)
    rates = {name: _BATCH / fmean(each) for name, each in take_turns(batched, files[::2], _BATCH).items()}
    loop = TorchLoop(run, files[::2])
    jobs = _job_rates(ours, files, loop, scratch)
    rates |= jobs | {EAGER: max(rates[EAGER], jobs[EAGER])}

    speed = {name: fmean(times[EAGER]) / fmean(each) for name, each in times.items()}
    print(f"| | Mean ms | p50 | p99 | Speed | Images/s in batches | Speed |\n{'|---' * 7}|")
    for name, each in times.items():
        mean, median, tail = 1000 * np.array([np.mean(each), *np.percentile(each, [50, 99])])
        in_batches = f"{rates[name]:.1f} | {rates[name] / rates[EAGER]:.2f}x"
        print(f"| {name} | {mean:.1f} | {median:.1f} | {tail:.1f} | {speed[name]:.2f}x | {in_batches} |")
    tails = [np.percentile(times[name], 99) for name in (EAGER, TUNED)]
    checks = [Check("one image, at p99: tuned over PyTorch eager", tails[0] / tails[1], ">=", tail_target)]
    show_floor(run, tuned, fmean(times[TUNED]))
    for way, found in (("one image", speed), ("gcbm score", rates)):
        fastest = max(found[name] for name in _PEERS)
        checks += [
            Check(f"{way}: tuned over PyTorch eager", found[TUNED] / found[EAGER], ">=", target),
            Check(
                f"{way}: tuned over the next fastest", found[TUNED] / max(fastest, found[_REDUCED]), ">", 1
            ),
            Check(f"{way}: the plain export over the fastest peer", found[UNTUNED] / fastest, ">=", 0.95),
        ]
    return checks


def _contenders(
    run: str, tuned: str, files: Sequence[Path], scratch: Path
) -> tuple[dict[str, Contender], dict[str, Contender]]:
    """For one image, and for a batch."""
    opened, bundle = open_run(run), open_bundle(tuned)
    assert bundle.manifest.tuning is not None
    original, prepare, plan = Classifier(opened), bundle.manifest.preprocessing, bundle.manifest.tuning.chosen
    eager, reduced = in_pytorch(original), in_pytorch(Classifier(opened, plan.first))
    compiled, graph = (
        in_pytorch(torch.compile(original, dynamic=False)),
        plain_export(original, scratch / "plain.onnx"),
    )
    first, threshold = CpuBackend(bundle.stages()[0]), plan.cascade.threshold if plan.cascade else 0
    sent_on = {file: sureness(first.run(prepare(file)[None]))[0] < threshold for file in files}

    def from_files(peer: Peer) -> Contender:
        return lambda some: peer(np.stack([prepare(file) for file in some]))

    def same_plan(some: Sequence[Path]) -> None:
        """It sends on the very images that the bundle does."""
        pixels, unsure = np.stack([prepare(file) for file in some]), [sent_on[file] for file in some]
        reduced(pixels)
        for image in pixels[unsure]:
            eager(image[None])

    def of_size(size: int) -> dict[str, Contender]:
        shape = (size, *prepare.shape)
        peers = dict(
            zip(_PEERS, (eager, compiled, in_onnx_runtime(graph), in_openvino(graph, shape)), strict=True)
        )
        if has_bf16():
            peers[_BF16] = in_openvino(graph, shape, "bf16")
        return {**{name: from_files(peer) for name, peer in peers.items()}, _REDUCED: same_plan}

    return of_size(1), of_size(_BATCH)


def take_turns(contenders: dict[str, Contender], files: Sequence[Path], size: int) -> dict[str, list[float]]:
    batches = [files[start : start + size] for start in range(0, len(files) - size + 1, size)]
    for contender in [*contenders.values()] * 2:
        contender(batches[0])
    times: dict[str, list[float]] = defaultdict(list)
    for start in range(0, len(batches), _TURN // size):
        for name, contender in contenders.items():
            time.sleep(_PAUSE_S)
            times[name] += [_seconds(contender, batch) for batch in batches[start : start + _TURN // size]]
    return times


def _job_rates(
    bundles: dict[str, tuple[str, str]], files: Sequence[Path], loop: TorchLoop, scratch: Path
) -> dict[str, float]:
    """`gcbm score`, in turns with a DataLoader loop over every other file. Loading is off the clock."""
    folder = scratch / "images"
    folder.mkdir()
    for number, file in enumerate(files):
        shutil.copyfile(file, folder / f"{number}{file.suffix}")
    rates = defaultdict(list)
    for _ in range(2):
        rates[EAGER].append(len(files[::2]) / loop.seconds())
        for name, (bundle, backend) in bundles.items():
            summary = gcbm_serve.score(
                bundle, folder, scratch / "scores.parquet", force=True, backend=backend
            )
            rates[name].append(len(files) / summary.scoring_seconds)
    return {name: fmean(each) for name, each in rates.items()}


def _seconds(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start
