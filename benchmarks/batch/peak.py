"""`python -m benchmarks.batch.peak ARGUMENTS`: run `gcbm`, then print its peak memory in megabytes."""

import sys

from benchmarks.memory import peak_megabytes
from gcbm_serve.commands.main import main

if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    finally:
        print(peak_megabytes())
