"""`python -m benchmarks.limits [--only TEXT] [--keep FOLDER]`. It needs Linux."""

import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, NamedTuple

import httpx
import psutil
import typer
from starlette.routing import Route

import gcbm_serve
from benchmarks.checks import Check, conclude
from benchmarks.limits import cases, files
from benchmarks.limits.cases import Case
from benchmarks.limits.wide import export_wide_model
from benchmarks.memory import peak_megabytes
from gcbm_serve.system.local_server import LocalServer, local_server, serving
from service import svc

_MOST_MEGABYTES, _MOST_SECONDS = 200, 12
_CAP_BYTES = 3 << 30  # Of address space, above what the idle worker has.
_PATIENCE_SECONDS = 60
_ALIAS = re.compile(r"/versions/\d+")  # Another name of the same route.
_REFUSAL = re.compile(r'"(?:error|message)":"([^"]{0,90})')
_KEY = re.compile(r"^/[0-9a-f]{8,}(?=/)")


class Cost(NamedTuple):
    route: str
    megabytes: float
    seconds: float
    is_wrong: bool


def main(
    only: Annotated[
        str, typer.Option(help="A trial of the cases whose route or name has this pattern.")
    ] = "",
    keep: Annotated[
        Path | None, typer.Option(help="A folder that keeps the model for the next time.")
    ] = None,
) -> None:
    """Send each route its costliest requests, under the default limits. The exit code is 1 on a miss."""
    with TemporaryDirectory() as name:
        scratch = Path(name)
        if not (bundle := (keep or scratch) / "bundle").exists():
            bundle.parent.mkdir(exist_ok=True)
            export_wide_model(bundle.parent)
        (photo := scratch / "images/photo.jpg").parent.mkdir()
        photo.write_bytes(files.photo((8064, 6048)))
        model, scores = gcbm_serve.Predictor.load(bundle), scratch / "scores.csv"
        state = model.predict(photo).state
        gcbm_serve.score(bundle, photo.parent, scores, keep_state=True)
        print(f"{'':24} {'':46} {'status':>6} {'MB':>5} {'s':>6} {'CPU s':>6}")
        # With four threads a worker has all its decoders, as on any larger machine.
        env = {
            "GCBM_THREADS": "4",
            "GCBM_FEEDBACK": str(scratch / "kept.sqlite"),
            "GCBM_FEEDBACK_IMAGES": "true",
        }
        with local_server(bundle, env=env) as server:
            routes = {one.path: one.methods or () for one in svc.to_asgi().routes if isinstance(one, Route)}
            own = cases.of_the_service(state, model.manifest)
            checks = _judge("serve", server, routes, own, only)
        for command, own in (("review", cases.of_review(state)), ("label", cases.of_labelling())):
            start = [sys.executable, "-m", "benchmarks.limits.own_apps", command, str(scores), str(photo)]
            with serving(start) as server:
                routes = httpx.get(f"{server.url}/readyz", trust_env=False).json()
                checks += _judge(command, server, routes, own, only)
    conclude(checks)


def _judge(
    command: str, server: LocalServer, routes: Mapping[str, Iterable[str]], own: Iterable[Case], only: str
) -> list[Check]:
    print(f"gcbm {command}")
    paths = {_KEY.sub("/KEY", path): re.sub(r"\{.*?\}", "0", path) for path in routes}
    reads = [Case(_KEY.sub("/KEY", path), "GET", {}) for path, methods in routes.items() if "GET" in methods]
    chosen = (case for some in (reads, own) for case in some if re.search(only, f"{case.route} {case.name}"))
    costs = list(_measure(server, paths, chosen, is_supervised=command == "serve"))
    posts = {_KEY.sub("/KEY", _ALIAS.sub("", path)) for path, methods in routes.items() if "POST" in methods}
    if untried := set() if only else posts - {cost.route for cost in costs}:
        print(f"There is no case for {', '.join(sorted(untried))}")
    return [
        Check(f"gcbm {command}: routes without a case", len(untried), "=", 0),
        Check(
            f"gcbm {command}: faults, and refusals of what must fit",
            sum(one.is_wrong for one in costs),
            "=",
            0,
        ),
        Check(
            f"gcbm {command}: the most that a request adds, in MB",
            max((one.megabytes for one in costs), default=0),
            "<=",
            _MOST_MEGABYTES,
        ),
        Check(
            f"gcbm {command}: the longest answer, in s",
            max((one.seconds for one in costs), default=0),
            "<=",
            _MOST_SECONDS,
        ),
    ]


def _measure(
    server: LocalServer, paths: Mapping[str, str], chosen: Iterable[Case], is_supervised: bool
) -> Iterator[Cost]:
    worker = psutil.Process(server.pid).children()[0] if is_supervised else psutil.Process(server.pid)
    idle, highest = worker.memory_info(), 0.0
    worker.rlimit(psutil.RLIMIT_AS, (idle.vms + _CAP_BYTES,) * 2)
    with httpx.Client(base_url=server.url, timeout=_PATIENCE_SECONDS, trust_env=False) as client:
        for case in chosen:
            request = client.build_request(
                "POST" if case.request else "GET", paths[case.route], **case.request
            )
            request.read()
            Path(f"/proc/{worker.pid}/clear_refs").write_text("5")  # The peak starts again from here.
            before, cpu, start = peak_megabytes(worker.pid), sum(worker.cpu_times()[:2]), time.monotonic()
            response = client.send(request)
            seconds, peak = time.monotonic() - start, peak_megabytes(worker.pid)
            cpu, highest = sum(worker.cpu_times()[:2]) - cpu, max(highest, peak)
            refusal = _REFUSAL.search(response.text) if case.request else None
            is_wrong = response.is_server_error or (case.is_answered and refusal is not None)
            if case.request or is_wrong or peak - before > 5:
                row = f"{case.route[-24:]:24} {case.name[:46]:46} {response.status_code:6}"
                said = "WRONG " * is_wrong + (refusal[1] if refusal else "")
                print(f"{row} {peak - before:5.0f} {seconds:6.2f} {cpu:6.2f}  {said}", flush=True)
            yield Cost(case.route, peak - before, seconds, is_wrong)
    print(f"The worker began with {idle.rss / 1e6:.0f} MB, and never had more than {highest:.0f} MB")


if __name__ == "__main__":
    typer.run(main)
