"""`python -m benchmarks.gpu [RUN]`: one model in PyTorch eager, torch.compile, ONNX Runtime and TensorRT.

Each is timed from pixels in host memory to answers in host memory, and compared with fp32 on the CPU.
It needs a GPU and the extras `gpu`, `tensorrt` (or `tensorrt-rtx`), `train` and `dev`.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import torch
import typer

import gcbm_serve
from export.engine.build import build
from export.pictures import synthetic_pictures
from export.tracing import PixelsToState
from gcbm_serve import GcbmError, Predictor
from gcbm_serve.backends.cuda_runtime import current_gpu
from gcbm_serve.contract import Outputs
from gcbm_serve.engines import BuildOptions
from gcbm_serve.overrides import LEAVE_ALONE
from gcbm_serve.preprocessing import Pixels
from gcbm_serve.terminal import notice
from training.run import open_run, versions

_BATCH = 16
_WARM_UP = 20

Runner = Callable[[Pixels], Outputs]


def _pytorch(run: str, half: bool, compiled: bool) -> Runner:
    opened = open_run(run)
    module = PixelsToState(opened.encoder(), opened).eval().cuda()

    def forward(pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with torch.autocast("cuda", torch.float16, enabled=half):
            features = module.encoder(pixels, module.grid)
        state = module.model.state(features.float())
        override = state.new_full((len(state), len(opened.index.concepts)), LEAVE_ALONE)
        return *module.model(state, override), state

    function = torch.compile(forward, mode="reduce-overhead", dynamic=False) if compiled else forward

    @torch.no_grad()
    def answer(pixels: Pixels) -> Outputs:
        return Outputs(*(output.cpu().numpy() for output in function(torch.from_numpy(pixels).cuda())))

    return answer


def _backend(bundle: Path, name: str) -> Runner:
    if name == "tensorrt":
        build(bundle, BuildOptions(max_batch=_BATCH))
    return Predictor.load(bundle, name).runner.run


def _contenders(run: str, bundles: dict[str, Path]) -> Iterator[tuple[str, Callable[[], Runner]]]:
    for precision, bundle in bundles.items():
        if precision != "int8":
            yield f"PyTorch eager, {precision}", partial(_pytorch, run, precision == "fp16", compiled=False)
            yield f"torch.compile, {precision}", partial(_pytorch, run, precision == "fp16", compiled=True)
            yield f"ONNX Runtime CUDA, {precision}", partial(_backend, bundle, "cuda")
        yield f"TensorRT, {precision}", partial(_backend, bundle, "tensorrt")


def _seconds(runner: Runner, pixels: Pixels, rounds: int) -> list[float]:
    times = []
    for _ in range(_WARM_UP + rounds):
        start = time.perf_counter()
        runner(pixels)
        times.append(time.perf_counter() - start)
    return times[_WARM_UP:]


def main(
    run: Annotated[str, typer.Argument(help="A run's folder, or a packaged model's name.")] = "birds",
    images: Annotated[
        Path | None, typer.Option(help="The run's images. With them, int8 is timed too.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1)] = 300,
) -> None:
    """Measure latency, throughput and drift. The exit code is 1 if a contender can't run."""
    print(f"{current_gpu()}, {versions('torch')}\n")
    failed = False
    with TemporaryDirectory() as scratch:
        bundles = {
            precision: gcbm_serve.export(run, Path(scratch, precision), precision=precision, images=images)
            for precision in ("fp32", "fp16", *(["int8"] if images else []))
        }
        reference = Predictor.load(bundles["fp32"], "cpu")
        pixels = synthetic_pictures(reference.manifest.preprocessing, _BATCH).pixels
        expected = reference.runner.run(pixels).concept_probs
        print(f"| | p50 ms | p99 ms | Images/s in batches of {_BATCH} | Concept drift |\n{'|---' * 5}|")
        for name, load in _contenders(run, bundles):
            try:
                runner = load()
            except GcbmError as error:
                failed = True
                print(f"| {name} | {error} | | | |")
                continue
            median, tail = 1000 * np.percentile(_seconds(runner, pixels[:1], rounds), [50, 99])
            rate = _BATCH / np.median(_seconds(runner, pixels, rounds))
            drift = np.abs(runner(pixels).concept_probs - expected).mean()
            print(f"| {name} | {median:.3g} | {tail:.3g} | {rate:,.0f} | {drift:.1e} |", flush=True)
    raise typer.Exit(int(failed))


if __name__ == "__main__":
    try:
        typer.run(main)
    except GcbmError as error:
        notice(f"Error: {error}")
        raise SystemExit(2) from error
