"""Sharing the CPU among workers."""

import os

import psutil
from bentoml._internal.resource import CpuResource

from service.settings import Settings


def threads_per_worker(settings: Settings) -> int:
    return settings.threads or max(1, usable_cores() // settings.workers)


def usable_cores() -> int:
    """Physical cores, within a container's CPU quota and this process's CPU set."""
    bounds = [psutil.cpu_count(logical=False), int(CpuResource.from_system())]
    if hasattr(os, "sched_getaffinity"):
        bounds.append(len(os.sched_getaffinity(0)))
    return max(1, min(bound for bound in bounds if bound is not None))
