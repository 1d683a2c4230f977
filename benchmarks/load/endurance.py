"""Memory over many requests, and more requests than the service can hold."""

import asyncio
import json
import math
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from statistics import median

import psutil

from benchmarks.checks import Check
from benchmarks.load.bench import Bench
from benchmarks.load.client import Reply, in_turn
from benchmarks.memory import peak_megabytes

OVERLOAD = 10
_MOST_OVERLOAD_REQUESTS = 5000
_CLIENTS = 8
_STAGES = 5
_MB = 1e6


async def mixed_requests(bench: Bench) -> list[Check]:
    """Few of them run the encoder, which would otherwise take the whole of the benchmark's time."""
    client, concepts, rng = bench.ours, bench.model.concepts, random.Random(0)
    state = bench.model.predict(bench.photo(0)).state
    # Each kind's share in percent, the status that it must get, and how to send the nth.
    kinds: dict[str, tuple[int, int, Callable[[int], Awaitable[Reply]]]] = {
        "/predict": (8, 200, lambda n: client.predict(bench.photo(n), {rng.choice(concepts): True})),
        "/predict_batch": (
            1,
            200,
            lambda n: client.predict_batch([bench.photo(n), b"?", bench.photo(n + 1)]),
        ),
        "/intervene": (55, 200, lambda n: client.intervene(state, {rng.choice(concepts): rng.random()})),
        "/intervene with suggest": (6, 200, lambda n: client.intervene(state, {rng.choice(concepts): 1}, 3)),
        "/model": (10, 200, lambda n: client.request("GET", "/model")),
        "broken image": (8, 422, lambda n: client.predict(bench.photo(n)[:2000])),
        "unknown concept": (4, 422, lambda n: client.intervene(state, {f"concept {n}": True})),
        "damaged state": (4, 422, lambda n: client.intervene(state[:-8], {})),
        "unknown path": (4, 404, lambda n: client.request("GET", f"/{rng.random()}")),
    }
    print(f"{bench.plan.mixed_requests:,} mixed requests")
    print("  " + ", ".join(f"{share}% {name}" for name, (share, *_) in kinds.items()))

    async def send(number: int) -> Reply:
        _, status, request = rng.choices(list(kinds.values()), [kind[0] for kind in kinds.values()])[0]
        return (await request(number)).checked(status)

    sizes = []
    for _ in range(_STAGES):
        await in_turn(_CLIENTS, bench.plan.mixed_requests // _STAGES, send)
        sizes.append(_worker(bench).memory_info().rss / _MB)
    print(f"  the worker's memory after each fifth: {', '.join(f'{size:.1f}' for size in sizes)} MB")
    return [Check("Memory after the last fifth of the mix, over the first", sizes[-1] / sizes[0], "<=", 1.05)]


async def overload(bench: Bench, rate: float, lone_seconds: float) -> list[Check]:
    """Requests leave on a timetable, answered or not. Each has an image and an override of its own."""
    print(f"{OVERLOAD} times the load that the service holds")
    model, concept = bench.model, bench.model.concepts[0]
    states = [prediction.state for prediction in model.predict_batch(bench.photos)]
    count = min(_MOST_OVERLOAD_REQUESTS, math.ceil(OVERLOAD * rate * bench.plan.overload_seconds))
    overrides = [{concept: round(number / count, 5)} for number in range(count)]
    start, sent = time.perf_counter(), []
    for number in range(count):
        await asyncio.sleep(start + number / (OVERLOAD * rate) - time.perf_counter())
        sent.append(asyncio.create_task(bench.ours.predict(bench.photo(number), overrides[number])))
    offered = count / (time.perf_counter() - start)
    replies = await asyncio.gather(*sent)
    after = [(await bench.ours.predict(bench.photo(number))).checked().seconds for number in range(7)]

    def is_own(number: int) -> bool:
        answer, own = (
            json.loads(replies[number].body),
            model.intervene(states[number % len(states)], overrides[number]),
        )
        pairs = zip(answer["concepts"], own.concepts, strict=True)
        return answer["concepts"][0]["probability"] == overrides[number][concept] and all(
            abs(got["probability"] - expected.probability) < 1e-3 for got, expected in pairs
        )

    statuses = Counter(reply.status for reply in replies)
    refusals = [reply.seconds for reply in replies if reply.status == 429] or [math.nan]
    print(f"  {offered:.0f} requests/s gave {dict(statuses)}; a 429 took {1000 * median(refusals):.1f} ms")
    strays = sum(not is_own(number) for number, reply in enumerate(replies) if reply.status == 200)
    return [
        Check("Overload: load offered, over the load held", round(offered / rate, 1), ">=", OVERLOAD),
        Check(
            "Overload: replies that are neither 200 nor 429", count - statuses[200] - statuses[429], "=", 0
        ),
        Check(
            "Overload: answers that belong to another request", strays if statuses[200] else math.nan, "=", 0
        ),
        Check(
            "Lone /predict straight after the overload, over before", median(after) / lone_seconds, "<=", 1.25
        ),
    ]


def peak_memory(bench: Bench) -> Check:
    supervisor = psutil.Process(bench.ours.server.pid).memory_info().rss
    print(f"Beside the worker, BentoML's supervisor holds {supervisor / _MB:.0f} MB")
    worker = _worker(bench)
    # Only Linux keeps the peak. Elsewhere the present size stands in for it.
    size = peak_megabytes(worker.pid) if psutil.LINUX else worker.memory_info().rss / _MB
    return Check("The worker's peak memory over all of this, in MB", size, "<", 600)


def _worker(bench: Bench) -> psutil.Process:
    (worker,) = psutil.Process(bench.ours.server.pid).children()
    return worker
