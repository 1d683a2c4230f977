"""`gcbm review` in a process of its own."""

import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def reviewing(scores, *options):
    """Yield the process and the console's address."""
    command = [sys.executable, "-m", "gcbm_serve", "review", scores, "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Reviewing at http://127.0.0.1:")
            yield process, line.split()[-1]
        finally:
            process.kill()
