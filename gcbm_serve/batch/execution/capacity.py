"""Whether a Ray cluster is there, and how many actors it has room for."""

import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gcbm_serve.backends import ON_CPU
from gcbm_serve.errors import BackendError, SettingsError, first_line, quoted

# A task is a few seconds of an actor's work on a small ViT, as that much is lost with the actor.
_IMAGES_A_CORE, _IMAGES_A_GPU = 32, 1024
_CONNECT_TIMEOUT_S = 15


@dataclass(frozen=True)
class Capacity:
    actors: int
    cores: int
    gpus: int
    """Like `cores`, for each actor."""

    @property
    def task_size(self) -> int:
        return _IMAGES_A_GPU if self.gpus else _IMAGES_A_CORE * self.cores


def check_address(address: str) -> None:
    """Left to itself, Ray would keep trying a wrong address for minutes."""
    if "://" in address:
        raise SettingsError("Ray Data doesn't run through Ray Client. Run this on a node, with --ray auto.")
    if address in ("auto", "local"):
        return
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 1 << 16):
        raise SettingsError(f"--ray takes auto, local or HOST:PORT, not {quoted(address)}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_S).close()
    except (OSError, UnicodeError) as error:
        raise BackendError(f"Can't join the Ray cluster at {address}: {first_line(error)}.") from error


def plan_pool(
    nodes: Iterable[Mapping[str, float]], backend: str, actors: int | None, threads: int | None
) -> Capacity:
    """An actor for each GPU of the `nodes`, with its share of their cores, or else one for each core."""
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
    with_gpus = [(cores, gpus) for cores, gpus in sizes if cores and gpus]
    if backend in ON_CPU or (backend == "auto" and not with_gpus):
        cores, gpus = threads or 1, 0
        room = sum(total // cores for total, _ in sizes)
    else:
        cores, gpus = threads or max(1, min((total // count for total, count in with_gpus), default=1)), 1
        room = sum(min(count, total // cores) for total, count in with_gpus)
    if not (actors or room):
        raise BackendError(
            f"No node of the Ray cluster has room for an actor with {cores} CPU and {gpus} GPU. "
            "If the cluster grows on demand, say how many actors you want with --actors."
        )
    return Capacity(actors or room, cores, gpus)
