"""What to tell the user when a child process of ours has failed."""

from subprocess import CompletedProcess


def last_words(result: CompletedProcess[str]) -> str:
    """The last line that it wrote to stderr, which is where `gcbm` puts an error's message."""
    lines = result.stderr.strip().splitlines() or [f"The process ended with code {result.returncode}."]
    return lines[-1].removeprefix("Error: ")
