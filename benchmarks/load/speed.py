"""Latency and throughput. The contenders take turns, so that a slow spell of the machine hits them alike."""

import asyncio
import math
import time
from statistics import median

from benchmarks.checks import Check
from benchmarks.load.bench import Bench, show_latency
from benchmarks.load.client import Client, Reply, in_turn

CLIENTS = 16
_CORRECTIONS_A_ROUND = 5
# Between one reviewer's corrections. PyTorch's threads also spin for a while after a pass.
_PAUSE_SECONDS = 0.05


async def one_at_a_time(bench: Bench) -> tuple[float, list[Check]]:
    """The median seconds of a lone /predict, and the checks on latency."""
    print("One request at a time")
    overrides = {bench.model.concepts[0]: True}
    times: dict[str, list[float]] = {"Predictor.predict": [], "/predict": [], "/intervene": [], "plain": []}
    for number in range(-2, bench.plan.lone_rounds):
        if number == 0:  # The rounds before were to warm up.
            times = {name: [] for name in times}
        photo, start = bench.photo(number), time.perf_counter()
        state = bench.model.predict(photo).state
        times["Predictor.predict"].append(time.perf_counter() - start)
        times["/predict"].append((await bench.ours.predict(photo)).checked().seconds)
        for _ in range(_CORRECTIONS_A_ROUND):
            times["/intervene"].append((await bench.ours.intervene(state, overrides)).checked().seconds)
        if bench.plain:
            times["plain"].append((await bench.plain.predict(photo)).checked().seconds)
            await asyncio.sleep(_PAUSE_SECONDS)
    for name, seconds in times.items():
        if seconds:
            show_latency(name, seconds)
    inside, predict, intervene = (median(times[name]) for name in list(times)[:3])
    return predict, [
        Check("Lone /predict over Predictor.predict", predict / inside, "<=", max(1.1, 1 + 0.010 / inside)),
        Check("Lone /predict over lone /intervene", predict / intervene, ">=", 30),
    ]


async def throughput(bench: Bench) -> tuple[float, list[Check]]:
    """The images a second that the service holds, and the checks on throughput."""
    print(f"Throughput, with {CLIENTS} clients")
    count = bench.plan.images_a_round
    rounds = []
    for _ in range(bench.plan.throughput_rounds):
        start = time.perf_counter()
        bench.model.predict_batch([bench.photo(number) for number in range(count)])
        inside = count / (time.perf_counter() - start)
        ours = count / await _saturate(bench, bench.ours, count)
        plain = count / await _saturate(bench, bench.plain, count) if bench.plain else math.nan
        print(f"  images/s: Predictor.predict_batch {inside:.1f}   /predict {ours:.1f}   plain {plain:.1f}")
        rounds.append((ours, ours / inside, ours / plain))
        await asyncio.sleep(_PAUSE_SECONDS)
    rate, over_inside, over_plain = map(median, zip(*rounds, strict=True))
    if not bench.plain:
        print("  The plain service was left out: the run that the bundle was exported from is gone.")
    return rate, [
        Check("Throughput over Predictor.predict_batch", over_inside, ">=", 0.9),
        Check("Throughput over the plain service", over_plain, ">", 1),
    ]


async def corrections_under_load(bench: Bench) -> list[Check]:
    print(f"Corrections while {CLIENTS} clients saturate /predict")
    state, overrides = bench.model.predict(bench.photo(0)).state, {bench.model.concepts[0]: True}
    load = asyncio.create_task(_saturate(bench, bench.ours, 2 * bench.plan.images_a_round))
    times: dict[int, list[float]] = {0: [], 3: []}
    while not load.done():
        for suggest, seconds in times.items():
            await asyncio.sleep(_PAUSE_SECONDS)
            seconds.append((await bench.ours.intervene(state, overrides, suggest)).checked().seconds)
    await load
    show_latency("/intervene", times[0])
    show_latency("/intervene with suggest=3", times[3])
    p95 = sorted(times[0])[math.ceil(0.95 * len(times[0])) - 1]
    return [Check("p95 of /intervene while /predict is saturated, in ms", 1000 * p95, "<", 50)]


async def _saturate(bench: Bench, client: Client, count: int) -> float:
    async def send(number: int) -> Reply:
        return (await client.predict(bench.photo(number))).checked()

    return await in_turn(CLIENTS, count, send)
