"""`python -m benchmarks.latency [MODEL]`: one model in PyTorch eager, in `Predictor` and over HTTP.

Each runs in a process of its own, so that its peak memory is its own, and they take turns image by image,
so that a change in the machine's load meets all alike. All start from the same JPEG bytes.
"""

import asyncio
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import psutil
import typer

import gcbm_serve
from benchmarks.checks import Check, conclude
from benchmarks.load.client import Client
from benchmarks.memory import peak_megabytes
from benchmarks.photos import draw_photos
from gcbm_serve import Predictor
from gcbm_serve.bundle.artifacts import packaged_runs
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.system.local_server import local_server

_BATCH = 8
_WARM_UP = 3
_PAUSE_S = 0.03  # For the last contender's threads to stop spinning.


@cache
def _eager(run: str) -> Callable[[list[bytes]], object]:
    import torch

    from export.graph.tracing import PixelsToState
    from training.runs.run import open_run

    opened = open_run(run)
    encoder = opened.encoder()
    to_state = PixelsToState(encoder, opened).eval()

    @torch.inference_mode()
    def predict(images: list[bytes]) -> object:
        pixels = torch.from_numpy(np.stack([encoder.preprocessing(image) for image in images]))
        return opened.model(to_state(pixels))

    return predict


@cache
def _predictor(bundle: str) -> Predictor:
    return Predictor.load(bundle, "cpu")


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _time_eager(run: str, images: list[bytes]) -> float:
    predict = _eager(run)
    return _seconds(lambda: predict(images))


def _time_predictor(bundle: str, images: list[bytes]) -> float:
    model = _predictor(bundle)
    return _seconds(lambda: model.predict_batch(images) if len(images) > 1 else model.predict(images[0]))


def _time_intervene(bundle: str, state: str) -> list[float]:
    """Five corrections in a row, each of another concept, as a reviewer would make them."""
    model = _predictor(bundle)
    return [_seconds(partial(model.intervene, state, {name: True})) for name in model.concepts[:5]]


def _peak_with_children(pid: int) -> float:
    children = psutil.Process(pid).children(recursive=True)
    return peak_megabytes(pid) + sum(peak_megabytes(child.pid) for child in children)


async def _compare(run: str, bundle: str, rounds: int) -> list[Check]:
    photos, concept = draw_photos(), open_bundle(bundle).manifest.concepts[0]
    lone: dict[str, list[float]] = defaultdict(list)
    batched: dict[str, list[float]] = defaultdict(list)
    with ExitStack() as stack:
        eager, ours = (stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in range(2))
        server = stack.enter_context(local_server(bundle))
        async with Client.open(server) as client:

            async def take_turns(images: list[bytes], times: dict[str, list[float]]) -> bytes:
                times["PyTorch eager"].append(eager.submit(_time_eager, run, images).result())
                await asyncio.sleep(_PAUSE_S)
                times["Predictor"].append(ours.submit(_time_predictor, bundle, images).result())
                await asyncio.sleep(_PAUSE_S)
                reply = await (client.predict_batch(images) if len(images) > 1 else client.predict(images[0]))
                times["HTTP"].append(reply.checked().seconds)
                await asyncio.sleep(_PAUSE_S)
                return reply.body

            for _ in range(_WARM_UP):
                await take_turns(photos[:1], defaultdict(list))
            for number in range(rounds):
                state = json.loads(await take_turns([photos[number % len(photos)]], lone))["state"]
                lone["Predictor.intervene"] += ours.submit(_time_intervene, bundle, state).result()
                lone["HTTP /intervene"].append(
                    (await client.intervene(state, {concept: True})).checked().seconds
                )
                if number % 10 == 0:
                    await take_turns(photos[:_BATCH], batched)
        pids = {
            "PyTorch eager": eager.submit(os.getpid).result(),
            "Predictor": ours.submit(os.getpid).result(),
        }
        memory = {name: _peak_with_children(pid) for name, pid in (pids | {"HTTP": server.pid}).items()}

    print(f"| | p50 ms | p95 ms | p99 ms | Images/s in batches of {_BATCH} | Peak MB |\n{'|---' * 6}|")
    for name, seconds in lone.items():
        percentiles = " | ".join(f"{ms:.3g}" for ms in 1000 * np.percentile(seconds, [50, 95, 99]))
        rest = f"{_BATCH / np.median(batched[name]):.1f} | {memory[name]:,.0f}" if name in memory else " | "
        print(f"| {name} | {percentiles} | {rest} |")
    median = {name: float(np.median(seconds)) for name, seconds in lone.items()}
    return [
        Check("Predictor's speed over PyTorch's", median["PyTorch eager"] / median["Predictor"], ">", 1),
        Check(
            "intervene's speed over predict's", median["Predictor"] / median["Predictor.intervene"], ">=", 100
        ),
    ]


def main(
    run: Annotated[str, typer.Argument(help="A run's folder, or a packaged model's name.")] = "birds",
    rounds: Annotated[int, typer.Option(min=1)] = 100,
) -> None:
    """Measure latency, throughput and peak memory. The exit code is 1 if a target is missed."""
    with TemporaryDirectory() as scratch:
        bundle = run if run in packaged_runs() else str(gcbm_serve.export(run, scratch))
        checks = asyncio.run(_compare(run, bundle, rounds))
    conclude(checks)


if __name__ == "__main__":
    typer.run(main)
