"""`python peak.py ARGUMENTS`: run `gcbm`, then print its peak memory in kilobytes. It needs Linux.

What `wait4` says of a child would include the memory of its parent.
"""

import sys
from pathlib import Path

from gcbm_serve.cli import main

if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    finally:
        print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
