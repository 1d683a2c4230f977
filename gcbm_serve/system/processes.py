"""The cores that this process may use, and child processes of ours."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import CompletedProcess

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
# As `python -P -m gcbm_serve`, which Python 3.10 lacks: no module may come from the working directory.
_MAIN = "import sys; sys.path[:] = filter(None, sys.path); from gcbm_serve.commands.main import main; main()"


def usable_cores(physical: bool = False) -> int:
    """Within this process's CPU set and a container's quota. `physical` counts hyperthreads as one."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # Without a quota, it says "max".
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    with suppress(ModuleNotFoundError):  # It comes with the service, which is what asks for this.
        if physical:
            import psutil

            cores = min(cores, psutil.cpu_count(logical=False) or cores)
    return cores


def gcbm_command(*args: str) -> list[str]:
    return [sys.executable, "-c", _MAIN, *args]


def last_words(result: CompletedProcess[str]) -> str:
    """The last line that it wrote to stderr, which is where `gcbm` puts an error's message."""
    lines = result.stderr.strip().splitlines() or [f"The process ended with code {result.returncode}."]
    return lines[-1].removeprefix("Error: ")
