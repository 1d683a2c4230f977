"""Starting a child process of ours, and what to tell the user when one has failed."""

import sys
from subprocess import CompletedProcess

# As `python -P -m gcbm_serve`, which Python 3.10 lacks: no module may come from the working directory.
_MAIN = "import sys; sys.path[:] = filter(None, sys.path); from gcbm_serve.commands.main import main; main()"


def gcbm_command(*args: str) -> list[str]:
    return [sys.executable, "-c", _MAIN, *args]


def last_words(result: CompletedProcess[str]) -> str:
    """The last line that it wrote to stderr, which is where `gcbm` puts an error's message."""
    lines = result.stderr.strip().splitlines() or [f"The process ended with code {result.returncode}."]
    return lines[-1].removeprefix("Error: ")
