"""`python -m benchmarks.load [BUNDLE] [--quick]`"""

import asyncio
import os
import platform
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.checks import Check, conclude
from benchmarks.load import endurance, fuzzing, speed
from benchmarks.load.bench import FULL, QUICK, Bench, Plan
from benchmarks.load.client import Client
from benchmarks.photos import draw_photos
from gcbm_serve import Predictor
from gcbm_serve.bundle.artifacts import RUN, packaged_runs
from gcbm_serve.bundle.opening import Bundle, open_bundle
from gcbm_serve.system.local_server import LocalServer, local_server, serving


def main(
    bundle: Annotated[str, typer.Argument(help="A bundle's folder, or a packaged model's name.")] = "birds",
    quick: Annotated[bool, typer.Option("--quick", help="Too few requests to judge by: a trial.")] = False,
) -> None:
    """Measure the service against its targets, which are set for fp32 `birds` on idle cores.

    The exit code is 1 if one is missed.
    """
    opened = open_bundle(bundle)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        server = stack.enter_context(local_server(bundle, args=["--workers", "1"]))
        plain = None
        if run := _run_of(bundle, opened):
            command = [sys.executable, "-m", "bentoml", "serve", "benchmarks.load.plain_service:PlainService"]
            env = {"PLAIN_RUN": str(run), "BENTOML_HOME": str(scratch)}
            plain = stack.enter_context(serving(command, env=env, cwd=Path(__file__).parents[2]))
        manifest = opened.manifest
        print(f"{bundle}: {manifest.model}, {manifest.precision}, {len(manifest.concepts)} concepts")
        print(f"{os.cpu_count()} {platform.machine()} cores, which the clients share with the servers")
        plan = QUICK if quick else FULL
        checks = asyncio.run(_measure(plan, Predictor.load(bundle), server, plain))
        checks += fuzzing.schemathesis(server, plan, scratch)
    if quick:
        print("\nThis is a trial, with too few requests to judge by.")
    conclude(checks)


def _run_of(name: str, bundle: Bundle) -> Path | None:
    """The PyTorch model that the plain service wraps."""
    run = packaged_runs().get(name) or bundle.folder / (bundle.manifest.provenance.run or "")
    return run.resolve() if RUN.holds(run) else None


async def _measure(
    plan: Plan, model: Predictor, server: LocalServer, plain: LocalServer | None
) -> list[Check]:
    async with Client.open(server) as ours, Client.open(plain or server) as theirs:
        bench = Bench(plan, model, draw_photos(), ours, theirs if plain else None)
        lone_seconds, checks = await speed.one_at_a_time(bench)
        rate, throughput = await speed.throughput(bench)
        return [
            *throughput,
            *checks,
            *await speed.corrections_under_load(bench),
            *await endurance.mixed_requests(bench),
            *await endurance.overload(bench, rate, lone_seconds),
            endurance.peak_memory(bench),
        ]


if __name__ == "__main__":
    typer.run(main)
