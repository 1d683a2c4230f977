"""How much of a tuned bundle's rate in this process the service and a batch job keep."""

import asyncio
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import gcbm_serve
from benchmarks.checks import Check
from benchmarks.load.client import Client, Reply, in_turn
from gcbm_serve import Predictor
from gcbm_serve.system.local_server import local_server

_CLIENTS = 16
_BATCH, _BATCH_CLIENTS = 16, 3
_WAYS = ("/predict", "/predict_batch", "gcbm score")
_ROUNDS = 21  # Short ones, since a shared machine's speed can change by a fifth within seconds.
_LEAST_SHARE = 0.85


def check_rates(tuned: str, files: Sequence[Path], scratch: Path) -> list[Check]:
    """The clients run on the same cores as the service, and count against it."""
    (folder := scratch / "rates").mkdir()
    for number, file in enumerate(files):
        shutil.copyfile(file, folder / f"{number}{file.suffix}")
    model, images, rates = Predictor.load(tuned, "cpu"), [file.read_bytes() for file in files], []

    async def served(client: Client) -> float:
        async def send(number: int) -> Reply:
            return (await client.predict(images[number])).checked()

        return await in_turn(_CLIENTS, len(images), send)

    async def served_in_batches(client: Client) -> float:
        batches = [images[start : start + _BATCH] for start in range(0, len(images), _BATCH)]

        async def send(number: int) -> Reply:
            return (await client.predict_batch(batches[number])).checked()

        return await in_turn(_BATCH_CLIENTS, len(batches), send)

    async def measure() -> None:
        with local_server(tuned) as server:
            async with Client.open(server) as client:
                for _ in range(_ROUNDS):
                    began = time.perf_counter()
                    model.predict_batch(images)
                    seconds = [
                        time.perf_counter() - began,
                        await served(client),
                        await served_in_batches(client),
                    ]
                    job = gcbm_serve.score(
                        tuned, folder, scratch / "rates.parquet", force=True, backend="cpu"
                    )
                    rates.append(len(images) / np.array([*seconds, job.scoring_seconds]))

    asyncio.run(measure())
    own, *others = np.median(rates, axis=0)
    shares = np.array([each[1:] / each[0] for each in rates])  # In each round, as the machine's speed drifts.
    print(f"In this process: {own:.0f} images a second")
    for way, rate, share in zip(_WAYS, others, shares.T, strict=True):
        print(f"{way}: {rate:.0f}, and in single rounds {share.min():.0%} to {share.max():.0%} of that")
    return [
        Check(f"{name}, as a share of the rate in this process", share, ">=", _LEAST_SHARE)
        for name, share in zip(_WAYS, np.median(shares, axis=0), strict=True)
    ]
