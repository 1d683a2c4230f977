"""How much of a tuned bundle's rate in this process the service and a batch job keep."""

import asyncio
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import gcbm_serve
from benchmarks.checks import Check
from benchmarks.load.client import Client
from gcbm_serve import Predictor
from gcbm_serve.system.local_server import local_server

_CLIENTS = 16
_ROUNDS = 3
_LEAST_SHARE = 0.85


def check_rates(tuned: str, files: Sequence[Path], scratch: Path) -> list[Check]:
    """The clients run on the same cores as the service, and count against it."""
    (folder := scratch / "rates").mkdir()
    for number, file in enumerate(files):
        shutil.copyfile(file, folder / f"{number}{file.suffix}")
    model, images, rates = Predictor.load(tuned, "cpu"), [file.read_bytes() for file in files], []

    async def served(client: Client) -> None:
        async def ask(share: list[bytes]) -> None:
            for image in share:
                (await client.predict(image)).checked()

        await asyncio.gather(*(ask(images[first::_CLIENTS]) for first in range(_CLIENTS)))

    async def measure() -> None:
        with local_server(tuned) as server:
            async with Client.open(server) as client:
                for _ in range(_ROUNDS):
                    began = time.perf_counter()
                    model.predict_batch(images)
                    between = time.perf_counter()
                    await served(client)
                    seconds = [between - began, time.perf_counter() - between]
                    job = gcbm_serve.score(
                        tuned, folder, scratch / "rates.parquet", force=True, backend="cpu"
                    )
                    rates.append(len(images) / np.array([*seconds, job.scoring_seconds]))

    asyncio.run(measure())
    own, service, job = np.median(rates, axis=0)
    print(f"Images a second: {own:.0f} in this process, {service:.0f} over HTTP and {job:.0f} in gcbm score")
    return [
        Check(f"{name}, as a share of the rate in this process", rate / own, ">=", _LEAST_SHARE)
        for name, rate in (("The service", service), ("gcbm score", job))
    ]
