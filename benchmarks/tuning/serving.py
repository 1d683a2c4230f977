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

    async def measure() -> None:
        with local_server(tuned) as server:
            async with Client.open(server) as client:
                for _ in range(_ROUNDS):
                    began = time.perf_counter()
                    model.predict_batch(images)
                    seconds = [time.perf_counter() - began, await served(client)]
                    job = gcbm_serve.score(
                        tuned, folder, scratch / "rates.parquet", force=True, backend="cpu"
                    )
                    rates.append(len(images) / np.array([*seconds, job.scoring_seconds]))

    asyncio.run(measure())
    own, service, job = np.median(rates, axis=0)
    print(f"Images a second: {own:.0f} in this process, {service:.0f} over HTTP and {job:.0f} in gcbm score")
    shares = np.array([each[1:] / each[0] for each in rates])  # In each round, as the machine's speed drifts.
    print(f"The service's share ranged from {shares[:, 0].min():.0%} to {shares[:, 0].max():.0%}")
    return [
        Check(f"{name}, as a share of the rate in this process", share, ">=", _LEAST_SHARE)
        for name, share in zip(("The service", "gcbm score"), np.median(shares, axis=0), strict=True)
    ]
