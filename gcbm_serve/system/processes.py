"""The cores that this process may use, and child processes of ours."""

import sys
from subprocess import CompletedProcess

# As `python -P -m gcbm_serve`, which Python 3.10 lacks: no module may come from the working directory.
_MAIN = "import sys; sys.path[:] = filter(None, sys.path); from gcbm_serve.commands.main import main; main()"


def usable_cores(physical: bool = False) -> int:
    """Within this process's CPU set and a container's quota. `physical` counts hyperthreads as one."""
    from joblib import cpu_count  # It loads NumPy, which `gcbm --help` need not wait for.

    return int(min(cpu_count(), cpu_count(only_physical_cores=physical)))


def gcbm_command(*args: str) -> list[str]:
    return [sys.executable, "-c", _MAIN, *args]


def last_words(result: CompletedProcess[str]) -> str:
    """The last line that it wrote to stderr, which is where `gcbm` puts an error's message."""
    lines = result.stderr.strip().splitlines() or [f"The process ended with code {result.returncode}."]
    return lines[-1].removeprefix("Error: ")
