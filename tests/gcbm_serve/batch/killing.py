"""`python killing.py BUNDLE INPUT OUT OVERRIDES`: kill a job at random moments, then as it merges.

The jobs are forks of this process, which spares twenty start-ups. It prints the rows that each had committed.
"""

import itertools
import math
import os
import random
import signal
import sys
import time
from pathlib import Path

import pyarrow as pa

import gcbm_serve
from gcbm_serve.backends.onnx_runtime import import_onnxruntime
from gcbm_serve.batch.execution import running
from gcbm_serve.batch.store import planning
from gcbm_serve.batch.store.folder import JobFolder
from gcbm_serve.batch.store.parts import Parts
from gcbm_serve.system import storage

KILLS = 20


def run_until_killed(writes, delay):
    """The kill comes `delay` seconds after the job has staged `writes` files, or else the merged one."""
    (hear, tell), pid = os.pipe(), os.fork()
    if pid == 0:
        flush, staged = storage.flush, itertools.count(1)

        def announce(path):
            number, is_merged = next(staged), path.name.startswith(".out.parquet.")
            if number == writes or is_merged:
                os.write(tell, b"!")
            if number > writes + 1 or is_merged:
                time.sleep(100)  # However late the kill is, the job has not got far.
            flush(path)

        storage.flush = announce
        try:
            bundle, source, out, overrides = sys.argv[1:]
            gcbm_serve.score(bundle, source, out, overrides=overrides, keep_state=True)
        finally:
            os._exit(0)
    os.close(tell)
    os.read(hear, 1)
    time.sleep(delay)
    os.kill(pid, signal.SIGKILL)
    assert os.waitpid(pid, 0)[1] == signal.SIGKILL, "The job ended before it was killed."


if __name__ == "__main__":
    import_onnxruntime()
    pa.array([0])  # The first array loads pandas.
    planning._MOST_PART_ROWS, running.COMMIT_ROWS = 32, 6
    draw, folder = random.Random(0), JobFolder(sys.argv[3])
    moments = [(draw.randint(1, 4), draw.choice([0, draw.uniform(0, 0.01)])) for _ in range(KILLS)]
    for writes, delay in [*moments, (math.inf, 0)]:
        run_until_killed(writes, delay)
        assert not Path(folder.output.path).exists()
        record = folder.record()
        print(len(Parts(folder, record)) if record else 0, flush=True)
